//! Rotary position embeddings.

use super::heads::{merge_heads, split_heads};
use super::tools::{Size, cast_like, combine, flip, of_rank, only, positive, reshape, slice};
use crate::families::common::{gather, positions, widened, with_ranks};
use crate::table::{MICROSOFT, op};
use crate::{Node, Operator};
use weft_graph::{Binary, Builder, DType, Dim, Result, Tensor, Value, ensure};

pub const OPERATORS: &[Operator] =
    &[op("RotaryEmbedding", 23, standard), op("RotaryEmbedding", 1, microsoft).of(MICROSOFT)];

/// The cosines and sines of each token's angles, as `[batch, length, pairs]`.
#[derive(Clone, Copy)]
pub struct Angles([Value; 2]);

impl Angles {
    /// The rows of the two tables at `places [batch, length]`.
    pub fn at(b: &mut Builder, [cos, sin]: [Value; 2], places: Value) -> Result<Angles> {
        Ok(Angles([gather(b, cos, places, 0)?, gather(b, sin, places, 0)?]))
    }

    /// Turns the leading pairs of each head of `x [batch, heads, length, depth]`. A pair is two neighbours if
    /// `interleaved`, and otherwise an element of each half.
    pub fn rotate(self, b: &mut Builder, x: Value, interleaved: bool) -> Result<Value> {
        let pairs = b.dim(self.0[0], 2)?;
        let turned = Size::List(b.binary_scalar(Binary::Mul, pairs, 2.0)?);
        let is_whole = b.fact(x).dim(3).same(b.fact(self.0[0]).dim(2).times(Dim::fixed(2)));
        let front = if is_whole { x } else { slice(b, x, 3, Size::Is(0), turned)? };

        // With each pair on an axis of its own, the whole turn is one elementwise step over views.
        let (axis, split) = if interleaved { (4, [-1, 2]) } else { (3, [2, -1]) };
        let paired = b.reshape_to(front, &[0, 0, 0, split[0], split[1]])?;
        let paired = widened(b, paired)?;
        let partners = flip(b, paired, axis)?;
        let (cos, sin) = (b.unsqueeze(self.0[0], &[1, axis])?, b.unsqueeze(self.0[1], &[1, axis])?);
        let signs =
            b.constant(Tensor::from_floats(b.dtype(sin), if interleaved { &[2] } else { &[2, 1] }, &[-1., 1.])?);
        let sin = b.binary(Binary::Mul, sin, signs)?;
        let (kept, moved) = (combine(b, Binary::Mul, paired, cos)?, combine(b, Binary::Mul, partners, sin)?);
        let y = b.binary(Binary::Add, kept, moved)?;
        let y = cast_like(b, y, x)?;
        let y = b.reshape_to(y, &[0, 0, 0, -1])?;
        if is_whole {
            return Ok(y);
        }
        let rest = slice(b, x, 3, turned, Size::Is(i64::MAX))?;
        b.concat(&[y, rest], 3)
    }
}

/// Rotates `heads`, which is the node's input as `[batch, heads, length, depth]`, and undoes that split.
fn embed(node: &Node, b: &mut Builder, heads: Value, is_merged: bool, angles: Angles) -> Result<Value> {
    let asked: usize = node.get("rotary_embedding_dim", 0)?;
    let turned = if asked > 0 { asked.into() } else { b.fact(heads).dim(3) };
    let pairs = b.fact(angles.0[0]).dim(2);
    ensure!(!turned.differs(pairs.times(Dim::fixed(2))), "{pairs:?} angles do not turn {turned:?} elements");
    let y = angles.rotate(b, heads, node.get("interleaved", false)?)?;
    if is_merged { merge_heads(b, y) } else { Ok(y) }
}

fn standard(node: &Node, b: &mut Builder) -> Result<Value> {
    let [x, cos, sin] = node.inputs()?;
    let has_count = node.get("num_heads", 0usize)? > 0;
    let is_merged = b.fact(x).rank().map_or(has_count, |rank| rank == 3);
    let heads = if is_merged { split_heads(b, x, positive(node, "num_heads")?)? } else { of_rank(b, x, 4, "X")? };
    let angles = node.optional(3).map_or(Ok(Angles([cos, sin])), |places| Angles::at(b, [cos, sin], places))?;
    embed(node, b, heads, is_merged, angles)
}

fn microsoft(node: &Node, b: &mut Builder) -> Result<Value> {
    only(node, &[("is_packed_batching", 0)])?;
    ensure!(node.get("scale", 1.0f32)? == 1.0, "only a scale of 1 is supported");
    let ([x, ids, cos, sin], count) = (node.inputs()?, node.get("num_heads", 0)?);
    let is_merged = b.fact(x).rank() != Some(4);
    let heads = match count {
        _ if !is_merged => x,
        0 => {
            let (x, pairs) = (of_rank(b, x, 3, "the input")?, b.dim(cos, 1)?);
            let depth = b.binary_scalar(Binary::Mul, pairs, 2.0)?;
            let split = reshape(b, x, &[Size::Of(x, 0), Size::Of(x, 1), Size::Is(-1), Size::List(depth)])?;
            b.transpose(split, &[0, 2, 1, 3])?
        }
        _ => split_heads(b, x, count)?,
    };
    // A single number is the position of the first token.
    let offsets = positions(b, heads, 2)?;
    let places = with_ranks(b, &[ids, offsets], DType::I64, |b, inputs, ranks| {
        if ranks[0] == 2 {
            return b.cast(inputs[0], DType::I64);
        }
        let first = b.reshape_to(inputs[0], &[1, 1])?;
        combine(b, Binary::Add, inputs[1], first)
    })?;
    let places = of_rank(b, places, 2, "position_ids")?;
    let angles = Angles::at(b, [cos, sin], places)?;
    embed(node, b, heads, is_merged, angles)
}
