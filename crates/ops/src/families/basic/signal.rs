//! Spectra, windows and mel filters.

use super::fft::{Fft, LEAN};
use super::fourier::{Fourier, conjugate};
use crate::families::common::{along, count_to, gather, given_size, host, whole_number, widened};
use crate::families::network::tools::{Size, pad_to, reshape, slice};
use crate::table::op;
use crate::{Node, Operator};
use std::f64::consts::TAU;
use weft_graph::{Binary, Builder, DType, Dim, Fact, Prim, Reduction, Result, Tensor, Unary, Value};
use weft_graph::{checked_count, ensure, geometry, try_filled};

pub const OPERATORS: &[Operator] = &[
    op("BlackmanWindow", 17, |node, b| window(node, b, &[0.42, -0.5, 0.08])),
    op("DFT", 17, dft),
    op("HammingWindow", 17, |node, b| window(node, b, &[25.0 / 46.0, -21.0 / 46.0])),
    op("HammingWindow", 29, hamming),
    op("HannWindow", 17, |node, b| window(node, b, &[0.5, -0.5])),
    op("MelWeightMatrix", 17, mel_weight_matrix),
    op("STFT", 17, stft),
];

fn hamming(node: &Node, b: &mut Builder) -> Result<Value> {
    window(node, b, &[node.get("alpha", 0.54f32)?, -node.get("beta", 0.46f32)?].map(f64::from))
}

/// A sum of cosines, with one weight for each harmonic from the constant one up.
fn window(node: &Node, b: &mut Builder, weights: &[f64]) -> Result<Value> {
    let size = whole_number(b, node.input(0)?)?;
    let period = if node.get("periodic", true)? { size } else { b.binary_scalar(Binary::Sub, size, 1.0)? };
    let steps = count_to(b, size)?;
    let (steps, period) = (b.cast(steps, DType::F64)?, b.cast(period, DType::F64)?);
    let turns = b.binary(Binary::Div, steps, period)?;
    let mut sum = b.scalar(DType::F64, weights[0])?;
    for (harmonic, &weight) in weights.iter().enumerate().skip(1) {
        let angles = b.binary_scalar(Binary::Mul, turns, TAU * harmonic as f64)?;
        let wave = b.unary(Unary::Cos, angles)?;
        let wave = b.binary_scalar(Binary::Mul, wave, weight)?;
        sum = b.binary(Binary::Add, sum, wave)?;
    }
    b.cast(sum, node.get("output_datatype", DType::F32)?)
}

fn dft(node: &Node, b: &mut Builder) -> Result<Value> {
    let transform = Transform { inverse: node.get("inverse", false)?, one_sided: node.get("onesided", false)? };
    let axis = match node.opset {
        ..20 => b.int(node.get("axis", 1)?)?,
        _ => node.optional(2).map_or_else(|| b.int(-2), Ok)?,
    };
    transform.add(b, node.input(0)?, axis, node.optional(1))
}

/// Gathers the frames, applies the window, and transforms each frame.
fn stft(node: &Node, b: &mut Builder) -> Result<Value> {
    let (signal, window) = (node.input(0)?, node.optional(2));
    ensure!(b.fact(signal).rank().is_none_or(|rank| rank <= 3), "the signal must have rank 2 or 3");
    // PyTorch's exporter leaves the last axis off a real signal.
    let signal = match b.fact(signal).rank() {
        Some(3) => signal,
        Some(2) => b.unsqueeze(signal, &[2])?,
        _ => b.reshape_to(signal, &[0, 0, -1])?,
    };
    let step = whole_number(b, node.input(1)?)?;
    ensure!(b.fact(step).scalar().is_none_or(|step| step > 0.0), "the frame step must be positive");
    let length = match (node.optional(3), window) {
        (Some(length), _) => length,
        (None, Some(window)) => b.dim(window, 0)?,
        (None, None) => b.dim(signal, 1)?,
    };
    let length = whole_number(b, length)?;
    let mut frames = frames(b, signal, length, step)?;
    if let Some(window) = window {
        let window = b.reshape(window, length)?;
        let window = along(b, window, 1)?;
        frames = b.binary(Binary::Mul, frames, window)?;
    }
    let axis = b.int(2)?;
    Transform { inverse: false, one_sided: node.get("onesided", true)? }.add(b, frames, axis, None)
}

