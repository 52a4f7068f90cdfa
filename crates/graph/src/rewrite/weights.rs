//! Moves constant work from around a convolution or a product into its weights, bias and padding.

use super::pass::Pass;
use crate::{Binary, DType, Node, PadMode, Padding, Prim, Tensor, Term, Value, Window, geometry, try_filled};

/// `conv(x, w, b) op c = conv(x, w', b')` and `(x w) * c = x w'`, where `c` has one number for each output channel.
/// Halves are left alone, as their weights would be rounded again.
pub fn absorb_step(p: &mut Pass, y: Value) -> Option<Value> {
    let (Term::Binary(op, ..), &[product, constant]) = p.as_step(y)? else { return None };
    let Node { prim, mut inputs, .. } = p.producer(p.sole(product)?).filter(|_| p.dtype(y) == DType::F32)?.clone();
    let shape = p.tensor(*inputs.get(1)?).filter(|weights| weights.count() > 0)?.shape().to_vec();
    let (channel_axis, groups) = match prim {
        Prim::Conv { .. } => (0, 1),
        Prim::ConvTranspose { groups, .. } => (1, groups),
        Prim::MatMul if shape.len() == 2 && p.tensor(inputs[1])?.compact().is_none() => (1, 1),
        _ => return None,
    };
    let has_bias = prim != Prim::MatMul;
    let channels = shape[channel_axis] * groups;
    let numbers =
        for_each_channel(p, constant, channels, p.rank(product)?, if has_bias { shape.len() - 2 } else { 0 })?;
    let scales = match op {
        Binary::Mul => Some(numbers.clone()),
        Binary::Div => Some(numbers.iter().map(|number| 1.0 / number).collect()),
        Binary::Add | Binary::Sub if has_bias => None,
        _ => return None,
    };
    if scales.iter().flatten().any(|scale| !scale.is_finite()) {
        return None;
    }
    p.credit(product);
    if has_bias {
        let mut bias = match inputs.get(2) {
            Some(&bias) => p.tensor(bias)?.view::<f32>().to_vec(),
            None => vec![0.0; channels],
        };
        for (bias, number) in bias.iter_mut().zip(numbers) {
            *bias = match op {
                Binary::Add => *bias + number,
                Binary::Sub => *bias - number,
                Binary::Mul => *bias * number,
                _ => *bias / number,
            };
        }
        inputs.splice(2.., [p.constant(Tensor::from_slice(DType::F32, &[channels], &bias).ok()?)]);
    }
    if let Some(scales) = scales {
        // Weights that other nodes read would have to be kept twice.
        inputs[1] =
            p.edit(p.sole(inputs[1])?, Box::new(move |weights| scale(weights, channel_axis, groups, &scales)))?;
    }
    p.emit(prim, &inputs)
}

/// The elements of a constant that varies only along the channel axis of a result, which `inner` axes follow.
fn for_each_channel(p: &Pass, constant: Value, channels: usize, rank: usize, inner: usize) -> Option<Vec<f32>> {
    let tensor = p.tensor(constant).filter(|tensor| tensor.rank() <= rank)?;
    let along_channels = tensor.shape().iter().rev().nth(inner);
    match tensor.view::<f32>() {
        &[number] => try_filled(number, channels).ok(),
        numbers => (numbers.len() == channels && along_channels == Some(&channels)).then(|| numbers.to_vec()),
    }
}

/// Scales each output channel. When channels lie along axis 1, each of `groups` parts of axis 0 has its own.
fn scale(weights: &mut Tensor, channel_axis: usize, groups: usize, scales: &[f32]) {
    let run: usize = weights.shape()[channel_axis + 1..].iter().product();
    let (group_size, channels) = (weights.count() / groups, scales.len() / groups);
    for (group, scales) in weights.view_mut::<f32>().chunks_mut(group_size).zip(scales.chunks(channels)) {
        for (weights, scale) in group.chunks_mut(run).zip(scales.iter().cycle()) {
            weights.iter_mut().for_each(|weight| *weight *= scale);
        }
    }
}

/// `conv(pad(x, 0))` is a convolution with more padding.
pub fn absorb_pad(p: &mut Pass, y: Value) -> Option<Value> {
    let node = p.producer(y).filter(|node| matches!(node.prim, Prim::Conv { .. }))?;
    let pad = p.as_prim(node.inputs[0], &Prim::Pad(PadMode::Constant))?;
    p.fact(pad[2]).scalar().filter(|&fill| fill == 0.0)?;
    let axes = match pad.get(3) {
        Some(&axes) => Some(p.fact(axes).ints()?),
        None => None,
    };
    let added = geometry::pads(p.rank(y)?, &p.fact(pad[1]).ints()?, axes.as_deref(), 0).ok()?;
    let Node { mut prim, mut inputs, .. } = node.clone();
    let Prim::Conv { window: Window { padding: Padding::Explicit(pads), .. }, .. } = &mut prim else {
        return None;
    };
    let spatial = added.strip_prefix(&[[0; 2]; 2])?;
    pads.resize(spatial.len(), [0; 2]);
    for (pad, &added) in pads.as_flattened_mut().iter_mut().zip(spatial.as_flattened()) {
        *pad = pad.checked_add(added.try_into().ok()?)?;
    }
    inputs[0] = pad[0];
    p.emit(prim, &inputs)
}
