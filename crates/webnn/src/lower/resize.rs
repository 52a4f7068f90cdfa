//! `resample2d` where it reads exactly what ONNX reads, and otherwise weighted gathers, an axis at a time.

use super::Site;
use super::layout::as_stored;
use crate::recipe::{Arg, Operand, Recipe};
use weft_graph::{Binary, Coordinates, DType, Interpolation, Resize, Result, Rounding, Stretch, Taps, ensure};

/// Antialiasing widens the filter without limit, and each tap is a step.
const MAX_TAPS: usize = 64;

pub fn resize(r: &mut Recipe, site: &Site, resize: &Resize) -> Result<Operand> {
    let is_nearest = matches!(resize.interpolation, Interpolation::Nearest(_));
    ensure!(is_nearest || site.dtype.is_float(), "WebNN interpolates only floats");
    let roi = site.constants.get(2).copied().flatten().map_or(Ok(Vec::new()), |roi| roi.to_floats())?;
    let stretches = resize.stretches(&r.shape(site.inputs[0]), &site.constant(1, "the sizes")?.to_floats()?, &roi)?;
    let (x, order) = as_stored(r, &site.inputs[..1], stretches.len());
    let mut x = x[0];
    if let [batch, channels, rows, columns] = &stretches[..]
        && batch.is_identity()
        && channels.is_identity()
        && r.limits.takes("resample2d", "input", r.dtype(x))
        && is_native(resize, rows)?
        && is_native(resize, columns)?
    {
        let options = [
            ("mode", Arg::Word(if is_nearest { "nearest-neighbor" } else { "linear" })),
            ("sizes", Arg::sizes(&site.shape[2..])),
            ("axes", Arg::sizes(&[order.axis(2), order.axis(3)])),
        ];
        x = r.apply("resample2d", x, &[], &options, &order.arrange(site.shape.clone()));
        return Ok(order.restore(r, x));
    }
    // Shrinking first keeps every step no larger than the input or the output.
    for shrinks in [true, false] {
        for (axis, stretch) in stretches.iter().enumerate() {
            if !stretch.is_identity() && shrinks == (stretch.output < stretch.input) {
                x = along(r, x, order.axis(axis), &resize.taps(stretch)?, resize.extrapolation)?;
            }
        }
    }
    Ok(order.restore(r, x))
}

/// Whether WebNN's half-pixel rule gives the same taps. Browsers differ on which way a tie between neighbours goes.
fn is_native(resize: &Resize, stretch: &Stretch) -> Result<bool> {
    let (taps, scale) = (resize.taps(stretch)?, stretch.output as f64 / stretch.input as f64);
    let native = |interpolation| {
        let coordinates = Coordinates::HalfPixel;
        Resize { interpolation, coordinates, antialias: false, exclude_outside: false, ..resize.clone() }
            .taps(&Stretch { scale, region: [0.0, 1.0], ..*stretch })
    };
    Ok(match resize.interpolation {
        Interpolation::Nearest(_) => {
            let has_tie = (0..stretch.output as u64)
                .any(|at| ((2 * at + 1) * stretch.input as u64).is_multiple_of(2 * stretch.output as u64));
            !has_tie && taps == native(Interpolation::Nearest(Rounding::HalfUp))?
        }
        Interpolation::Linear => taps == native(Interpolation::Linear)?,
        Interpolation::Cubic { .. } => false,
    })
}

fn along(r: &mut Recipe, x: Operand, axis: usize, taps: &Taps, extrapolation: f32) -> Result<Operand> {
    ensure!(taps.width <= MAX_TAPS, "its filter has {} taps; the limit on WebNN is {MAX_TAPS}", taps.width);
    let mut column = vec![1; r.shape(x).len() - axis];
    column[0] = taps.outside.len();
    let mut sum = x;
    for tap in 0..taps.width {
        let sources = r.table(DType::I32, &column[..1], &|at| taps.sources[at * taps.width + tap] as f64);
        let mut term = r.gather(x, axis, sources);
        if taps.width > 1 {
            let weights = r.table(r.dtype(x), &column, &|at| taps.weights[at * taps.width + tap].into());
            term = r.binary(Binary::Mul, term, weights);
        }
        sum = if tap == 0 { term } else { r.binary(Binary::Add, sum, term) };
    }
    if taps.outside.contains(&true) {
        ensure!(r.dtype(x).is_float(), "WebNN extrapolates only floats");
        let outside = r.table(DType::U8, &column, &|at| u8::from(taps.outside[at]).into());
        let filler = r.scalar_like(x, extrapolation.into());
        sum = r.select(outside, filler, sum);
    }
    Ok(sum)
}
