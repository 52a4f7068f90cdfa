//! The closed set of primitives that every operator expands into and every backend implements.
//!
//! Each variant lists its inputs; `?` marks optional ones, which only ever trail. Unless it says otherwise, a primitive
//! means what the ONNX operator of the same name means. A negative axis counts from the end, so that primitives can be
//! built before ranks are known.

use crate::{Binary, Expr, Fact, Graph, Resize, Result, Tensor, Unary, Window};
use std::fmt;
use std::ops::Range;
use std::rc::Rc;

#[derive(Clone, Debug, PartialEq)]
pub enum Prim {
    /// `x`: its sizes, as int64.
    Shape,
    /// `x, shape`
    Reshape { allow_zero: bool },
    /// `x, axes?`
    Squeeze,
    /// `x, axes`
    Unsqueeze,
    /// `x`
    Flatten { axis: i64 },
    /// `x`. No permutation reverses the axes.
    Transpose { permutation: Option<Vec<usize>> },
    /// `x, starts, ends, axes?, steps?`
    Slice,
    /// `x, shape`
    Expand,
    /// `start, limit, delta`
    Range,
    /// `parts...`. A part with no length along `axis` may differ in its other sizes.
    Concat { axis: i64 },
    /// `x, pads, value, axes?`. Negative pads crop.
    Pad(PadMode),
    /// `x, indices`. Gathers and scatters refuse an index that is out of range.
    Gather { axis: i64 },
    /// `x, indices`
    GatherElements { axis: i64 },
    /// `x, indices`
    GatherNd { batch_dims: usize },
    /// `x, indices, updates`
    ScatterElements { axis: i64, combine: Option<Binary> },
    /// `x, indices, updates`
    ScatterNd { combine: Option<Binary> },
    /// `inputs...`, broadcast together.
    Map(Expr),
    /// `x, axes?`. Absent axes mean all of them, and empty axes mean none.
    Reduce { op: Reduction, keep_dims: bool },
    /// `x`: ArgMax or ArgMin.
    ArgReduce { axis: i64, largest: bool, last_index: bool, keep_dims: bool },
    /// `x, axis`: a running `Add` or `Mul`, as in CumSum.
    Accumulate { op: Binary, exclusive: bool, reverse: bool },
    /// `x, k`: the sorted values and their indices.
    TopK { axis: i64, largest: bool },
    /// `a, b`
    MatMul,
    /// `a, b, a_zero, b_zero`: the int32 product of `a - a_zero` and `b - b_zero`. The operands are 8-bit, and each zero
    /// point has its operand's type and broadcasts to it, without varying along the summed axis.
    IntMatMul,
    /// `x` (float32): uint8 values, a scalar scale and a scalar zero point, as in DynamicQuantizeLinear.
    DynamicQuantize,
    /// `a [.., K], codes [N, blocks, block * bits / 8], scales [N, blocks], zeros? [N, blocks]`: `a` times the transpose
    /// of `(code - zero) * scale`. Codes are unsigned, packed into uint8 lowest bits first, and `bits` is 2, 4 or 8.
    /// Scales and zeros have `a`'s type. The default zero is `2^(bits - 1)`. The last block may reach past `K`.
    /// If `may_round`, a backend may round `a` to eight bits, with a scale for each few elements.
    BlockMatMul { bits: usize, block: usize, may_round: bool },
    /// `a [M, S or 1, K], weights [G, N, K], ids [M, S]`: gives `y [M, S, N]`, in which `y[m, s]` is `a[m, s]` times
    /// the transpose of `weights[ids[m, s]]`, as ggml's `mul_mat_id`. Ids are read and checked as a gather's indices.
    /// With a format, each of the `G` experts is laid out as for `BlockMatMul`:
    /// `a, codes [G, N, blocks, block * bits / 8], ids, scales [G, N, blocks], zeros? [G, N, blocks]`.
    GroupedMatMul(Option<BlockFormat>),
    /// `x, weights, bias?`. If `winograd`, which only a rewrite sets, the weights are constant and tolerate the rounding
    /// of Winograd's method, which a backend may then use where the window suits it. It must still keep an infinity or
    /// a NaN to the windows that hold it.
    Conv { window: Window, groups: usize, winograd: bool },
    /// `x, weights, x_zero, weight_zero`: as ConvInteger. `x_zero` has one element, and `weight_zero` has one or one
    /// for each output channel.
    IntConv { window: Window, groups: usize },
    /// `x, weights, bias?`. `output_padding` and `output_sizes` may be empty; otherwise each has an entry for each
    /// spatial axis.
    ConvTranspose { window: Window, groups: usize, output_padding: Vec<usize>, output_sizes: Vec<usize> },
    /// `x`
    Pool { op: Pooling, kernel: Vec<usize>, window: Window, ceil: bool },
    /// `x, scales or sizes, roi?`
    Resize(Rc<Resize>),
    /// `x`: over the axes from `axis` on, subtracts the mean if `center`, then divides by the root of the mean square
    /// plus `epsilon`. Scale and bias are a `Map` that follows.
    Norm { axis: i64, epsilon: f32, center: bool },
    /// `x`, along one axis.
    Softmax { axis: i64, log: bool },
    /// `q [.., L, D], k [.., S, D], v [.., S, E]`, then those of `mask, sinks, bounds` that it has:
    /// `softmax(softcap(scale * q kᵀ) + mask) v`. Leading axes broadcast, which also expresses grouped heads.
    Attention(Attention),
    /// `q [B, T, Hq, D], k [B, T, Hk, D], v [B, T, H, E], state [B, H, D, E], decay [B, T, H, D or 1], beta? [B, T, H]`.
    /// For each token in turn, a head's state `S` becomes `decay * S`, and then `S + kᵀ u`. The update `u` is `v`, or
    /// with `beta` it is `beta * (v - k S)`. Gives `y = q S` as `[B, T, max(Hq, H), E]`, the last state, and if
    /// `history` each token's, as `[B, T, H, D, E]`. The decay is a factor, not its logarithm, and nothing is scaled.
    /// Of two counts of heads the smaller divides the larger, whose neighbours share one; `Hk` is at most `H`.
    LinearAttention { history: bool },
    /// One direction of a recurrent layer, with gates in ONNX's order:
    /// `x [T, B, I], w [G * H, I], r [G * H, H], bias [2 * G * H], lengths [B], h [B, H]`, and for an LSTM
    /// `c [B, H], peepholes? [3 * H]`. Gives `y [T, B, H]`, the last `h`, and for an LSTM the last `c`.
    Recurrent { cell: Cell, activations: Vec<Unary>, clip: Option<f32>, reverse: bool },
    /// `condition, captures...`. Each branch takes all the captures as its inputs.
    If { then: Rc<Graph>, otherwise: Rc<Graph> },
    /// `turns, condition, carried..., captures...`. The body takes `turn, condition, carried..., captures...` and gives
    /// `condition, carried..., scanned...`. The loop gives `carried..., scanned...`, the latter stacked on a new axis 0.
    Loop { body: Rc<Graph>, carried: usize },
    /// A rare operator, or one whose output shape depends on its data. It runs on the host, between segments.
    Host(Rc<Host>),
}

