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
    /// `parts...`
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
    /// `x, weights, bias?`
    Conv { window: Window, groups: usize },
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
    /// `q [.., L, D], k [.., S, D], v [.., S, E], mask? [.., L, S]`: `softmax(scale * q kᵀ + mask) v`. Leading axes
    /// broadcast, which also expresses grouped heads. The mask has `q`'s type and broadcasts. A row whose scores are all
    /// minus infinity gives zeros if `zero_masked_rows`, and NaN otherwise.
    Attention { scale: f32, zero_masked_rows: bool },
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
