//! Float32 weights that a model stores in fewer bits. They are lazy constants, so a backend may take them as floats, or
//! ask for [`Tensor::compact`] and keep them small.

use crate::{DType, Result, Tensor};
use half::{bf16, f16};

#[derive(Clone, Debug, PartialEq)]
pub enum Compact {
    /// Float16 or bfloat16.
    Halves(Tensor),
    Levels(Levels),
}

/// A matrix of four-bit codes for sixteen uneven levels, as bitsandbytes stores it: column after column, highest bits
/// first, with a scale for each `block` of codes. A column is whole blocks, and a block is whole bytes.
#[derive(Clone, Debug, PartialEq)]
pub struct Levels {
    pub levels: [f32; 16],
    pub codes: Tensor,
    /// Of any float type.
    pub scales: Tensor,
    pub block: usize,
    pub shape: [usize; 2],
}

impl Compact {
    /// The tensor that holds most of the bits.
    pub(crate) fn stored(&self) -> &Tensor {
        match self {
            Compact::Halves(halves) => halves,
            Compact::Levels(levels) => &levels.codes,
        }
    }

    pub(crate) fn shape(&self) -> &[usize] {
        match self {
            Compact::Halves(halves) => halves.shape(),
            Compact::Levels(levels) => &levels.shape,
        }
    }

    pub(crate) fn expand(&self) -> Result<Tensor> {
        let (stored, mut wide) = (self.stored().loaded()?, Tensor::zeros(DType::F32, self.shape())?);
        match self {
            Compact::Halves(_) => {
                let pairs = wide.view_mut::<f32>().iter_mut().zip(stored.view::<u16>());
                match stored.dtype() {
                    DType::F16 => pairs.for_each(|(wide, &bits)| *wide = f16::from_bits(bits).to_f32()),
                    _ => pairs.for_each(|(wide, &bits)| *wide = bf16::from_bits(bits).to_f32()),
                }
            }
            Compact::Levels(levels) => levels.decode(stored.bytes(), &levels.scales.loaded()?, wide.view_mut()),
        }
        Ok(wide)
    }
}

impl Levels {
    fn decode(&self, codes: &[u8], scales: &Tensor, matrix: &mut [f32]) {
        let [depth, columns] = self.shape;
        for (index, bytes) in codes[..matrix.len() / 2].chunks_exact(self.block / 2).enumerate() {
            let (first, scale) = (index * self.block, scales.float_at(index) as f32);
            let column = matrix[first % depth * columns + first / depth..].iter_mut().step_by(columns);
            for (weight, code) in column.zip(bytes.iter().flat_map(|byte| [byte >> 4, byte & 15])) {
                *weight = self.levels[usize::from(code)] * scale;
            }
        }
    }
}
