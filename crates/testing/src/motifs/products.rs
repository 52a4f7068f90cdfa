//! Matrix products of floats and of codes, and attention.

use crate::drafts::{ONE, Size, fixed, steady};
use crate::grower::{Grower, Kind, Kind::*, Motif};
use crate::motifs::elementwise::{activation, arithmetic};
use weft_graph::{DType, DType::*, Prim, Value};

pub const MOTIFS: &[(Kind, Motif)] = &[
    (Smooth, layer),
    (Smooth, layer),
    (Smooth, batched),
    (Smooth, batched),
    (Smooth, block_layer),
    (Smooth, dequantized_layer),
    (Smooth, int_product),
    (Sharp, dynamic_layer),
    (Smooth, attention),
    (Smooth, attention),
];

/// Some of the steps that follow a product in real models, which a kernel may apply as it goes.
pub fn finished(g: &Grower, mut y: Value) -> Option<Value> {
    for _ in 0..g.between(0..=3) {
        y = if g.one_in(3) { activation(g, y) } else { arithmetic(g, y) }?;
    }
    Some(y)
}

/// `x` if its last axis is fixed, and otherwise new rows; and the length of that axis.
fn rows(g: &Grower, x: Value) -> Option<(Value, usize)> {
    if let Some(depth) = g.sizes(x).last().copied().and_then(steady) {
        return Some((x, depth));
    }
    let depth = if g.one_in(8) { g.between(100..=600) } else { g.length() };
    Some((g.operand(&[g.size(1..=14), fixed(depth)])?, depth))
}

fn layer(g: &Grower, x: Value) -> Option<Value> {
    let ((x, depth), width) = (rows(g, x)?, g.length());
    let weights = match g.between(0..=9) {
        0 => g.damped(&[depth], depth)?,
        1..=3 => g.transpose(g.damped(&[width, depth], depth)?, &[1, 0])?,
        _ => g.damped(&[depth, width], depth)?,
    };
    finished(g, g.matmul(x, weights)?)
}

fn batched(g: &Grower, x: Value) -> Option<Value> {
    let sizes = g.sizes(x);
    let [batch @ .., rows, columns] = &sizes[..] else { return None };
    let (batch, other) = (g.within(batch), g.pick(&[g.axis(), g.size(1..=30)]));
    let y = match g.one_in(2) {
        true => g.matmul(x, g.partner(&[batch, vec![*columns, other]].concat())?),
        false => g.matmul(g.partner(&[batch, vec![other, *rows]].concat())?, x),
    };
    finished(g, y?)
}

fn block_layer(g: &Grower, x: Value) -> Option<Value> {
    let ((x, depth), width) = (rows(g, x)?, g.length());
    let (bits, block) = (g.pick(&[2, 4, 4, 8]), g.pick(&[4, 16, 32, 32, 128, depth.max(1).next_multiple_of(4)]));
    let (tables, top) = ([width, depth.div_ceil(block)], f64::from(1 << bits));
    let unit = 2.0 / top / (depth.max(1) as f64).sqrt();
    let mut inputs = vec![x, g.codes(U8, &[width, tables[1], block * bits / 8]), g.floats(&tables, -unit, unit)];
    if g.one_in(2) {
        let zeros = g.floats(&tables, 0.0, top);
        inputs.push(if g.one_in(3) { zeros } else { g.unary(weft_graph::Unary::Floor, zeros)? });
    }
    finished(g, g.add(Prim::BlockMatMul { bits, block, may_round: false }, &inputs)?)
}

/// Weights that are large enough for the builder to leave them quantised.
fn dequantized_layer(g: &Grower, x: Value) -> Option<Value> {
    let (x, depth) = rows(g, x).filter(|(_, depth)| *depth > 20)?;
    let (dtype, width) = (g.pick(&[U8, I8, U4, I4]), 4096 / depth + g.between(1..=9));
    let tables = g.pick(&[vec![], vec![width]]);
    let zero = g.one_in(2).then(|| g.codes(dtype, &tables));
    let weights = g.dequantized(g.codes(dtype, &[depth, width]), zero, g.floats(&tables, 5e-4, 2e-3))?;
    finished(g, g.matmul(x, g.cast(weights, g.float)?)?)
}

pub fn byte_type(g: &Grower) -> DType {
    g.pick(&[U8, I8])
}

