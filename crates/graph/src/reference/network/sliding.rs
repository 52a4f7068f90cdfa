//! Convolutions and pools over any number of spatial axes.

use super::{centered, store, store_nearest, zeros};
use crate::{Pooling, Result, Sweep, Tensor, Window, try_with_capacity};

/// A tap that lands on data: its flat index in the kernel, and the flat index in a channel of what it reads.
#[derive(Clone, Copy)]
struct Tap {
    kernel: usize,
    source: usize,
}

/// Calls `visit` with each window's flat index and the taps of it that land on data, in row-major order.
fn for_each_window(sweeps: &[Sweep], visit: &mut dyn FnMut(usize, &[Tap])) -> Result<()> {
    let most = sweeps.iter().map(|sweep| sweep.kernel.min(sweep.input).max(1)).product();
    let (mut taps, mut wider) = (try_with_capacity(most)?, try_with_capacity(most)?);
    let windows: usize = sweeps.iter().map(|sweep| sweep.output).product();
    for window in 0..windows {
        taps.clear();
        taps.push(Tap { kernel: 0, source: 0 });
        let mut stride = windows;
        for sweep in sweeps {
            stride /= sweep.output;
            let place = window / stride % sweep.output;
            wider.clear();
            for outer in &taps {
                wider.extend(sweep.taps(place).map(|tap| Tap {
                    // A pool's kernel may be larger than any tensor; only convolutions read this index.
                    kernel: outer.kernel.wrapping_mul(sweep.kernel).wrapping_add(tap),
                    source: outer.source * sweep.input + sweep.position(place, tap) as usize,
                }));
            }
            std::mem::swap(&mut taps, &mut wider);
        }
        visit(window, &taps);
    }
    Ok(())
}

/// The number of elements in one channel.
fn plane(shape: &[usize]) -> usize {
    shape[2..].iter().product()
}

/// An output in which each channel holds its bias.
fn biases(bias: Option<&Tensor>, shape: &[usize]) -> Result<Vec<f64>> {
    let mut sums = zeros(shape)?;
    if let Some(bias) = bias {
        for (index, channel) in sums.chunks_mut(plane(shape)).enumerate() {
            channel.fill(bias.float_at(index % shape[1]));
        }
    }
    Ok(sums)
}

pub fn conv(inputs: &[Tensor], window: &Window, groups: usize, shape: &[usize]) -> Result<Vec<f64>> {
    let operands = [inputs[0].to_floats()?, inputs[1].to_floats()?];
    correlate(inputs, operands, biases(inputs.get(2), shape)?, window, groups)
}

/// `f64` holds the sums exactly.
pub fn int_conv(inputs: &[Tensor], window: &Window, groups: usize, shape: &[usize]) -> Result<Vec<f64>> {
    let mut per_channel = vec![1; inputs[1].rank()];
    per_channel[0] = inputs[3].count();
    let x = centered(&inputs[0], Some(&inputs[2].reshaped(&[])?))?;
    let weights = centered(&inputs[1], Some(&inputs[3].reshaped(&per_channel)?))?;
    correlate(inputs, [x, weights], zeros(shape)?, window, groups)
}

fn correlate(
    inputs: &[Tensor],
    [x, weights]: [Vec<f64>; 2],
    mut sums: Vec<f64>,
    window: &Window,
    groups: usize,
) -> Result<Vec<f64>> {
    let (x_shape, w_shape) = (inputs[0].shape(), inputs[1].shape());
    let (features, depth) = (w_shape[0], w_shape[1]);
    let (x_plane, w_plane, y_plane) = (plane(x_shape), plane(w_shape), sums.len() / (x_shape[0] * features));
    for_each_window(&window.sweeps(&x_shape[2..], &w_shape[2..], false)?, &mut |place, taps| {
        for (index, y) in sums.chunks_mut(y_plane).enumerate() {
            let (image, feature) = (index / features, index % features);
            let first_channel = (image * groups + feature / (features / groups)) * depth;
            let mut sum = 0.0;
            for channel in 0..depth {
                let x = &x[(first_channel + channel) * x_plane..];
                let weights = &weights[(feature * depth + channel) * w_plane..];
                taps.iter().for_each(|tap| sum += x[tap.source] * weights[tap.kernel]);
            }
            y[place] += sum;
        }
    })?;
    Ok(sums)
}

