//! What every attention operator comes down to, once its inputs are `[batch, heads, length, depth]`.

use super::softmax::softmax;
use super::tools::{Size, cast_like, combine, expand, keep_where, of_rank, reshape, scaled};
use crate::families::common::{positions, widened, zero_like};
use weft_graph::{Binary, Builder, DType, Dim, Prim, Reduction, Result, Tensor, Unary, Value};

/// `[batch, length, heads * depth]` to `[batch, heads, length, depth]`.
pub fn split_heads(b: &mut Builder, x: Value, heads: usize) -> Result<Value> {
    let x = of_rank(b, x, 3, "an input with its heads side by side")?;
    let width = b.dim(x, 2)?;
    let depth = b.binary_scalar(Binary::Div, width, heads as f64)?;
    let split = reshape(b, x, &[Size::Of(x, 0), Size::Of(x, 1), Size::Is(heads as i64), Size::List(depth)])?;
    b.transpose(split, &[0, 2, 1, 3])
}

pub fn merge_heads(b: &mut Builder, x: Value) -> Result<Value> {
    let tokens = b.transpose(x, &[0, 2, 1, 3])?;
    b.reshape_to(tokens, &[0, 0, -1])
}

/// Appends to a cache, if there is one.
pub fn after(b: &mut Builder, past: Option<Value>, new: Value) -> Result<Value> {
    past.map_or(Ok(new), |past| b.concat(&[past, new], 2))
}

/// The absolute positions of the queries, as `[length, 1]` or wider: `first` is that of the first one.
pub fn query_places(b: &mut Builder, q: Value, first: Option<Value>) -> Result<Value> {
    let offsets = positions(b, q, 2)?;
    let column = b.unsqueeze(offsets, &[1])?;
    combine(b, Binary::Add, column, first)
}

/// A number for each batch entry, as `[batch, 1, 1, 1]` int64.
pub fn per_entry(b: &mut Builder, numbers: Value) -> Result<Value> {
    let numbers = b.cast(numbers, DType::I64)?;
    b.reshape_to(numbers, &[-1, 1, 1, 1])
}

/// Further than any key is from its query, yet safe to add to a position in int32.
const UNBOUNDED: i64 = 1 << 30;

/// The keys that each query sees, as pairs of the first and the end: those at most `left` before its place and at most
/// `right` after it, and before `ends`. There are none if it sees them all.
pub fn key_bounds(
    b: &mut Builder,
    places: Value,
    [left, right]: [Option<i64>; 2],
    ends: Option<Value>,
) -> Result<Option<Value>> {
    let reach = |side: Option<i64>| side.map_or(UNBOUNDED, |side| side.min(UNBOUNDED));
    let mut bounds = b.constant(Tensor::from_ints(DType::I32, &[2], &[-reach(left), reach(right) + 1])?);
    if left.or(right).is_some() {
        bounds = combine(b, Binary::Add, bounds, places)?;
    } else if ends.is_none() {
        return Ok(None);
    }
    combine(b, Binary::Min, bounds, ends).map(Some)
}

/// `scores` for the keys of `k` that are within `bounds`, and minus infinity for the rest.
fn within(b: &mut Builder, scores: Value, k: Value, bounds: Value) -> Result<Value> {
    let (keys, first, end) = (positions(b, k, 2)?, b.slice(bounds, -1, 0, 1)?, b.slice(bounds, -1, 1, 2)?);
    let (has_started, keys) = (combine(b, Binary::LessOrEqual, first, keys)?, cast_like(b, keys, end)?);
    let has_not_ended = b.binary(Binary::Less, keys, end)?;
    let is_visible = b.binary(Binary::And, has_started, has_not_ended)?;
    keep_where(b, is_visible, scores, f64::NEG_INFINITY)
}

/// How far the scores have come on their way to being weights.
#[derive(Clone, Copy)]
pub enum Stage {
    Scaled,
    Capped,
    Masked,
    Normalized,
}

/// Attention in which each head of `k` and `v` serves a run of the heads of `q`.
#[derive(Clone, Copy)]
pub struct Attention {
    pub q: Value,
    pub k: Value,
    pub v: Value,
    /// By default, one over the root of the depth.
    pub scale: Option<f32>,
    /// What is added to the scores. It broadcasts to `[batch, heads, queries, keys]`.
    pub mask: Option<Value>,
    /// From [`key_bounds`].
    pub bounds: Option<Value>,
    /// Scores are squeezed into this range by `tanh`, unless it is zero.
    pub softcap: f32,
    /// For each head, the score of an extra key that has no value.
    pub sinks: Option<Value>,
    /// The type of the softmax, if it matters.
    pub precision: Option<DType>,
    /// The scores to give as a second result.
    pub exposed: Option<Stage>,
}

/// `x` over the root of the size of its last axis.
pub fn over_root_depth(b: &mut Builder, x: Value) -> Result<Value> {
    let depth = b.dim(x, -1)?;
    let depth = cast_like(b, depth, x)?;
    let root = b.unary(Unary::Sqrt, depth)?;
    b.binary(Binary::Div, x, root)
}

impl Attention {
    pub fn new([q, k, v]: [Value; 3], scale: Option<f32>, mask: Option<Value>) -> Attention {
        Attention { q, k, v, scale, mask, bounds: None, softcap: 0.0, sinks: None, precision: None, exposed: None }
    }

