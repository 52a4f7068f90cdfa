//! The settings of a `Resize`, and the sizes that follow from them.

use crate::{MAX_TENSOR_BYTES, Result, ensure, geometry};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Interpolation {
    Nearest(Rounding),
    Linear,
    Cubic { coefficient: f32 },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rounding {
    HalfDown,
    HalfUp,
    Floor,
    Ceil,
    /// Opset 10: down when enlarging and up when shrinking.
    Simple,
}

/// ONNX's `coordinate_transformation_mode`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Coordinates {
    HalfPixel,
    HalfPixelSymmetric,
    PytorchHalfPixel,
    AlignCorners,
    Asymmetric,
    TfHalfPixelForNearest,
    TfCropAndResize,
}

/// What the second input holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target {
    Scales,
    Sizes,
    /// Sizes that the result must fit inside, keeping its aspect ratio.
    SizesNotLarger,
    /// Sizes that the result must cover, keeping its aspect ratio.
    SizesNotSmaller,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Resize {
    pub interpolation: Interpolation,
    pub coordinates: Coordinates,
    pub target: Target,
    /// The axes that the second and third inputs describe; all of them if absent.
    pub axes: Option<Vec<i64>>,
    pub antialias: bool,
    pub exclude_outside: bool,
    pub extrapolation: f32,
}

/// One axis of a resize.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stretch {
    pub input: usize,
    pub output: usize,
    pub scale: f64,
    /// The start and end of the region of interest, as fractions.
    pub region: [f64; 2],
}

impl Resize {
    /// The axes that `count` scales or sizes apply to.
    pub fn resized_axes(&self, count: usize, rank: usize) -> Result<Vec<usize>> {
        ensure!(self.axes.is_some() || count == rank, "{count} scales or sizes do not suit rank {rank}");
        geometry::axes(self.axes.as_deref(), count, rank)
    }

    /// Every axis, from the elements of the second and third inputs.
    pub fn stretches(&self, shape: &[usize], targets: &[f64], roi: &[f64]) -> Result<Vec<Stretch>> {
        let axes = self.resized_axes(targets.len(), shape.len())?;
        let crops = self.coordinates == Coordinates::TfCropAndResize;
        ensure!(!crops || roi.len() == 2 * axes.len(), "roi needs {} elements, not {}", 2 * axes.len(), roi.len());
        let ratios = axes.iter().zip(targets).map(|(&axis, size)| size / shape[axis] as f64);
        let shared = match self.target {
            Target::SizesNotLarger => ratios.reduce(f64::min),
            Target::SizesNotSmaller => ratios.reduce(f64::max),
            _ => None,
        };
        let unchanged = |&input| Stretch { input, output: input, scale: 1.0, region: [0.0, 1.0] };
        let mut stretches: Vec<Stretch> = shape.iter().map(unchanged).collect();
        for (index, (&axis, &target)) in axes.iter().zip(targets).enumerate() {
            let input = shape[axis] as f64;
            let region = if crops { [roi[index], roi[axes.len() + index]] } else { [0.0, 1.0] };
            let (scale, output) = match shared {
                Some(scale) => (scale, (scale * input + 0.5).floor()),
                // In float32, as exporters computed the scale from the size that they wanted.
                None if self.target == Target::Scales => (target, f64::from(input as f32 * target as f32).floor()),
                None => (if input == 0.0 { 1.0 } else { target / input }, target),
            };
            ensure!(output >= 0.0 && (scale > 0.0 || self.target != Target::Scales), "cannot resize by {target}");
            ensure!(input > 0.0 || output == 0.0, "cannot enlarge an empty axis");
            ensure!(output <= MAX_TENSOR_BYTES as f64, "size {output} is too large: the limit is {MAX_TENSOR_BYTES}");
            stretches[axis] = Stretch { input: shape[axis], output: output as usize, scale, region };
        }
        Ok(stretches)
    }
}
