//! A resize is separable. This works out, once for every backend, what each output position of one axis reads.

use crate::{Coordinates, Interpolation, Resize, Result, Rounding, Stretch, checked_count, try_filled};

/// For each output position of one axis, `width` source indices and their weights.
#[derive(Clone, Debug, PartialEq)]
pub struct Taps {
    /// 1 for nearest and for an unchanged axis, 2 for linear, 4 for cubic, and more with antialiasing.
    pub width: usize,
    /// All within the input.
    pub sources: Vec<usize>,
    pub weights: Vec<f32>,
    /// For each output position, whether it takes the extrapolation value instead.
    pub outside: Vec<bool>,
}

impl Taps {
    /// The sources and weights of one output position, unless it is outside.
    #[inline]
    pub fn at(&self, output: usize) -> Option<(&[usize], &[f32])> {
        let range = output * self.width..(output + 1) * self.width;
        (!self.outside[output]).then(|| (&self.sources[range.clone()], &self.weights[range]))
    }
}

impl Stretch {
    /// Whether the axis comes through as it is.
    pub fn is_identity(&self) -> bool {
        self.input == self.output && self.scale == 1.0 && self.region == [0.0, 1.0]
    }

    /// Where output position `x` lies in the input. It is in float32, as in the runtimes that models are checked with:
    /// the last bit decides which of two neighbours is nearest.
    fn locate(&self, coordinates: Coordinates, x: f32) -> f32 {
        let (input, output, scale) = (self.input as f32, self.output as f32, self.scale as f32);
        let [start, end] = self.region.map(|fraction| fraction as f32);
        match coordinates {
            Coordinates::PytorchHalfPixel | Coordinates::AlignCorners if self.output == 1 => 0.0,
            Coordinates::HalfPixel | Coordinates::PytorchHalfPixel => (x + 0.5) / scale - 0.5,
            Coordinates::HalfPixelSymmetric => {
                let offset = input / 2.0 * (1.0 - output / (scale * input));
                (f64::from(offset) + (f64::from(x) + 0.5) / f64::from(scale) - 0.5) as f32
            }
            Coordinates::AlignCorners => x * (input - 1.0) / (output - 1.0),
            Coordinates::Asymmetric => x / scale,
            Coordinates::TfHalfPixelForNearest => (x + 0.5) / scale,
            Coordinates::TfCropAndResize if self.output == 1 => 0.5 * (start + end) * (input - 1.0),
            Coordinates::TfCropAndResize => start * (input - 1.0) + x * (end - start) * (input - 1.0) / (output - 1.0),
        }
    }
}

impl Rounding {
    fn apply(self, position: f64, shrinks: bool) -> f64 {
        match self {
            Rounding::HalfDown => (position - 0.5).ceil(),
            Rounding::HalfUp => (position + 0.5).floor(),
            Rounding::Ceil => position.ceil(),
            Rounding::Simple if shrinks => position.ceil(),
            Rounding::Floor | Rounding::Simple => position.floor(),
        }
    }
}

impl Interpolation {
    /// The weight of a sample at this distance.
    pub fn weight(self, distance: f64) -> f64 {
        let x = distance.abs();
        match self {
            Interpolation::Nearest(_) => 1.0,
            Interpolation::Linear => (1.0 - x).max(0.0),
            Interpolation::Cubic { coefficient } => match f64::from(coefficient) {
                a if x <= 1.0 => ((a + 2.0) * x - (a + 3.0)) * x * x + 1.0,
                a if x < 2.0 => a * (((x - 5.0) * x + 8.0) * x - 4.0),
                _ => 0.0,
            },
        }
    }
}

impl Resize {
    /// The taps of one axis from [`Resize::stretches`].
    pub fn taps(&self, stretch: &Stretch) -> Result<Taps> {
        let (interpolation, coordinates) = match stretch.is_identity() {
            true => (Interpolation::Nearest(Rounding::Floor), Coordinates::Asymmetric),
            false => (self.interpolation, self.coordinates),
        };
        // Antialiasing widens the filter as the axis shrinks.
        let squeeze = if self.antialias && stretch.output > 0 { stretch.scale.min(1.0) } else { 1.0 };
        let width = match interpolation {
            Interpolation::Nearest(_) => 1,
            Interpolation::Linear => (2.0 * (1.0 / squeeze).ceil()) as usize,
            Interpolation::Cubic { .. } => (2.0 * (2.0 / squeeze).ceil()) as usize,
        };
        let count = checked_count(&[stretch.output, width], size_of::<f32>())?;
        let (mut sources, mut weights) = (try_filled(0, count)?, try_filled(0.0, count)?);
        let mut outside = try_filled(false, stretch.output)?;
        let last = stretch.input.saturating_sub(1);
        for (index, (sources, weights)) in sources.chunks_mut(width).zip(weights.chunks_mut(width)).enumerate() {
            let position = match stretch.is_identity() {
                true => index as f64,
                false => stretch.locate(coordinates, index as f32).into(),
            };
            let is_within = |position: f64| (0.0..=last as f64).contains(&position);
            outside[index] = coordinates == Coordinates::TfCropAndResize && !is_within(position);
            if let Interpolation::Nearest(rounding) = interpolation {
                (sources[0], weights[0]) = ((rounding.apply(position, stretch.scale < 1.0) as usize).min(last), 1.0);
                continue;
            }
            let first = position.floor() + 1.0 - (width / 2) as f64;
            let weight = |tap: usize| match first + tap as f64 {
                source if self.exclude_outside && !is_within(source) => 0.0,
                source => interpolation.weight((source - position) * squeeze),
            };
            let total: f64 = (0..width).map(weight).sum();
            for tap in 0..width {
                sources[tap] = ((first + tap as f64) as usize).min(last);
                weights[tap] = if total == 0.0 { 0.0 } else { (weight(tap) / total) as f32 };
            }
        }
        Ok(Taps { width, sources, weights, outside })
    }
}