/// `[signals, frames, length, parts]`. Samples move in the largest blocks that divide both the length and the step.
fn frames(b: &mut Builder, signal: Value, length: Value, step: Value) -> Result<Value> {
    let is_size = |size: &f64| (1.0..=u32::MAX.into()).contains(size);
    let known = |value: Value| b.fact(value).scalar().filter(is_size).map_or(1, |size| size as u32);
    let (mut block, mut other) = (known(length), known(step));
    while other > 0 {
        (block, other) = (other, block % other);
    }
    let samples = b.dim(signal, 1)?;
    let mut in_blocks = |count: Value| b.binary_scalar(Binary::Div, count, block.into());
    let (blocks, span, stride) = (in_blocks(samples)?, in_blocks(length)?, in_blocks(step)?);
    let used = b.binary_scalar(Binary::Mul, blocks, block.into())?;
    let (whole, parts) = (slice(b, signal, 1, Size::Is(0), Size::List(used))?, Size::Of(signal, 2));
    let whole = reshape(b, whole, &[Size::Of(signal, 0), Size::List(blocks), Size::Is(block.into()), parts])?;
    let last_start = b.binary(Binary::Sub, blocks, span)?;
    let range = [b.int(0)?, b.binary_scalar(Binary::Add, last_start, 1.0)?, stride];
    let starts = b.add(Prim::Range, &range)?;
    let (starts, offsets) = (along(b, starts, 1)?, count_to(b, span)?);
    let indices = b.binary(Binary::Add, starts, offsets)?;
    let (frames, length) = (gather(b, whole, indices, 1)?, b.reshape_to(length, &[1])?);
    reshape(b, frames, &[Size::Of(signal, 0), Size::Of(starts, 0), Size::List(length), parts])
}

#[derive(Clone, Copy)]
struct Transform {
    inverse: bool,
    /// The signal is real, and the spectrum holds only the bins that do not mirror others.
    one_sided: bool,
}

impl Transform {
    /// The numbers in each element of the result.
    fn parts(self) -> usize {
        if self.inverse && self.one_sided { 1 } else { 2 }
    }

    fn add(self, b: &mut Builder, x: Value, axis: Value, length: Option<Value>) -> Result<Value> {
        let mut output = b.fact(x).with_dtype(b.dtype(x));
        ensure!(output.dtype.is_float(), "it takes floats, not {}", output.dtype);
        if let Some((axis, fft)) = self.planned(b, x, axis, length)
            && let Some(radices) = fft.radices()
        {
            return self.in_products(b, x, axis, &fft, &radices);
        }
        if let Some(shape) = &mut output.shape {
            match b.fact(axis).ints().as_deref() {
                Some(&[axis]) => {
                    let axis = geometry::axis(axis, shape.len())?;
                    shape[axis] = Dim::UNKNOWN;
                }
                _ => shape.fill(Dim::UNKNOWN),
            }
            shape.last_mut().into_iter().for_each(|parts| *parts = self.parts().into());
        }
        let inputs: Vec<Value> = [x, whole_number(b, axis)?].into_iter().chain(length).collect();
        host(b, &inputs, output, move |inputs| self.run(&inputs[0], inputs[1].int_at(0), inputs.get(2)))
    }

    /// The axis and its transform, if they are known and valid, and float32 will do. The host takes the rest.
    fn planned(self, b: &Builder, x: Value, axis: Value, length: Option<Value>) -> Option<(usize, Fft)> {
        let shape = b.fact(x).shape.as_ref().filter(|_| b.dtype(x) != DType::F64)?;
        let only = |value: Value| b.fact(value).dims().filter(|dims| dims.len() == 1).map(|dims| dims[0]);
        let axis = geometry::axis(only(axis)?.value()?, shape.len()).ok().filter(|axis| axis + 1 < shape.len())?;
        let length = match length {
            Some(length) => only(length)?.size()?,
            None if self.parts() == 1 => shape[axis].size()?.checked_sub(1)?.checked_mul(2)?,
            None => shape[axis].size()?,
        };
        let parts = [shape[shape.len() - 1].size().unwrap_or(2), self.parts()];
        let bins = if self.one_sided && !self.inverse { length / 2 + 1 } else { length };
        (length > 0 && matches!(parts[0], 1 | 2)).then_some((axis, Fft { length, parts, bins, inverse: self.inverse }))
    }

    fn in_products(self, b: &mut Builder, x: Value, axis: usize, fft: &Fft, radices: &[usize]) -> Result<Value> {
        let (dtype, last) = (b.dtype(x), b.fact(x).rank().unwrap_or(0) - 1);
        let mut order = Vec::from_iter(0..=last);
        order[axis..last].rotate_left(1);
        let lines = widened(b, x)?;
        let mut lines = b.transpose(lines, &order)?;
        let (shape, length) = (b.shape(lines)?, fft.length as i64);
        let leading = b.slice(shape, 0, 0, -2)?;
        for (axis, size) in [(-2, fft.length), (-1, fft.parts[0])] {
            if b.fact(lines).dim(axis) != size.into() {
                lines = pad_to(b, lines, axis, Size::Is(size as i64), 0.0)?;
            }
        }
        lines = b.slice(lines, -2, 0, length)?;
        if self.parts() == 1 {
            // Each bin stands for its mirror image too, unless it is its own. What lies past the middle is not read.
            let bins = b.slice(lines, -2, 0, length / 2 + 1)?;
            let count = |bin: usize| if (2 * bin).is_multiple_of(fft.length) { 1.0f32 } else { 2.0 };
            let counts = Vec::from_iter((0..=fft.length / 2).map(count));
            let counts = b.constant(Tensor::from_slice(DType::F32, &[counts.len(), 1], &counts)?);
            lines = b.binary(Binary::Mul, bins, counts)?;
            lines = pad_to(b, lines, -2, Size::Is(length), 0.0)?;
        }
        let signals = b.reduce(Reduction::Product, leading, &[0], true)?;
        let lines = reshape(b, lines, &[Size::List(signals), Size::Is(length), Size::Is(fft.parts[0] as i64)])?;
        let y = fft.add(b, lines, radices)?;
        let y = reshape(b, y, &[Size::List(leading), Size::Is(fft.bins as i64), Size::Is(fft.parts[1] as i64)])?;
        order.sort_unstable();
        order[axis..last].rotate_right(1);
        let y = b.transpose(y, &order)?;
        b.cast(y, dtype)
    }

