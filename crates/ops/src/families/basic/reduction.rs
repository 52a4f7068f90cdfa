//! Operators that combine or rank the elements along axes.

use crate::families::common::{host, in_floats, is_empty, list};
use crate::table::{multi, op};
use crate::{Node, Operator};
use weft_graph::{Binary, Builder, Fact, Prim, Reduction, Result, Tensor, Unary, Value, ensure, geometry};

pub const OPERATORS: &[Operator] = &[
    op("ArgMax", 1, |node, b| arg_reduce(node, b, true)),
    op("ArgMin", 1, |node, b| arg_reduce(node, b, false)),
    op("CumProd", 26, |node, b| accumulate(node, b, Binary::Mul)),
    op("CumSum", 11, |node, b| accumulate(node, b, Binary::Add)),
    op("LogCumSumExp", 29, log_cum_sum_exp),
    op("ReduceL1", 1, |node, b| reduce(node, b, sum_of_magnitudes)),
    op("ReduceL2", 1, |node, b| reduce(node, b, length)),
    op("ReduceLogSum", 1, |node, b| reduce(node, b, log_sum)),
    op("ReduceLogSumExp", 1, |node, b| reduce(node, b, log_sum_exp)),
    op("ReduceMax", 1, |node, b| reduce(node, b, |b, x, over| over.apply(b, Reduction::Max, x))),
    op("ReduceMean", 1, |node, b| reduce(node, b, |b, x, over| over.apply(b, Reduction::Mean, x))),
    op("ReduceMin", 1, |node, b| reduce(node, b, |b, x, over| over.apply(b, Reduction::Min, x))),
    op("ReduceProd", 1, |node, b| reduce(node, b, |b, x, over| over.apply(b, Reduction::Product, x))),
    op("ReduceSum", 1, |node, b| reduce(node, b, |b, x, over| over.apply(b, Reduction::Sum, x))),
    op("ReduceSumSquare", 1, |node, b| reduce(node, b, sum_of_squares)),
    multi("TopK", 1, top_k),
];

/// What a reduction runs over: some axes, or all of them.
#[derive(Clone, Copy)]
struct Over {
    axes: Option<Value>,
    keep_dims: bool,
}

impl Over {
    fn apply(self, b: &mut Builder, op: Reduction, x: Value) -> Result<Value> {
        let inputs: Vec<Value> = [x].into_iter().chain(self.axes).collect();
        b.add(Prim::Reduce { op, keep_dims: self.keep_dims }, &inputs)
    }
}

fn reduce(node: &Node, b: &mut Builder, formula: fn(&mut Builder, Value, Over) -> Result<Value>) -> Result<Value> {
    let (x, keep_dims) = (node.input(0)?, node.get("keepdims", true)?);
    let empty_means_all = !node.get("noop_with_empty_axes", false)?;
    let axes = list(node, b, "axes", 1)?.map_or_else(|| b.ints(&[]), Ok)?;
    let expand = move |b: &mut Builder, inputs: &[Value]| {
        let axes = Some(inputs[1]).filter(|&axes| !(empty_means_all && is_empty(b, axes)));
        Ok(vec![formula(b, inputs[0], Over { axes, keep_dims })?])
    };
    if empty_means_all && b.fact(axes).count().value().is_none() {
        return Ok(b.deferred(&[x, axes], vec![Fact::new(b.dtype(x), None)], expand)?[0]);
    }
    Ok(expand(b, &[x, axes])?[0])
}

fn sum_of_magnitudes(b: &mut Builder, x: Value, over: Over) -> Result<Value> {
    let magnitudes = b.unary(Unary::Abs, x)?;
    over.apply(b, Reduction::Sum, magnitudes)
}

fn sum_of_squares(b: &mut Builder, x: Value, over: Over) -> Result<Value> {
    let formula = |b: &mut Builder, x| {
        let squares = b.binary(Binary::Mul, x, x)?;
        over.apply(b, Reduction::Sum, squares)
    };
    if b.dtype(x).is_float() { in_floats(b, x, &formula) } else { formula(b, x) }
}

fn length(b: &mut Builder, x: Value, over: Over) -> Result<Value> {
    in_floats(b, x, &|b, x| {
        let sum = sum_of_squares(b, x, over)?;
        b.unary(Unary::Sqrt, sum)
    })
}

fn log_sum(b: &mut Builder, x: Value, over: Over) -> Result<Value> {
    in_floats(b, x, &|b, x| {
        let sum = over.apply(b, Reduction::Sum, x)?;
        b.unary(Unary::Log, sum)
    })
}

/// Shifts by the largest element, so that no exponential overflows, unless that element is not finite.
fn log_sum_exp(b: &mut Builder, x: Value, over: Over) -> Result<Value> {
    in_floats(b, x, &|b, x| {
        let peak = Over { keep_dims: true, ..over }.apply(b, Reduction::Max, x)?;
        let (magnitude, zero) = (b.unary(Unary::Abs, peak)?, b.scalar_like(x, 0.0)?);
        let is_finite = b.binary_scalar(Binary::Less, magnitude, f64::INFINITY)?;
        let shift = b.select(is_finite, peak, zero)?;
        let shifted = b.binary(Binary::Sub, x, shift)?;
        let exponentials = b.unary(Unary::Exp, shifted)?;
        let (log, shift) = (log_sum(b, exponentials, over)?, over.apply(b, Reduction::Max, shift)?);
        b.binary(Binary::Add, log, shift)
    })
}

fn arg_reduce(node: &Node, b: &mut Builder, largest: bool) -> Result<Value> {
    let (axis, keep_dims) = (node.get("axis", 0)?, node.get("keepdims", true)?);
    let last_index = node.get("select_last_index", false)?;
    b.add(Prim::ArgReduce { axis, largest, last_index, keep_dims }, &[node.input(0)?])
}

fn accumulate(node: &Node, b: &mut Builder, op: Binary) -> Result<Value> {
    let (exclusive, reverse) = (node.get("exclusive", false)?, node.get("reverse", false)?);
    b.add(Prim::Accumulate { op, exclusive, reverse }, &node.inputs::<2>()?)
}

/// No single shift keeps every prefix in range, so this one runs on the host.
fn log_cum_sum_exp(node: &Node, b: &mut Builder) -> Result<Value> {
    let (x, axis, dtype) = (node.input(0)?, node.get("axis", 0)?, b.dtype(node.input(0)?));
    ensure!(dtype.is_float(), "it takes floats, not {dtype}");
    host(b, &[x], b.fact(x).with_dtype(dtype), move |inputs| {
        let (shape, mut values) = (inputs[0].shape(), inputs[0].to_floats()?);
        let axis = geometry::axis(axis, shape.len())?;
        let step = geometry::strides(shape)[axis];
        for at in (0..values.len()).filter(|at| !(at / step).is_multiple_of(shape[axis])) {
            values[at] = log_add_exp(values[at - step], values[at]);
        }
        Tensor::from_floats(dtype, shape, &values)
    })
}

fn log_add_exp(a: f64, b: f64) -> f64 {
    // Equal infinities have no difference.
    let gap = if a == b { 0.0 } else { (a - b).abs() };
    a.max(b) + libm::log1p(libm::exp(-gap))
}

fn top_k(node: &Node, b: &mut Builder) -> Result<Vec<Value>> {
    // Sorted results are right either way.
    node.ignore(&["sorted"]);
    let k = if node.opset < 10 { b.int(node.required("k")?)? } else { node.input(1)? };
    b.add_many(Prim::TopK { axis: node.get("axis", -1)?, largest: node.get("largest", true)? }, &[node.input(0)?, k])
}