    /// Gives `[batch, heads, queries, depth]`, and the exposed scores.
    pub fn build(self, b: &mut Builder) -> Result<(Value, Option<Value>)> {
        let is_wide_enough = self.precision.is_none_or(|dtype| dtype == DType::F32 || dtype == b.dtype(self.q));
        if self.exposed.is_none() && is_wide_enough {
            return Ok((self.fused(b)?, None));
        }
        let scaled = self.scores(b)?;
        let capped = match self.softcap {
            0.0 => scaled,
            cap => b.unary(Unary::ScaledTanh(cap, 1.0 / cap), scaled)?,
        };
        let masked = combine(b, Binary::Add, capped, self.mask)?;
        let masked = self.bounds.map_or(Ok(masked), |bounds| within(b, masked, self.k, bounds))?;
        let weights = self.normalize(b, masked)?;
        let exposed = self.exposed.map(|stage| cast_like(b, [scaled, capped, masked, weights][stage as usize], self.q));
        Ok((self.mix(b, weights)?, exposed.transpose()?))
    }

    /// The queries, and the scale that is still to be applied.
    fn queries(self, b: &mut Builder) -> Result<(Value, f32)> {
        Ok(match (self.scale, b.fact(self.q).dim(3).size()) {
            (Some(scale), _) => (self.q, scale),
            (None, Some(depth)) => (self.q, 1.0 / (depth as f32).sqrt()),
            (None, None) => (over_root_depth(b, self.q)?, 1.0),
        })
    }

    /// Splits axis 1 of `x` into `groups` and their members.
    fn grouped(b: &mut Builder, x: Value, groups: Value) -> Result<Value> {
        let heads = b.dim(x, 1)?;
        let members = b.binary(Binary::Div, heads, groups)?;
        reshape(b, x, &[Size::Of(x, 0), Size::List(groups), Size::List(members), Size::Of(x, 2), Size::Of(x, 3)])
    }

    fn fused(self, b: &mut Builder) -> Result<Value> {
        let (q, scale) = self.queries(b)?;
        let [has_mask, has_sinks, has_bounds] = [self.mask, self.sinks, self.bounds].map(|input| input.is_some());
        let prim = Prim::Attention(weft_graph::Attention {
            scale,
            softcap: self.softcap,
            zero_masked_rows: true,
            has_mask,
            has_sinks,
            has_bounds,
        });
        let sinks = self.sinks.map(|sinks| b.reshape_to(sinks, &[-1, 1, 1])).transpose()?;
        let mut inputs = vec![q, self.k];
        for input in [Some(self.v), self.mask, sinks].into_iter().flatten() {
            inputs.push(cast_like(b, input, q)?);
        }
        inputs.extend(self.bounds);
        if b.fact(q).dim(1).same(b.fact(self.k).dim(1)) {
            return b.add(prim, &inputs);
        }
        let groups = b.dim(self.k, 1)?;
        inputs[0] = Attention::grouped(b, q, groups)?;
        for shared in &mut inputs[1..3] {
            *shared = b.unsqueeze(*shared, &[2])?;
        }
        for input in &mut inputs[3..] {
            // Fewer than three axes broadcast over the heads as they are.
            if b.fact(*input).rank().is_some_and(|rank| rank < 3) {
                continue;
            }
            let whole = expand(b, *input, &[Size::Is(1); 4])?;
            let heads = b.dim(whole, 1)?;
            let groups = if b.fact(whole).dim(1) == Dim::ONE { heads } else { b.binary(Binary::Min, heads, groups)? };
            *input = Attention::grouped(b, whole, groups)?;
        }
        let y = b.add(prim, &inputs)?;
        self.per_query(b, y, Size::Of(self.v, 3))
    }

    fn per_query(self, b: &mut Builder, x: Value, last: Size) -> Result<Value> {
        reshape(b, x, &[Size::Of(self.q, 0), Size::Of(self.q, 1), Size::Of(self.q, 2), last])
    }

    /// Multiplies each head of `left` by its group's matrix, in a wide type.
    fn product(self, b: &mut Builder, left: Value, shared: Value) -> Result<Value> {
        let (left, groups) = (widened(b, left)?, b.dim(self.k, 1)?);
        let (shared, left) = (cast_like(b, shared, left)?, Attention::grouped(b, left, groups)?);
        let right = b.unsqueeze(shared, &[2])?;
        let product = b.add(Prim::MatMul, &[left, right])?;
        self.per_query(b, product, Size::Of(shared, 3))
    }

    /// The scaled scores, as `[batch, heads, queries, keys]`.
    pub fn scores(self, b: &mut Builder) -> Result<Value> {
        let ((q, scale), keys) = (self.queries(b)?, b.transpose(self.k, &[0, 1, 3, 2])?);
        let scores = self.product(b, q, keys)?;
        scaled(b, scores, scale)
    }

    /// A row with no visible key gives zeros.
    fn normalize(self, b: &mut Builder, scores: Value) -> Result<Value> {
        let scores = b.cast(scores, self.precision.unwrap_or(b.dtype(scores)))?;
        if let Some(sinks) = self.sinks {
            let sinks = cast_like(b, sinks, scores)?;
            let sinks = b.reshape_to(sinks, &[-1, 1, 1])?;
            let sinks =
                expand(b, sinks, &[Size::Of(scores, 0), Size::Of(scores, 1), Size::Of(scores, 2), Size::Is(1)])?;
            let extended = b.concat(&[scores, sinks], 3)?;
            let weights = softmax(b, extended, 3)?;
            return b.slice(weights, 3, 0, -1);
        }
        let (weights, peaks) = (softmax(b, scores, 3)?, b.reduce(Reduction::Max, scores, &[3], true)?);
        let (is_hidden, zero) = (b.binary_scalar(Binary::Equal, peaks, f64::NEG_INFINITY)?, zero_like(b, weights)?);
        b.select(is_hidden, zero, weights)
    }

    /// The values under these weights.
    pub fn mix(self, b: &mut Builder, weights: Value) -> Result<Value> {
        let y = self.product(b, weights, self.v)?;
        cast_like(b, y, self.q)
    }
}
