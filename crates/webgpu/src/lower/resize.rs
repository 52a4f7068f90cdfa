//! `Resize`, from the tables of sources and weights that every backend shares.

use super::Lowering;
use super::reduce::Fold;
use crate::layout::Axis;
use crate::lazy::Lazy;
use crate::scalar::{self, binary, narrowed, nearest, select};
use weft_graph::{Attempt, Binary, DType, Interpolation, Resize, Taps, Tensor, Value, try_collect};

/// Two axes are resized in one pass if that reads no more than this many elements for each result.
const MAX_TAPS: usize = 16;

pub fn is_nearest(resize: &Resize) -> bool {
    matches!(resize.interpolation, Interpolation::Nearest(_))
}

impl Lowering<'_> {
    pub fn resize(&mut self, resize: &Resize, mut x: Lazy, inputs: &[Value]) -> Attempt<Lazy> {
        let floats = |value: Option<&Value>| -> Attempt<Vec<f64>> {
            value.map_or(Ok(Vec::new()), |&value| Ok(self.parameter(value)?.to_floats()?))
        };
        let stretches = resize.stretches(&x.shape, &floats(inputs.get(1))?, &floats(inputs.get(2))?)?;
        // Shrinking first keeps every step no larger than the input or the output.
        let mut changed = Vec::new();
        for (axis, stretch) in stretches.iter().enumerate().filter(|(_, stretch)| !stretch.is_identity()) {
            changed
                .insert(if stretch.output < stretch.input { 0 } else { changed.len() }, (axis, resize.taps(stretch)?));
        }
        let dtype = x.dtype();
        let at_once = if changed.iter().all(|(_, taps)| taps.width.pow(2) <= MAX_TAPS) { 2 } else { 1 };
        for pass in changed.chunks(at_once) {
            x = self.resample(x, pass, is_nearest(resize))?;
        }
        if !is_nearest(resize) && !changed.is_empty() {
            x = nearest(&x, dtype);
        }
        for (axis, taps) in changed.iter().filter(|(_, taps)| taps.outside.contains(&true)) {
            let outside = try_collect(taps.outside.iter().map(|&outside| u8::from(outside)))?;
            let outside =
                self.table(Tensor::from_slice(DType::Bool, &[outside.len()], &outside)?, &[*axis], &x.shape)?;
            let value = Lazy::float(resize.extrapolation);
            let value = if dtype == DType::Bool { scalar::cast(&value, dtype) } else { nearest(&value, dtype) };
            let kept = self.computed(x)?;
            x = select(&outside, &value, &kept);
        }
        Ok(x)
    }

    /// `table`, whose axes are the listed ones of `shape`, repeated along the others.
    fn table(&mut self, table: Tensor, listed: &[usize], shape: &[usize]) -> Attempt<Lazy> {
        let sizes: Vec<usize> =
            (0..shape.len()).map(|axis| if listed.contains(&axis) { shape[axis] } else { 1 }).collect();
        let table = self.constant(table)?.reshaped(&sizes);
        self.repeated(table, shape)
    }

    fn resample(&mut self, x: Lazy, pass: &[(usize, Taps)], is_nearest: bool) -> Attempt<Lazy> {
        let (rank, x) = (x.rank(), self.computed(x)?);
        let order = x.memory_order();
        let mut axes: Vec<Axis> = (0..rank).map(Axis::Keep).collect();
        for (axis, taps) in pass {
            axes[*axis] = Axis::Repeat(taps.outside.len());
            axes.push(Axis::Repeat(taps.width));
        }
        let shape: Vec<usize> = axes.iter().map(|axis| axis.length(&x.shape)).collect();
        let mut indices = Vec::new();
        for (index, (axis, taps)) in pass.iter().enumerate() {
            let sources = try_collect(taps.sources.iter().map(|&source| source as u32))?;
            let sources = Tensor::from_slice(DType::U32, &[sources.len()], &sources)?;
            indices.push((*axis, self.table(sources, &[*axis, rank + index], &shape)?));
        }
        let picked = self.pick(x, &axes, indices)?;
        if is_nearest {
            return self.copied(&picked.reshaped(&shape[..rank]), &order);
        }
        let mut terms = narrowed(&picked, DType::F32);
        for (index, (axis, taps)) in pass.iter().enumerate() {
            let weights = Tensor::from_slice(DType::F32, &[taps.weights.len()], &taps.weights)?;
            terms = binary(Binary::Mul, &terms, &self.table(weights, &[*axis, rank + index], &shape)?, 0);
        }
        self.fold_trailing(terms, &order, &Fold::of(Binary::Add, DType::F32), false)
    }
}
