//! What linear models, support vector machines and forests share: rows in, and labels and transformed scores out.

use super::features::strings;
use crate::Node;
use crate::families::common::{gather, int_list};
use std::f64::consts::{PI, SQRT_2};
use weft_graph::{Binary, Builder, DType, Prim, Reduction, Result, Tensor, Unary, Value, ensure};

/// `x` as a matrix with a row for each sample. A list is one sample.
pub fn samples(b: &mut Builder, x: Value, dtype: DType) -> Result<Value> {
    ensure!(b.dtype(x).is_plain(), "it takes numbers, not {}", b.dtype(x));
    let x = b.cast(x, dtype)?;
    if b.fact(x).rank() == Some(2) { Ok(x) } else { b.add(Prim::Flatten { axis: -1 }, &[x]) }
}

/// An attribute's numbers as a float32 matrix with this many rows.
pub fn matrix(node: &Node, b: &mut Builder, name: &str, rows: usize) -> Result<Value> {
    let numbers: &[f32] = node.required(name)?;
    let columns = numbers.len().checked_div(rows).filter(|&columns| columns > 0 && columns * rows == numbers.len());
    let Some(columns) = columns else { weft_graph::bail!("the {} \"{name}\" do not fill {rows} rows", numbers.len()) };
    Ok(b.constant(Tensor::from_slice(DType::F32, &[rows, columns], numbers)?))
}

/// The dot product of each sample with each row of `weights`.
pub fn dots(b: &mut Builder, x: Value, weights: Value) -> Result<Value> {
    let (given, needed) = (b.fact(x).dim(1), b.fact(weights).dim(1));
    ensure!(!given.differs(needed), "it takes {needed:?} features, not {given:?}");
    let weights = b.transpose(weights, &[1, 0])?;
    b.add(Prim::MatMul, &[x, weights])
}

/// The class labels, from whichever attribute has them.
pub fn labels(node: &Node, integers: &str) -> Result<Tensor> {
    match (node.get::<&[String]>("classlabels_strings", &[])?, node.get::<&[i64]>(integers, &[])?) {
        ([], []) => weft_graph::bail!("it has no class labels"),
        ([], numbers) => int_list(numbers),
        (names, _) => strings(names),
    }
}

/// The label of each row's highest score, or of the first of equal ones.
pub fn best_label(b: &mut Builder, labels: Tensor, scores: Value) -> Result<Value> {
    let best = b.add(Prim::ArgReduce { axis: 1, largest: true, last_index: false, keep_dims: false }, &[scores])?;
    let labels = b.constant(labels);
    gather(b, labels, best, 0)
}

/// The second label where a column of scores is above `threshold`, and otherwise the first.
pub fn either_label(b: &mut Builder, labels: Tensor, column: Value, threshold: f64) -> Result<Value> {
    let (scores, threshold) = (b.squeeze(column, &[1])?, b.scalar_like(column, threshold)?);
    let (is_above, labels) = (b.binary(Binary::Less, threshold, scores)?, b.constant(labels));
    let classes = b.cast(is_above, DType::I32)?;
    gather(b, labels, classes, 0)
}

/// `post_transform`, in the order of its codes.
#[derive(Clone, Copy, PartialEq)]
pub enum Transform {
    None,
    Softmax,
    Logistic,
    /// A softmax that leaves zeros out.
    SoftmaxZero,
    Probit,
}

impl Transform {
    pub const NAMED: [(&str, Transform); 5] = [
        ("NONE", Transform::None),
        ("SOFTMAX", Transform::Softmax),
        ("LOGISTIC", Transform::Logistic),
        ("SOFTMAX_ZERO", Transform::SoftmaxZero),
        ("PROBIT", Transform::Probit),
    ];

    pub fn of(node: &Node) -> Result<Transform> {
        node.choice("post_transform", &Transform::NAMED)
    }

    pub fn apply(self, b: &mut Builder, scores: Value) -> Result<Value> {
        let softmax = Prim::Softmax { axis: 1, log: false };
        match self {
            Transform::None => Ok(scores),
            Transform::Softmax => b.add(softmax, &[scores]),
            Transform::Logistic => b.unary(Unary::Sigmoid, scores),
            Transform::SoftmaxZero => {
                let (size, lowest) = (b.unary(Unary::Abs, scores)?, b.scalar_like(scores, f64::NEG_INFINITY)?);
                let is_zero = b.binary_scalar(Binary::LessOrEqual, size, 1e-7)?;
                let masked = b.select(is_zero, lowest, scores)?;
                b.add(softmax, &[masked])
            }
            Transform::Probit => probit(b, scores),
        }
    }

    /// For a regressor. ONNX Runtime leaves a single target as it is, but for the probit, and callers count on that.
    pub fn apply_to_targets(self, b: &mut Builder, scores: Value, targets: usize) -> Result<Value> {
        if targets == 1 && self != Transform::Probit { Ok(scores) } else { self.apply(b, scores) }
    }

    /// The scores of both classes from a column that has the second's, as a probability or else as a margin.
    pub fn apply_to_pair(self, b: &mut Builder, column: Value, is_probability: bool) -> Result<Value> {
        let is_margin = self == Transform::Logistic || !is_probability && self != Transform::Probit;
        let other = b.unary(if is_margin { Unary::Neg } else { Unary::Affine(-1.0, 1.0) }, column)?;
        let pair = b.concat(&[other, column], 1)?;
        if matches!(self, Transform::Softmax | Transform::SoftmaxZero) { Ok(pair) } else { self.apply(b, pair) }
    }
}

/// The normal distribution's quantile, by Winitzki's approximation of the inverse error function. It is good to two
/// parts in a thousand, and is what ONNX Runtime and the onnx library both compute.
fn probit(b: &mut Builder, p: Value) -> Result<Value> {
    const A: f64 = 0.147;
    let (centered, rest) = (b.unary(Unary::Affine(2.0, -1.0), p)?, b.unary(Unary::Affine(-4.0, 4.0), p)?);
    let spread = b.binary(Binary::Mul, p, rest)?;
    let log = b.unary(Unary::Log, spread)?;
    // The root `r` of `r² + 2 v r = c`.
    let (v, c) = (b.unary(Unary::Affine(0.5, (2.0 / (PI * A)) as f32), log)?, b.binary_scalar(Binary::Div, log, -A)?);
    let square = b.binary(Binary::Mul, v, v)?;
    let discriminant = b.binary(Binary::Add, square, c)?;
    let root = b.unary(Unary::Sqrt, discriminant)?;
    // Of its two forms, the one that does not cancel.
    let (far, sum) = (b.binary(Binary::Sub, root, v)?, b.binary(Binary::Add, root, v)?);
    let (near, is_far) = (b.binary(Binary::Div, c, sum)?, b.binary_scalar(Binary::Less, v, 0.0)?);
    let r = b.select(is_far, far, near)?;
    // Rounding can leave it just below zero.
    let r = b.unary(Unary::Abs, r)?;
    let (size, sign) = (b.unary(Unary::Sqrt, r)?, b.unary(Unary::Sign, centered)?);
    let inverse = b.binary(Binary::Mul, size, sign)?;
    b.binary_scalar(Binary::Mul, inverse, SQRT_2)
}

/// The sum of each row's squares, as a column.
pub fn square_norms(b: &mut Builder, x: Value) -> Result<Value> {
    let squares = b.binary(Binary::Mul, x, x)?;
    b.reduce(Reduction::Sum, squares, &[1], true)
}
