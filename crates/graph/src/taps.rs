//! A resize is separable. This works out, once for every backend, what each output position of one axis reads.

use crate::{Coordinates, Interpolation, Resize, Result, Rounding, Stretch, Target, checked_count, try_filled};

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

    /// Where output position `x` lies in the input. It is in float32, as in the runtimes that models are checked with.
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

    /// The same for picking a neighbour, where a position that lies on a pixel or halfway between two must come out
    /// exactly there.
    fn locate_exactly(&self, coordinates: Coordinates, x: f64) -> f64 {
        let (input, output) = (self.input as f64, self.output as f64);
        let position = match coordinates {
            Coordinates::PytorchHalfPixel | Coordinates::AlignCorners if self.output == 1 => 0.0,
            Coordinates::HalfPixel | Coordinates::PytorchHalfPixel => (x + 0.5) / self.scale - 0.5,
            Coordinates::HalfPixelSymmetric => (input - 1.0) / 2.0 + (x + 0.5 - output / 2.0) / self.scale,
            Coordinates::AlignCorners => x * (input - 1.0) / (output - 1.0),
            Coordinates::Asymmetric => x / self.scale,
            Coordinates::TfHalfPixelForNearest => (x + 0.5) / self.scale,
            // The region's ends are float32, and no exact ratio stands behind them.
            Coordinates::TfCropAndResize => self.locate(coordinates, x as f32).into(),
        };
        let tie = (2.0 * position).round() / 2.0;
        if (position - tie).abs() <= 4.0 * f64::EPSILON * input { tie } else { position }
    }
}

/// The ratio that a float32 scale was rounded from, such as 1/3: the first convergent of its continued fraction that
/// rounds to it.
fn intended_ratio(scale: f64) -> f64 {
    let (mut rest, mut earlier, mut ratio) = (scale, [0.0, 1.0], [1.0, 0.0]);
    // Denominators grow at least as Fibonacci's numbers do, and pass float32's precision in fewer steps than this.
    for _ in 0..32 {
        (earlier, ratio) = (ratio, [0, 1].map(|part| rest.floor() * ratio[part] + earlier[part]));
        if (ratio[0] / ratio[1]) as f32 == scale as f32 {
            return ratio[0] / ratio[1];
        }
        rest = 1.0 / rest.fract();
    }
    scale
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
        let scale = if self.target == Target::Scales { intended_ratio(stretch.scale) } else { stretch.scale };
        let exact = Stretch { scale, ..*stretch };
        for (index, (sources, weights)) in sources.chunks_mut(width).zip(weights.chunks_mut(width)).enumerate() {
            let position = match interpolation {
                Interpolation::Nearest(_) => exact.locate_exactly(coordinates, index as f64),
                _ => stretch.locate(coordinates, index as f32).into(),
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

#[test]
fn nearest_pixels_match_whole_number_arithmetic() {
    let roundings = [Rounding::HalfDown, Rounding::HalfUp, Rounding::Floor, Rounding::Ceil];
    for (input, output) in (1..45i64).flat_map(|input| (2..70i64).map(move |output| (input, output))) {
        let targets = [(Target::Sizes, output as f64), (Target::Scales, (output as f32 / input as f32).into())];
        let (target, given) = targets[(input + output / 2) as usize % 2];
        let rounding = roundings[(input / 2 + output) as usize % 4];
        // Position `x` is `(x * step + start) / unit`.
        for (coordinates, step, start, unit) in [
            (Coordinates::HalfPixel, 2 * input, input - output, 2 * output),
            (Coordinates::Asymmetric, input, 0, output),
            (Coordinates::AlignCorners, input - 1, 0, output - 1),
        ] {
            let (interpolation, antialias, exclude_outside) = (Interpolation::Nearest(rounding), false, false);
            let resize = Resize {
                interpolation,
                coordinates,
                target,
                axes: None,
                antialias,
                exclude_outside,
                extrapolation: 0.0,
            };
            let stretch = resize.stretches(&[input as usize], &[given], &[]).unwrap()[0];
            let nudge = match rounding {
                Rounding::HalfDown => unit - 1,
                Rounding::HalfUp => unit,
                Rounding::Ceil => 2 * unit - 1,
                _ => 0,
            };
            let source = |x: i64| (2 * (x * step + start) + nudge).div_euclid(2 * unit).clamp(0, input - 1) as usize;
            // A scale that rounds down may lose a pixel, which aligned corners then depend on.
            if stretch.output == output as usize {
                let expected = Vec::from_iter((0..output).map(source));
                assert_eq!(resize.taps(&stretch).unwrap().sources, expected, "{input} to {output} with {resize:?}");
            }
        }
    }
}
