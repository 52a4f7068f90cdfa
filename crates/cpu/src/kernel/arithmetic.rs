//! Which instructions a GEMM multiplies with.

use super::simd::{HAS_BYTE_DOT, Vector};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Arithmetic {
    Float,
    /// Rows of 16-bit integers and columns of signed bytes. Exact on every engine.
    DotI16,
    /// Rows of bytes, signed or not as the engine reads them, and columns of signed bytes. Over twice as fast as
    /// pairs, but exact only on some processors.
    DotI8 {
        signed: bool,
    },
}

impl Arithmetic {
    /// The fastest that multiplies bytes exactly here.
    pub fn for_bytes() -> Arithmetic {
        if HAS_BYTE_DOT {
            // The instruction's reading of a set top bit is fixed for a machine, and these extremes reveal it.
            let dot = |a: u8, b: u8| {
                let bytes = |byte: u8| std::hint::black_box(Vector::load(&[byte; 16]));
                Vector::zero().add_byte_dot(bytes(a), bytes(b)).to::<[i32; 4]>()[0]
            };
            match (dot(0x80, 0xff), dot(0x7f, 0xff), dot(0x80, 0x80)) {
                (-130_560, 129_540, -65_536) => return Arithmetic::DotI8 { signed: false },
                (512, -508, 65_536) => return Arithmetic::DotI8 { signed: true },
                _ => {}
            }
        }
        Arithmetic::DotI16
    }

    /// Elements of the summed axis in a word.
    pub fn group(self) -> usize {
        match self {
            Arithmetic::Float => 1,
            Arithmetic::DotI16 => 2,
            Arithmetic::DotI8 { .. } => 4,
        }
    }

    /// Bytes of a packed column for each word of a row.
    pub fn column_bytes(self) -> usize {
        if self == Arithmetic::DotI16 { 2 } else { 4 }
    }
}
