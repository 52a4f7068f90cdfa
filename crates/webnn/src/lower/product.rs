//! Matrix products and attention.

use super::{Site, rows};
use crate::recipe::{Arg, Named, Operand, Recipe, broadcast, count};
use weft_graph::{Attention, Binary, DType, Reduction};

/// As ONNX's MatMul, except that a vector keeps its axis of size one in the result.
pub fn matmul(r: &mut Recipe, a: Operand, b: Operand) -> Operand {
    let (mut a, mut b) = (r.ranked(a, 2), if let [depth] = r.shape(b)[..] { r.reshape(b, &[depth, 1]) } else { b });
    let (left, right) = (r.shape(a), r.shape(b));
    let ((left_batch, left_matrix), (right_batch, right_matrix)) =
        (left.split_at(left.len() - 2), right.split_at(right.len() - 2));
    let batch = broadcast(left_batch, right_batch);
    let shape = [&batch[..], &[left_matrix[0], right_matrix[1]]].concat();
    if count(right_batch) == 1 {
        let b = r.reshape(b, right_matrix);
        let result = gemm(r, a, b, false);
        return r.reshape(result, &shape);
    }
    let mut computed = shape.clone();
    if shape.len() > r.limits.highest_rank("matmul", "a") {
        for (operand, matrix) in [(&mut a, left_matrix), (&mut b, right_matrix)] {
            let whole = r.expand(*operand, &[&batch, matrix].concat());
            *operand = r.reshape(whole, &[&[count(&batch)], matrix].concat());
        }
        computed = [&[count(&batch)], &shape[batch.len()..]].concat();
    }
    let result = product(r, "matmul", [a, b], &[], &computed);
    r.reshape(result, &shape)
}

/// All the rows of `a` times one matrix. Browsers pack constant weights for `gemm`, and it can take in a bias.
pub fn gemm(r: &mut Recipe, a: Operand, b: Operand, is_transposed: bool) -> Operand {
    let matrix = r.shape(b);
    let (depth, columns) = (matrix[usize::from(is_transposed)], matrix[usize::from(!is_transposed)]);
    let rows = r.count(a) / depth;
    let a = r.reshape(a, &[rows, depth]);
    // With `b` the other way round, Chromium would transpose it on every run.
    let turns = !is_transposed && r.is_constant(b);
    let b = if turns { r.swapped(b) } else { b };
    product(r, "gemm", [a, b], &[("bTranspose", Arg::Flag(is_transposed || turns))], &[rows, columns])
}

fn product(r: &mut Recipe, op: &'static str, operands: [Operand; 2], options: &[Named], shape: &[usize]) -> Operand {
    let dtype = r.dtype(operands[0]);
    // Float32 holds small integers, but not always their sums.
    let carried = if dtype.is_float() { r.carried(op, "a", &operands).0 } else { operands.to_vec() };
    let args = [("a", Arg::Operand(carried[0])), ("b", Arg::Operand(carried[1]))];
    let result = r.call(op, &args, options, r.dtype(carried[0]), shape);
    r.cast(result, dtype)
}

pub fn attention(r: &mut Recipe, site: &Site, options: Attention) -> Operand {
    let Attention { scale, softcap, .. } = options;
    let ([queries, keys, values], [mask, sinks, bounds]) =
        ([0, 1, 2].map(|index| site.inputs[index]), options.optional(&site.inputs).map(|input| input.copied()));
    // Scaling first is less work, and keeps float16 scores from overflowing.
    let queries = if scale == 1.0 { queries } else { r.with_number(Binary::Mul, queries, scale.into()) };
    let keys = r.swapped(keys);
    let mut scores = grouped(r, queries, keys);
    if softcap != 0.0 {
        let ratios = r.with_number(Binary::Div, scores, softcap.into());
        let squeezed = r.function("tanh", ratios, &[]);
        scores = r.with_number(Binary::Mul, squeezed, softcap.into());
    }
    let length = r.shape(scores).last().copied().unwrap_or(1);
    let mask = bounds.map(|bounds| bounded_mask(r, bounds, mask, length, site.dtype)).or(mask);
    if let Some(mask) = mask {
        scores = r.binary(Binary::Add, scores, mask);
    }
    let weights = match sinks {
        Some(sinks) => softmax_with_sinks(r, scores, sinks),
        None => rows::soften(r, scores, r.shape(scores).len() - 1),
    };
    let result = grouped(r, weights, values);
    let Some(mask) = mask.filter(|_| options.zero_masked_rows) else { return result };
    let mask = r.ranked(mask, 1);
    let best = r.reduce(Reduction::Max, mask, &[r.shape(mask).len() - 1], site.dtype);
    let (is_masked, zero) = (r.with_number(Binary::Equal, best, f64::NEG_INFINITY), r.scalar_like(result, 0.0));
    r.select(is_masked, zero, result)
}

/// `mask`, or else zero, for the keys within `bounds`, and minus infinity for the rest of `length`.
fn bounded_mask(r: &mut Recipe, bounds: Operand, mask: Option<Operand>, length: usize, dtype: DType) -> Operand {
    let axis = r.shape(bounds).len() - 1;
    let [first, end] = [0, 1].map(|side| r.part(bounds, axis, side, 1));
    let keys = r.table(DType::I32, &[length], &|key| key as f64);
    let (has_started, has_not_ended) = (r.binary(Binary::LessOrEqual, first, keys), r.binary(Binary::Less, keys, end));
    let is_visible = r.binary(Binary::And, has_started, has_not_ended);
    let [zero, hidden] = [0.0, f64::NEG_INFINITY].map(|number| r.table(dtype, &[], &|_| number));
    r.select(is_visible, mask.unwrap_or(zero), hidden)
}

fn softmax_with_sinks(r: &mut Recipe, scores: Operand, sinks: Operand) -> Operand {
    let shape = r.broadcast(scores, sinks);
    let axis = shape.len() - 1;
    let parts = [r.expand(scores, &shape), r.expand(sinks, &[&shape[..axis], &[1]].concat())];
    let extended = r.concat(&parts, axis);
    let weights = rows::soften(r, extended, axis);
    r.part(weights, axis, 0, shape[axis])
}

/// A product in which heads that share a key or a value become further rows, so that nothing is repeated.
fn grouped(r: &mut Recipe, a: Operand, b: Operand) -> Operand {
    let (left, right) = (r.shape(a), r.shape(b));
    let ([outer @ .., group, rows, depth], [shared @ .., 1, _, columns]) = (&*left, &*right) else {
        return matmul(r, a, b);
    };
    let a = r.reshape(a, &[outer, &[group * rows, *depth]].concat());
    let b = r.reshape(b, &[shared, &[*depth, *columns]].concat());
    let result = matmul(r, a, b);
    r.reshape(result, &[&broadcast(outer, shared)[..], &[*group, *rows, *columns]].concat())
}
