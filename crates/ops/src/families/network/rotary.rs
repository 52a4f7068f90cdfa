//! Rotary position embeddings.

use super::heads::{merge_heads, split_heads};
use super::tools::{Size, cast_like, combine, flip, of_rank, only, pick, reshape, scaled, slice};
use crate::families::common::{gather, positions, widened, with_ranks};
use crate::table::{MICROSOFT, op};
use crate::{Node, Operator};
use weft_graph::{Binary, Builder, Dim, Result, Tensor, Value, bail, ensure};

pub const OPERATORS: &[Operator] = &[
    op("RotaryEmbedding", 23, standard),
    op("RotaryEmbedding", 1, microsoft).of(MICROSOFT),
    op("MRotaryEmbedding", 1, multimodal).of(MICROSOFT),
];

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

/// How a token's time, row and column share the pairs of a head.
#[derive(Clone, Copy)]
struct Sections {
    sizes: [usize; 3],
    /// Whether the three take turns, rather than a run each.
    alternate: bool,
    scale: f32,
}

impl Sections {
    /// `places` is `[3, batch, length]`.
    fn angles(self, b: &mut Builder, mut tables: [Value; 2], places: Value) -> Result<Angles> {
        let places = of_rank(b, places, 3, "position_ids")?;
        ensure!(!b.fact(places).dim(0).differs(Dim::fixed(3)), "position_ids must have three rows");
        let (total, pairs) = (self.sizes.map(|size| size as i64).iter().sum(), b.fact(tables[0]).dim(-1));
        ensure!(!pairs.differs(Dim::fixed(total)), "mrope_section adds up to {total}, but there are {pairs:?} angles");
        let (pair, sizes) = (positions(b, tables[0], -1)?, self.sizes.map(|size| size as f64));
        let mut owns = |stream: usize| {
            if !self.alternate {
                // The later stream wins.
                let start = b.scalar_like(pair, sizes[..stream].iter().sum())?;
                return b.binary(Binary::LessOrEqual, start, pair);
            }
            let turn = b.binary_scalar(Binary::Mod, pair, 3.0)?;
            let is_due = b.binary_scalar(Binary::Equal, turn, stream as f64)?;
            let is_within = b.binary_scalar(Binary::Less, pair, 3.0 * sizes[stream])?;
            b.binary(Binary::And, is_due, is_within)
        };
        let owners = [owns(1)?, owns(2)?];
        for table in &mut tables {
            let streams = gather(b, *table, places, 0)?;
            let mut chosen = pick(b, streams, 0, 0)?;
            for (stream, owns) in (1..).zip(owners) {
                let own = pick(b, streams, 0, stream)?;
                chosen = b.select(owns, own, chosen)?;
            }
            *table = scaled(b, chosen, self.scale)?;
        }
        Ok(Angles(tables))
    }
}

/// The attributes of all three operators.
#[derive(Clone, Copy)]
struct Embedding {
    /// Zero if it is not given.
    heads: usize,
    /// How many elements of a head are turned, or zero for all.
    turned: usize,
    interleaved: bool,
    sections: Option<Sections>,
}

impl Embedding {
    /// `inputs` are `x`, the cosines, the sines, and the positions if those two are tables.
    fn apply(self, b: &mut Builder, inputs: &[Value], ranks: &[usize]) -> Result<Value> {
        let (x, tables, is_merged) = (inputs[0], [inputs[1], inputs[2]], ranks[0] == 3);
        let heads = match self.heads {
            _ if !is_merged => of_rank(b, x, 4, "the input")?,
            0 => {
                ensure!(self.turned == 0, "rotary_embedding_dim needs num_heads");
                let pairs = b.dim(tables[0], -1)?;
                let depth = b.binary_scalar(Binary::Mul, pairs, 2.0)?;
                let split = reshape(b, x, &[Size::Of(x, 0), Size::Of(x, 1), Size::Is(-1), Size::List(depth)])?;
                b.transpose(split, &[0, 2, 1, 3])?
            }
            count => split_heads(b, x, count)?,
        };
        let angles = match (self.sections, ranks.get(3)) {
            (Some(sections), _) => sections.angles(b, tables, inputs[3])?,
            (_, None) => Angles(tables),
            (_, Some(2)) => Angles::at(b, tables, inputs[3])?,
            // A single number is the position of the first token.
            _ => {
                let (offsets, first) = (positions(b, heads, 2)?, b.reshape_to(inputs[3], &[1, 1])?);
                let places = combine(b, Binary::Add, offsets, first)?;
                Angles::at(b, tables, places)?
            }
        };
        let turned = if self.turned > 0 { self.turned.into() } else { b.fact(heads).dim(3) };
        let pairs = b.fact(tables[0]).dim(-1);
        ensure!(!turned.differs(pairs.times(Dim::fixed(2))), "{pairs:?} angles do not turn {turned:?} elements");
        let y = angles.rotate(b, heads, self.interleaved)?;
        if is_merged { merge_heads(b, y) } else { Ok(y) }
    }
}

fn embed(node: &Node, b: &mut Builder, inputs: &[Value], sections: Option<Sections>) -> Result<Value> {
    let embedding = Embedding {
        heads: node.get("num_heads", 0)?,
        turned: node.get("rotary_embedding_dim", 0)?,
        interleaved: node.get("interleaved", false)?,
        sections,
    };
    with_ranks(b, inputs, b.dtype(inputs[0]), move |b, inputs, ranks| embedding.apply(b, inputs, ranks))
}

fn standard(node: &Node, b: &mut Builder) -> Result<Value> {
    embed(node, b, &Vec::from_iter(node.inputs::<3>()?.into_iter().chain(node.optional(3))), None)
}

fn microsoft(node: &Node, b: &mut Builder) -> Result<Value> {
    only(node, &[("is_packed_batching", 0)])?;
    ensure!(node.get("scale", 1.0f32)? == 1.0, "only a scale of 1 is supported");
    let [x, places, cos, sin] = node.inputs()?;
    embed(node, b, &[x, cos, sin, places], None)
}

fn multimodal(node: &Node, b: &mut Builder) -> Result<Value> {
    only(node, &[("is_packed_batching", 0)])?;
    let Ok(sizes) = node.required::<Vec<usize>>("mrope_section")?.try_into() else {
        bail!("mrope_section must have three entries")
    };
    let layout = node.get("mrope_layout", 0usize)?;
    ensure!(layout <= 1, "mrope_layout is {layout}, but must be 0 or 1");
    let sections = Sections { sizes, alternate: layout == 1, scale: node.get("scale", 1.0)? };
    let [x, places, cos, sin] = node.inputs()?;
    embed(node, b, &[x, cos, sin, places], Some(sections))
}