/// The settings of [`Prim::BlockMatMul`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BlockFormat {
    pub bits: usize,
    pub block: usize,
    pub may_round: bool,
}

/// The options of [`Prim::Attention`]. Each optional input broadcasts to the shape that is given for it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Attention {
    pub scale: f32,
    /// Unless this is zero, each scaled score `s` becomes `softcap * tanh(s / softcap)`.
    pub softcap: f32,
    /// Whether a query with no score above minus infinity, not even its sink's, gives zeros and not NaN.
    pub zero_masked_rows: bool,
    /// `mask [.., L, S]`, of `q`'s type, is added to the scores.
    pub has_mask: bool,
    /// `sinks [.., L, 1]`, of `q`'s type, is one more score for each query. It is neither scaled nor capped, and joins
    /// only the softmax's denominator.
    pub has_sinks: bool,
    /// `bounds [.., L, 2]`, int32, has each query's `first` and `end`, and does not broadcast along its last axis. The
    /// query sees only the keys `first..end`, which may be empty, reversed, or reach outside `0..S`. The other keys
    /// count as masked, and a backend need not read them or their values.
    pub has_bounds: bool,
}

impl Attention {
    /// The mask, the sinks and the bounds, from a list with an entry for each input.
    pub fn optional<T>(self, inputs: &[T]) -> [Option<&T>; 3] {
        let mut rest = inputs[3..].iter();
        [self.has_mask, self.has_sinks, self.has_bounds].map(|is_given| if is_given { rest.next() } else { None })
    }

