//! `Resize`, one axis at a time.

use super::{store_nearest, zeros};
use crate::{Interpolation, Resize, Result, Stretch, Taps, Tensor};

pub fn resize(resize: &Resize, inputs: &[Tensor], output: &mut Tensor) -> Result<()> {
    let x = &inputs[0];
    let roi = inputs.get(2).map_or(Ok(Vec::new()), Tensor::to_floats)?;
    let stretches = resize.stretches(x.shape(), &inputs[1].to_floats()?, &roi)?;
    if matches!(resize.interpolation, Interpolation::Nearest(_)) {
        return nearest(resize, &stretches, x, output);
    }
    // Shrinking first keeps every step no larger than the input or the output.
    let changed = (0..x.rank()).filter(|&axis| !stretches[axis].is_identity());
    let (shrunk, grown): (Vec<usize>, _) = changed.partition(|&axis| stretches[axis].output < stretches[axis].input);
    let (mut shape, mut values) = (x.shape().to_vec(), x.to_floats()?);
    for axis in [shrunk, grown].concat() {
        let (stretch, inner) = (&stretches[axis], shape[axis + 1..].iter().product::<usize>());
        let taps = resize.taps(stretch)?;
        shape[axis] = stretch.output;
        let mut sums = zeros(&shape)?;
        for (row, sums) in sums.chunks_mut(inner).enumerate() {
            let Some((sources, weights)) = taps.at(row % stretch.output) else {
                sums.fill(resize.extrapolation.into());
                continue;
            };
            for (source, &weight) in sources.iter().zip(weights) {
                let source = &values[(row / stretch.output * stretch.input + source) * inner..];
                sums.iter_mut().zip(source).for_each(|(sum, value)| *sum += f64::from(weight) * value);
            }
        }
        values = sums;
    }
    store_nearest(output, values)
}

/// Copies whole elements, so that every type comes through exactly.
fn nearest(resize: &Resize, stretches: &[Stretch], x: &Tensor, output: &mut Tensor) -> Result<()> {
    let axes = stretches.iter().map(|stretch| resize.taps(stretch)).collect::<Result<Vec<Taps>>>()?;
    let mut outside = Tensor::zeros(x.dtype(), &[])?;
    store_nearest(&mut outside, vec![resize.extrapolation.into()])?;
    let source = |mut index: usize| {
        let (mut found, mut stride) = (0, 1);
        for (taps, stretch) in axes.iter().zip(stretches).rev() {
            found += taps.at(index % stretch.output)?.0[0] * stride;
            (index, stride) = (index / stretch.output, stride * stretch.input);
        }
        Some(found)
    };
    let width = x.dtype().width();
    for (index, element) in output.bytes_mut().chunks_mut(width).enumerate() {
        element.copy_from_slice(source(index).map_or(outside.bytes(), |at| &x.bytes()[at * width..][..width]));
    }
    Ok(())
}