    fn run(self, x: &Tensor, axis: i64, length: Option<&Tensor>) -> Result<Tensor> {
        let mut shape = x.shape().to_vec();
        let (axis, last) = (geometry::axis(axis, shape.len())?, shape.len() - 1);
        let (size, given_parts, parts) = (shape[axis], shape[last], self.parts());
        ensure!(axis != last, "the last axis holds real and imaginary parts, and cannot be transformed");
        ensure!(matches!(given_parts, 1 | 2), "the last axis must have size 1 or 2, not {given_parts}");
        let is_to_real = parts == 1;
        let length = match length {
            Some(length) => given_size(length, "the transform's length")?,
            None if is_to_real => 2 * size.saturating_sub(1),
            None => size,
        };
        ensure!(length > 0, "the transform's length is zero");
        let bins = length / 2 + 1;
        let read = size.min(if is_to_real { bins } else { length });
        let written = if self.one_sided && !self.inverse { bins } else { length };
        (shape[axis], shape[last]) = (written, parts);
        let mut results = try_filled(0.0, checked_count(&shape, size_of::<f64>())?)?;
        let (mut fourier, mut line) = (Fourier::new(length)?, try_filled([0.0; 2], length)?);
        let inner: usize = shape[axis + 1..last].iter().product();
        let scale = if self.inverse { 1.0 / length as f64 } else { 1.0 };
        let leans = !self.inverse && x.dtype() != DType::F64;
        // Conjugating before and after a forward transform inverts it.
        let turn = |value| if self.inverse { conjugate(value) } else { value };
        for index in 0..results.len() / (written * parts) {
            let place = |size: usize, at: usize| (index / inner * size + at) * inner + index % inner;
            line.fill([0.0; 2]);
            for at in 0..read {
                let from = place(size, at) * given_parts;
                let value = turn([x.float_at(from), if given_parts == 2 { x.float_at(from + 1) } else { 0.0 }]);
                if is_to_real {
                    line[(length - at) % length] = conjugate(value);
                }
                line[at] = value;
            }
            fourier.transform(&mut line);
            for (at, &value) in line[..written].iter().enumerate() {
                let [real, imaginary] = turn(value).map(|part| part * scale);
                let value = [real, if leans { imaginary - LEAN * real } else { imaginary }];
                results[place(written, at) * parts..][..parts].copy_from_slice(&value[..parts]);
            }
        }
        Tensor::from_floats(x.dtype(), &shape, &results)
    }
}

fn mel_weight_matrix(node: &Node, b: &mut Builder) -> Result<Value> {
    let dtype = node.get("output_datatype", DType::F32)?;
    host(b, &node.inputs::<5>()?, Fact::ranked(dtype, 2), move |inputs| {
        let (bands, length) = (given_size(&inputs[0], "num_mel_bins")?, given_size(&inputs[1], "dft_length")?);
        let (rate, bins) = (given_size(&inputs[2], "sample_rate")? as f64, length / 2 + 1);
        let mut weights = try_filled(0.0, checked_count(&[bins, bands], size_of::<f64>())?)?;
        let (low, high) = (mel(&inputs[3])?, mel(&inputs[4])?);
        let corner = |index: usize| {
            let hertz = 700.0 * libm::expm1(low + (high - low) * index as f64 / (bands + 2) as f64);
            ((length + 1) as f64 * hertz / rate) as usize
        };
        for band in 0..bands {
            let [left, peak, right] = [band, band + 1, band + 2].map(corner);
            ensure!(low <= high && peak < bins && right <= bins, "the edges must rise, up to half the sample rate");
            let mut set = |bin: usize, weight: f64| weights[bin * bands + band] = weight;
            (left..peak).for_each(|bin| set(bin, (bin - left) as f64 / (peak - left) as f64));
            (peak..right).for_each(|bin| set(bin, (right - bin) as f64 / (right - peak) as f64));
            set(peak, 1.0);
        }
        Tensor::from_floats(dtype, &[bins, bands], &weights)
    })
}

/// A frequency on the mel scale, less the constant factor, which cancels.
fn mel(hertz: &Tensor) -> Result<f64> {
    ensure!(hertz.count() == 1 && hertz.float_at(0) >= 0.0, "an edge must be one frequency, and not negative");
    Ok(libm::log1p(hertz.float_at(0) / 700.0))
}