/// Sums of `depth` products of codes, as floats of about the usual size.
pub fn from_sums(g: &Grower, sums: Value, depth: usize) -> Option<Value> {
    let unit = g.cast(g.number(0.01 / (depth.max(1) as f64).sqrt()), F32)?;
    let floats = g.times(g.times(g.cast(sums, F32)?, unit)?, g.cast(g.number(0.005), F32)?)?;
    finished(g, g.cast(floats, g.float)?)
}

fn int_product(g: &Grower, _: Value) -> Option<Value> {
    let (batch, rows, depth, width) = ([g.axis()], g.size(1..=9), g.length(), fixed(g.length()));
    let operand = |matrix: [Size; 2], zeros: [Size; 2]| {
        let dtype = byte_type(g);
        let codes = g.operand_of(dtype, &[&g.within(&batch), &matrix[..]].concat())?;
        Some((codes, g.operand_of(dtype, if g.one_in(2) { &[] } else { &zeros })?))
    };
    let ((a, a_zero), (b, b_zero)) =
        (operand([rows, fixed(depth)], [rows, ONE])?, operand([fixed(depth), width], [ONE, width])?);
    from_sums(g, g.add(Prim::IntMatMul, &[a, b, a_zero, b_zero])?, depth)
}

fn dynamic_layer(g: &Grower, x: Value) -> Option<Value> {
    let ((x, depth), width, dtype) = (rows(g, x)?, g.length(), byte_type(g));
    let [codes, scale, zero] = g.add_many(Prim::DynamicQuantize, &[g.cast(x, F32)?])?.try_into().ok()?;
    let tables = g.pick(&[vec![], vec![width]]);
    let sums = g.add(Prim::IntMatMul, &[codes, g.codes(dtype, &[depth, width]), zero, g.codes(dtype, &tables)])?;
    let unit = g.times(scale, g.cast(g.floats(&tables, 5e-4, 2e-3), F32)?)?;
    finished(g, g.cast(g.times(g.cast(sums, F32)?, unit)?, g.float)?)
}

/// As the primitive, or written out.
fn attention(g: &Grower, x: Value) -> Option<Value> {
    let q = if g.sizes(x).len() < 2 { g.operand(&[g.axis(), g.size(1..=20), fixed(g.length())])? } else { x };
    let sizes = g.sizes(q);
    let [batch @ .., queries, depth] = &sizes[..] else { return None };
    let (keys, width) = (g.size(1..=g.pick(&[4, 20, 90])), g.pick(&[*depth, fixed(g.length())]));
    let shared = g.within(batch);
    let [k, v] = [*depth, width].map(|last| g.partner(&[&shared[..], &[keys, last]].concat()));
    let (k, v, scale) = (k?, v?, g.real(0.05, 0.3));
    let mask_sizes = g.within(&[batch, &[*queries, keys]].concat());
    let mask = match g.between(0..=2) {
        0 => None,
        1 => Some(g.operand(&mask_sizes)?),
        _ => {
            let lowest = g.constant(weft_graph::Tensor::from_floats(g.float, &[], &[f64::NEG_INFINITY]).ok()?);
            Some(g.select(g.operand_of(Bool, &mask_sizes)?, g.number(0.0), lowest)?)
        }
    };
    if g.one_in(2) {
        let (scale, zero_masked_rows, has_mask) = (scale as f32, g.one_in(2), mask.is_some());
        let (softcap, has_sinks, has_bounds) = (g.pick(&[0.0, 0.0, 0.5]), g.one_in(3), g.one_in(2));
        let mut inputs: Vec<Value> = [q, k, v].into_iter().chain(mask).collect();
        for (is_given, dtype, columns) in [(has_sinks, g.float, 1), (has_bounds, weft_graph::DType::I32, 2)] {
            if is_given {
                let rows = g.within(&sizes[..sizes.len() - 1]);
                inputs.push(g.operand_of(dtype, &[&rows[..], &[fixed(columns)]].concat())?);
            }
        }
        let options = weft_graph::Attention { scale, softcap, zero_masked_rows, has_mask, has_sinks, has_bounds };
        return g.add(Prim::Attention(options), &inputs);
    }
    let mut order: Vec<usize> = (0..shared.len() + 2).collect();
    order.swap(shared.len(), shared.len() + 1);
    let scores = g.scaled(g.matmul(q, g.transpose(k, &order)?)?, scale)?;
    let scores = mask.map_or(Some(scores), |mask| g.plus(scores, mask))?;
    g.matmul(g.add(Prim::Softmax { axis: -1, log: false }, &[scores])?, v)
}