    pub fn input_count(self) -> usize {
        3 + usize::from(self.has_mask) + usize::from(self.has_sinks) + usize::from(self.has_bounds)
    }

    /// The keys, of `count`, that a query with these bounds sees.
    pub fn visible(bounds: [i32; 2], count: usize) -> Range<usize> {
        let [first, end] = bounds.map(|bound| (bound.max(0) as usize).min(count));
        first.min(end)..end
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PadMode {
    Constant,
    Reflect,
    Edge,
    Wrap,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reduction {
    Sum,
    Mean,
    Product,
    Min,
    Max,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pooling {
    Max,
    /// Gives the maxima and their flat indices, as MaxPool's two outputs.
    MaxWithIndices {
        column_major: bool,
    },
    Average {
        count_padding: bool,
    },
    Sum,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cell {
    Rnn,
    Gru { linear_before_reset: bool },
    Lstm { input_forget: bool },
}

impl Cell {
    pub fn gates(self) -> usize {
        match self {
            Cell::Rnn => 1,
            Cell::Gru { .. } => 3,
            Cell::Lstm { .. } => 4,
        }
    }
}

/// Takes its inputs by value, so that it can grow a sequence in place.
pub type HostFunction = dyn Fn(Vec<Tensor>) -> Result<Vec<Tensor>>;

pub struct Host {
    /// What is known of each output at load.
    pub outputs: Vec<Fact>,
    /// Whether equal inputs give equal outputs, so that the node may be folded or shared.
    pub pure: bool,
    pub run: Box<HostFunction>,
}

impl PartialEq for Host {
    fn eq(&self, other: &Host) -> bool {
        std::ptr::eq(self, other)
    }
}

impl fmt::Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("..")
    }
}

impl Prim {
    /// Which of `count` inputs are parameters: small tensors whose elements a plan needs, as they decide shapes.
    pub fn parameters(&self, count: usize) -> Range<usize> {
        match self {
            Prim::Range => 0..count,
            Prim::Reshape { .. }
            | Prim::Squeeze
            | Prim::Unsqueeze
            | Prim::Slice
            | Prim::Expand
            | Prim::Pad(_)
            | Prim::Reduce { .. }
            | Prim::Accumulate { .. }
            | Prim::TopK { .. }
            | Prim::Resize(_) => 1..count,
            _ => 0..0,
        }
    }

    /// Whether the output is the first input's elements, in order, under another shape.
    pub fn is_reshape(&self) -> bool {
        matches!(self, Prim::Reshape { .. } | Prim::Squeeze | Prim::Unsqueeze | Prim::Flatten { .. })
    }

    /// Whether the reference evaluation may stand in for this node when its inputs are constant.
    pub fn is_foldable(&self) -> bool {
        match self {
            Prim::If { .. } | Prim::Loop { .. } => false,
            Prim::Host(host) => host.pure,
            _ => true,
        }
    }
}
