//! The heavy primitives, written as their formulas: sums are in `f64`, and results are rounded once.

mod linear_attention;
mod product;
mod recurrent;
mod resample;
mod rows;
mod sliding;

use crate::{Prim, Result, Tensor, bail, geometry, try_filled};

/// Fills `outputs`, which have the types and shapes that inference gave for these inputs, and are not all empty.
pub fn evaluate(prim: &Prim, inputs: &[Tensor], outputs: &mut [Tensor]) -> Result<()> {
    let (x, shape) = (&inputs[0], &outputs[0].shape().to_vec());
    let values = match prim {
        Prim::DynamicQuantize => {
            dynamic_quantize(x.view(), outputs);
            return Ok(());
        }
        Prim::MatMul if !x.dtype().is_float() => {
            outputs[0] = Tensor::from_ints(x.dtype(), shape, &product::exact(x, &inputs[1], shape)?)?;
            return Ok(());
        }
        Prim::Recurrent { cell, activations, clip, reverse } => {
            let layer = recurrent::Layer { cell: *cell, activations, clip: *clip, reverse: *reverse };
            let results = layer.run(inputs)?;
            return outputs.iter_mut().zip(results).try_for_each(|(output, values)| store(output, &values));
        }
        Prim::LinearAttention { history } => {
            let results = linear_attention::run(inputs, *history)?;
            return outputs.iter_mut().zip(results).try_for_each(|(output, values)| store(output, &values));
        }
        Prim::Pool { op, kernel, window, ceil } => {
            return sliding::pool(*op, &window.sweeps(&x.shape()[2..], kernel, *ceil)?, x, outputs);
        }
        Prim::MatMul | Prim::IntMatMul => product::matmul(inputs, shape)?,
        Prim::BlockMatMul { bits, block, .. } => product::blocked(inputs, *bits, *block, shape)?,
        Prim::GroupedMatMul(format) => product::grouped(inputs, *format, shape)?,
        Prim::Conv { window, groups, .. } => sliding::conv(inputs, window, *groups, shape)?,
        Prim::IntConv { window, groups } => sliding::int_conv(inputs, window, *groups, shape)?,
        Prim::ConvTranspose { window, groups, output_padding, output_sizes } => {
            let sweep = |axis| {
                let (input, kernel) = (x.shape()[axis + 2], inputs[1].shape()[axis + 2]);
                window.transposed_sweep(axis, input, kernel, output_padding, output_sizes)
            };
            let sweeps = (0..x.rank() - 2).map(sweep).collect::<Result<Vec<_>>>()?;
            sliding::conv_transpose(inputs, sweeps, *groups, shape)?
        }
        Prim::Resize(resize) => return resample::resize(resize, inputs, &mut outputs[0]),
        Prim::Norm { axis, epsilon, center } => rows::norm(x, geometry::axis(*axis, x.rank())?, *epsilon, *center)?,
        Prim::Softmax { axis, log } => rows::softmax(x, geometry::axis(*axis, x.rank())?, *log)?,
        Prim::Attention(options) => rows::attention(inputs, *options, shape)?,
        _ => bail!("control flow cannot be evaluated as a single node"),
    };
    store(&mut outputs[0], &values)
}

fn store(output: &mut Tensor, values: &[f64]) -> Result<()> {
    *output = Tensor::from_floats(output.dtype(), output.shape(), values)?;
    Ok(())
}

/// As [`store`], but an integer type takes the nearest value that it can hold.
fn store_nearest(output: &mut Tensor, mut values: Vec<f64>) -> Result<()> {
    if let Some([low, high]) = output.dtype().integer_range() {
        values.iter_mut().for_each(|value| *value = value.round_ties_even().clamp(low, high));
    }
    store(output, &values)
}

fn zeros(shape: &[usize]) -> Result<Vec<f64>> {
    try_filled(0.0, shape.iter().product())
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).fold(0.0, |sum, (a, b)| sum + a * b)
}

/// Where element `index` of a tensor of shape `whole` comes from in one of shape `part` that broadcasts to it.
fn broadcast_index(mut index: usize, whole: &[usize], part: &[usize]) -> usize {
    let (mut found, mut stride) = (0, 1);
    for (&size, &own) in whole.iter().rev().zip(part.iter().rev()) {
        found += index % size % own * stride;
        (index, stride) = (index / size, stride * own);
    }
    found
}

/// The elements of `x` less a zero point that broadcasts to it.
fn centered(x: &Tensor, zero: Option<&Tensor>) -> Result<Vec<f64>> {
    let mut values = x.to_floats()?;
    if let Some(zero) = zero {
        for (index, value) in values.iter_mut().enumerate() {
            *value -= zero.float_at(broadcast_index(index, x.shape(), zero.shape()));
        }
    }
    Ok(values)
}

/// In float32 throughout: one step of difference in the scale would move many codes.
fn dynamic_quantize(x: &[f32], outputs: &mut [Tensor]) {
    let (low, high) = x.iter().fold((0.0f32, 0.0f32), |(low, high), &value| (low.min(value), high.max(value)));
    let scale = if low == high { 1.0 } else { (high - low) / 255.0 };
    let zero = (-low / scale).round_ties_even() as u8;
    for (code, value) in outputs[0].bytes_mut().iter_mut().zip(x) {
        *code = ((value / scale).round_ties_even() + f32::from(zero)) as u8;
    }
    outputs[1].view_mut()[0] = scale;
    outputs[2].bytes_mut()[0] = zero;
}
