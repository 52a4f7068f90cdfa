//! Which float16 work is done in float32. A square, a product or a sum can pass 65504 on its way to a step that shrinks
//! it again, which the other providers get right.
//!
//! On a CPU, float16 is no faster, so all arithmetic is wide. An accelerator needs float16 for its speed, so there only
//! the way from a step that grows its values to the next product or norm is.

use weft_graph::{Binary, DType, Expr, Pooling, Prim, Reduction, Term, Unary};

/// How a float16 value is held.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd, Eq, Ord)]
pub enum Width {
    #[default]
    Narrow,
    /// In float32, though float16 is likely to hold it.
    Wide,
    /// In float32, and perhaps past float16's range.
    Grown,
}

/// One input of a node.
pub struct Input {
    pub dtype: DType,
    pub width: Width,
    pub is_constant: bool,
}

/// Whether `prim` is to compute in float32, and how its results are then held.
pub fn plan(prim: &Prim, inputs: &[Input], is_accelerated: bool) -> (bool, Width) {
    use Prim::*;
    let halves = || inputs.iter().filter(|input| input.dtype == DType::F16 && !input.is_constant);
    let widest = halves().map(|input| input.width).max().unwrap_or_default();
    let narrowest = halves().map(|input| input.width).min().unwrap_or_default();
    let is_product = matches!(prim, MatMul | BlockMatMul { .. } | Conv { .. } | ConvTranspose { .. });
    let is_move = prim.is_reshape()
        || matches!(prim, Transpose { .. } | Slice | Expand | Concat { .. } | Pad(_))
        || matches!(prim, Gather { .. } | GatherElements { .. } | GatherNd { .. })
        || matches!(prim, ScatterElements { .. } | ScatterNd { .. });
    let width = match prim {
        _ if !is_accelerated => {
            if is_move {
                widest
            } else {
                Width::Wide
            }
        }
        Norm { .. } | Softmax { .. } => return (widest > Width::Narrow, Width::Narrow),
        Map(expr) if grows(expr, inputs) => Width::Grown,
        MatMul if halves().count() == 2 => Width::Grown,
        Reduce { op: Reduction::Sum | Reduction::Product, .. } | Accumulate { .. } => Width::Grown,
        Pool { op: Pooling::Sum, .. } => Width::Grown,
        _ if is_product => {
            if widest == Width::Grown {
                Width::Wide
            } else {
                Width::Narrow
            }
        }
        Map(_) => widest,
        Attention(_) | Recurrent { .. } => Width::Narrow,
        // A cache is not widened for the sake of its newest rows.
        _ => narrowest,
    };
    (width > Width::Narrow, width)
}

/// Whether `expr` has a float16 power, or a product of two float16 values that are not constants.
fn grows(expr: &Expr, inputs: &[Input]) -> bool {
    let types = expr.types(&inputs.iter().map(|input| input.dtype).collect::<Vec<_>>()).unwrap_or_default();
    let varies = |term: usize| !matches!(expr.0[term], Term::Input(index) if inputs[index].is_constant);
    let is_growing = |term: &Term| match *term {
        Term::Binary(Binary::Mul, a, b) => varies(a) && varies(b),
        term => matches!(term, Term::Binary(Binary::Pow, ..) | Term::Unary(Unary::Exp, _)),
    };
    expr.0.iter().zip(types).any(|(term, dtype)| dtype == DType::F16 && is_growing(term))
}