pub fn conv_transpose(inputs: &[Tensor], mut sweeps: Vec<Sweep>, groups: usize, shape: &[usize]) -> Result<Vec<f64>> {
    let (x, weights, w_shape) = (inputs[0].to_floats()?, inputs[1].to_floats()?, inputs[1].shape());
    let (channels, spread) = (w_shape[0], w_shape[1]);
    let (x_plane, w_plane, y_plane) = (plane(inputs[0].shape()), plane(w_shape), plane(shape));
    let mut sums = biases(inputs.get(2), shape)?;
    // Each input element is a window on the output.
    sweeps.iter_mut().for_each(|sweep| std::mem::swap(&mut sweep.input, &mut sweep.output));
    for_each_window(&sweeps, &mut |place, taps| {
        for (index, x) in x.chunks(x_plane).enumerate() {
            let (image, channel) = (index / channels, index % channels);
            let first_feature = (image * groups + channel / (channels / groups)) * spread;
            for feature in 0..spread {
                let y = &mut sums[(first_feature + feature) * y_plane..];
                let weights = &weights[(channel * spread + feature) * w_plane..];
                taps.iter().for_each(|tap| y[tap.source] += x[place] * weights[tap.kernel]);
            }
        }
    })?;
    Ok(sums)
}

/// How many of a window's taps land on the data or its padding. Rounding the output up can put some beyond both.
fn padded_taps(sweeps: &[Sweep], mut window: usize) -> f64 {
    let mut count = 1.0;
    for sweep in sweeps.iter().rev() {
        count *= sweep.padded_taps(window % sweep.output).len() as f64;
        window /= sweep.output;
    }
    count
}

/// A row-major index into one channel, with the order of the axes reversed.
fn column_major_index(sweeps: &[Sweep], mut index: usize) -> usize {
    let mut reversed = 0;
    for sweep in sweeps.iter().rev() {
        (reversed, index) = (reversed * sweep.input + index % sweep.input, index / sweep.input);
    }
    reversed
}

/// The maximum of a window that lies wholly in the padding is minus infinity, at index -1, and its average is zero.
pub fn pool(op: Pooling, sweeps: &[Sweep], input: &Tensor, outputs: &mut [Tensor]) -> Result<()> {
    let (x, x_plane, y_plane) = (input.to_floats()?, plane(input.shape()), plane(outputs[0].shape()));
    let mut values = zeros(outputs[0].shape())?;
    let mut indices = zeros(outputs.get(1).map_or(&[0], Tensor::shape))?;
    for_each_window(sweeps, &mut |window, taps| {
        let divisor = match op {
            Pooling::Average { count_padding: true } => padded_taps(sweeps, window).max(1.0),
            Pooling::Average { count_padding: false } => taps.len().max(1) as f64,
            _ => 1.0,
        };
        for (channel, y) in values.chunks_mut(y_plane).enumerate() {
            let x = &x[channel * x_plane..];
            let sources = taps.iter().map(|tap| tap.source);
            if matches!(op, Pooling::Average { .. } | Pooling::Sum) {
                y[window] = sources.fold(0.0, |sum, source| sum + x[source]) / divisor;
                continue;
            }
            let peak = sources.reduce(|best, next| if x[next] > x[best] || x[best].is_nan() { next } else { best });
            y[window] = peak.map_or(f64::NEG_INFINITY, |peak| x[peak]);
            if let Pooling::MaxWithIndices { column_major } = op {
                let stored = peak.map(|peak| if column_major { column_major_index(sweeps, peak) } else { peak });
                indices[channel * y_plane + window] = stored.map_or(-1.0, |at| (channel * x_plane + at) as f64);
            }
        }
    })?;
    store_nearest(&mut outputs[0], values)?;
    outputs.get_mut(1).map_or(Ok(()), |output| store(output, &indices))
}
