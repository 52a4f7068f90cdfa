//! The one shape inference. It runs at load on whatever is known, and again on real shapes when a run is planned.
//!
//! On real shapes it checks everything that a kernel relies on, except the values of indices.

mod elements;
mod layout;
mod network;

use crate::expr::same_type;
use crate::{Cell, DType, Dim, Fact, Graph, MAX_RANK, Pooling, Prim, Result, Tensor, bail, ensure, geometry};

type Shape = Option<Vec<Dim>>;

/// What is known of `prim`'s outputs. A small integer result whose elements are all known comes back as a constant.
pub fn infer(prim: &Prim, inputs: &[&Fact]) -> Result<Vec<Fact>> {
    let (fewest, most) = arity(prim);
    ensure!((fewest..=most).contains(&inputs.len()), "it cannot take {} inputs", inputs.len());
    match prim {
        Prim::Host(host) => return Ok(host.outputs.clone()),
        Prim::If { then, otherwise } => return branches(then, otherwise),
        Prim::Loop { body, carried } => return repeated(body, *carried),
        _ => {}
    }
    if let Some(input) = inputs.iter().find(|input| input.dtype.is_container()) {
        bail!("it takes tensors, not a {}", input.dtype);
    }
    let mut outputs = tensors(prim, inputs)?;
    let first = &mut outputs[0];
    let rank = first.rank().unwrap_or(0);
    ensure!(rank <= MAX_RANK, "a tensor has rank {rank}; the limit is {MAX_RANK}");
    if let Some(elements) = elements::follow(prim, inputs, first) {
        match (elements.iter().map(|dim| dim.value()).collect::<Option<Vec<i64>>>(), first.sizes()) {
            (Some(values), Some(sizes)) => first.constant = Some(Tensor::from_ints(first.dtype, &sizes, &values)?),
            _ => first.elements = Some(elements),
        }
    }
    Ok(outputs)
}

fn arity(prim: &Prim) -> (usize, usize) {
    use Prim::*;
    match prim {
        Shape | Flatten { .. } | Transpose { .. } | ArgReduce { .. } | DynamicQuantize => (1, 1),
        Pool { .. } | Norm { .. } | Softmax { .. } => (1, 1),
        Squeeze | Reduce { .. } => (1, 2),
        Reshape { .. } | Unsqueeze | Expand | Accumulate { .. } | TopK { .. } | MatMul => (2, 2),
        Gather { .. } | GatherElements { .. } | GatherNd { .. } => (2, 2),
        Conv { .. } | ConvTranspose { .. } | Resize(_) => (2, 3),
        Range | ScatterElements { .. } | ScatterNd { .. } => (3, 3),
        Pad(_) | BlockMatMul { .. } => (3, 4),
        Attention(options) => (options.input_count(), options.input_count()),
        Slice => (3, 5),
        GroupedMatMul(None) => (3, 3),
        GroupedMatMul(Some(_)) => (4, 5),
        LinearAttention { .. } => (5, 6),
        IntMatMul | IntConv { .. } => (4, 4),
        Recurrent { cell: Cell::Lstm { .. }, .. } => (7, 8),
        Recurrent { .. } => (6, 6),
        Concat { .. } | Map(_) | If { .. } => (1, usize::MAX),
        Loop { carried, .. } => (2 + carried, usize::MAX),
        Host(_) => (0, usize::MAX),
    }
}

fn tensors(prim: &Prim, inputs: &[&Fact]) -> Result<Vec<Fact>> {
    let x = inputs[0];
    let like_x = |shape: Shape| Fact::new(x.dtype, shape);
    let with_indices = |shape: Shape| vec![like_x(shape.clone()), Fact::new(DType::I64, shape)];
    let output = match prim {
        Prim::Shape => Fact::new(DType::I64, Some(vec![x.rank().map_or(Dim::UNKNOWN, Dim::from)])),
        Prim::Reshape { allow_zero } => like_x(layout::reshape(x, inputs[1], *allow_zero)?),
        Prim::Squeeze => like_x(layout::squeeze(x, inputs.get(1).copied())?),
        Prim::Unsqueeze => like_x(layout::unsqueeze(x, inputs[1])?),
        Prim::Flatten { axis } => like_x(layout::flatten(x, *axis)?),
        Prim::Transpose { permutation } => like_x(layout::transpose(x, permutation)?),
        Prim::Slice => like_x(layout::slice(x, &inputs[1..])?),
        Prim::Expand => like_x(layout::expand(x, inputs[1])?),
        Prim::Range => like_x(Some(vec![layout::range(inputs)?])),
        Prim::Concat { axis } => like_x(layout::concat(inputs, *axis)?),
        Prim::Pad(mode) => like_x(layout::pad(inputs, *mode)?),
        Prim::Gather { axis } => like_x(layout::gather(x, inputs[1], *axis)?),
        Prim::GatherElements { axis } => like_x(layout::gather_elements(x, inputs[1], *axis)?),
        Prim::GatherNd { batch_dims } => like_x(layout::gather_nd(x, inputs[1], *batch_dims)?),
        Prim::ScatterElements { axis, .. } => scatter(inputs, layout::gather_elements(x, inputs[1], *axis)?)?,
        Prim::ScatterNd { .. } => scatter(inputs, layout::gather_nd(x, inputs[1], 0)?)?,
        Prim::Map(expr) => {
            let types = expr.types(&inputs.iter().map(|input| input.dtype).collect::<Vec<_>>())?;
            let shape = inputs[1..].iter().try_fold(x.shape.clone(), |all, input| broadcast(&all, &input.shape))?;
            Fact::new(types[types.len() - 1], shape)
        }
        Prim::Reduce { keep_dims, .. } => Fact::new(numeric(x)?, reduce(x, inputs.get(1).copied(), *keep_dims)?),
        Prim::ArgReduce { axis, keep_dims, .. } => {
            numeric(x)?;
            ensure!(x.dim(*axis) != Dim::fixed(0), "axis {axis} is empty");
            Fact::new(DType::I64, without_axes(x, Some(&[*axis]), *keep_dims)?)
        }
        Prim::Accumulate { .. } => {
            if let Some(axis) = single(inputs[1], "axis")?.value() {
                check_axis(x, axis)?;
            }
            x.with_dtype(numeric(x)?)
        }
        Prim::TopK { axis, .. } => return Ok(with_indices(top(x, *axis, single(inputs[1], "k")?)?)),
        Prim::MatMul => Fact::new(same_type(numeric(x)?, inputs[1].dtype)?, network::matmul(x, inputs[1])?),
        Prim::IntMatMul => Fact::new(DType::I32, network::int_matmul(inputs)?),
        Prim::DynamicQuantize => {
            same_type(x.dtype, DType::F32)?;
            return Ok(vec![x.with_dtype(DType::U8), Fact::fixed(DType::F32, &[]), Fact::fixed(DType::U8, &[])]);
        }
        Prim::BlockMatMul { bits, block, .. } => like_x(network::block_matmul(inputs, *bits, *block)?),
        Prim::Conv { .. } | Prim::ConvTranspose { .. } => Fact::new(floats(inputs)?, network::conv(prim, inputs)?),
        Prim::GroupedMatMul(format) => like_x(network::grouped_matmul(inputs, *format)?),
        Prim::LinearAttention { history } => return network::linear_attention(inputs, *history),
        Prim::IntConv { .. } => Fact::new(DType::I32, network::int_conv(prim, inputs)?),
        Prim::Pool { op, kernel, window, ceil } => {
            let shape = network::pool(x, kernel, window, *ceil)?;
            if matches!(op, Pooling::MaxWithIndices { .. }) {
                return Ok(with_indices(shape));
            }
            like_x(shape)
        }
        Prim::Resize(resize) => Fact::new(numeric(x)?, network::resize(resize, inputs)?),
        Prim::Norm { axis, .. } | Prim::Softmax { axis, .. } => {
            check_axis(x, *axis)?;
            x.with_dtype(floats(inputs)?)
        }
        Prim::Attention(options) => {
            let dtype = floats(&inputs[..inputs.len() - usize::from(options.has_bounds)])?;
            Fact::new(dtype, network::attention(*options, inputs)?)
        }
        Prim::Recurrent { cell, activations, .. } => return network::recurrent(inputs, *cell, activations.len()),
        Prim::If { .. } | Prim::Loop { .. } | Prim::Host(_) => unreachable!("handled by the caller"),
    };
    Ok(vec![output])
}

/// The shape that two shapes broadcast to.
pub fn broadcast(a: &Shape, b: &Shape) -> Result<Shape> {
    let (Some(a), Some(b)) = (a, b) else { return Ok(None) };
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = long.clone();
    for (dim, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        *dim = match (dim.value(), other.value()) {
            (_, Some(1)) => *dim,
            (Some(1), _) => other,
            _ if dim.differs(other) => bail!("shapes {a:?} and {b:?} do not broadcast together"),
            (Some(_), _) => *dim,
            (_, Some(_)) => other,
            _ if *dim == other => other,
            _ => Dim::UNKNOWN,
        };
    }
    Ok(Some(shape))
}

/// Of two sizes that must be equal, the one that says more.
fn better(a: Dim, b: Dim) -> Dim {
    if a.is_unknown() || b.value().is_some() { b } else { a }
}

/// Checks `fact` against the shape that it must have.
fn expect_shape(what: &str, fact: &Fact, expected: &[Dim]) -> Result<()> {
    let Some(shape) = &fact.shape else { return Ok(()) };
    let fits = shape.len() == expected.len() && !shape.iter().zip(expected).any(|(a, &b)| a.differs(b));
    ensure!(fits, "the shape of {what} is {shape:?}, but should be {expected:?}");
    Ok(())
}

fn check_axis(x: &Fact, axis: i64) -> Result<()> {
    x.rank().map_or(Ok(0), |rank| geometry::axis(axis, rank)).map(drop)
}

fn numeric(x: &Fact) -> Result<DType> {
    ensure!(x.dtype.is_plain(), "it takes numbers, not {}", x.dtype);
    Ok(x.dtype)
}

/// The one float type of all the inputs.
fn floats(inputs: &[&Fact]) -> Result<DType> {
    ensure!(inputs[0].dtype.is_float(), "it takes floats, not {}", inputs[0].dtype);
    inputs.iter().try_fold(inputs[0].dtype, |dtype, input| same_type(dtype, input.dtype))
}

fn integer(fact: &Fact, what: &str) -> Result<()> {
    ensure!(fact.dtype.is_integer(), "{what} must be integer, not {}", fact.dtype);
    Ok(())
}

/// What is known of the entries of a list of axes or sizes.
fn list(fact: &Fact, what: &str) -> Result<Shape> {
    integer(fact, what)?;
    let length = fact.count().value().unwrap_or(0);
    ensure!(length <= 2 * MAX_RANK as i64, "{what} has {length} entries; the limit on rank is {MAX_RANK}");
    Ok(fact.dims())
}

/// The entries of a list, if all are known.
fn known_list(fact: &Fact, what: &str) -> Result<Option<Vec<i64>>> {
    Ok(list(fact, what)?.and_then(|dims| dims.iter().map(|dim| dim.value()).collect()))
}

fn one_element(fact: &Fact, what: &str) -> Result<()> {
    ensure!(!fact.count().differs(Dim::ONE), "{what} must have one element, not {:?}", fact.count());
    Ok(())
}

fn single(fact: &Fact, what: &str) -> Result<Dim> {
    one_element(fact, what)?;
    Ok(list(fact, what)?.map_or(Dim::UNKNOWN, |dims| dims[0]))
}

fn unknown_sizes(rank: Option<usize>) -> Shape {
    rank.map(|rank| vec![Dim::UNKNOWN; rank])
}

fn scatter(inputs: &[&Fact], updates: Shape) -> Result<Fact> {
    if let Some(updates) = updates {
        expect_shape("the updates", inputs[2], &updates)?;
    }
    Ok(inputs[0].with_dtype(same_type(inputs[0].dtype, inputs[2].dtype)?))
}

fn reduce(x: &Fact, axes: Option<&Fact>, keep_dims: bool) -> Result<Shape> {
    match axes.map(|axes| known_list(axes, "axes")).transpose()? {
        None if !keep_dims => Ok(Some(Vec::new())),
        None => without_axes(x, None, keep_dims),
        Some(Some(axes)) => without_axes(x, Some(&axes), keep_dims),
        Some(None) => Ok(unknown_sizes(x.rank().filter(|_| keep_dims))),
    }
}

fn without_axes(x: &Fact, axes: Option<&[i64]>, keep_dims: bool) -> Result<Shape> {
    let Some(shape) = &x.shape else { return Ok(None) };
    let reduced = geometry::axis_mask(axes, shape.len())?;
    let kept = |(&dim, reduced): (&Dim, bool)| if reduced { keep_dims.then_some(Dim::ONE) } else { Some(dim) };
    Ok(Some(shape.iter().zip(reduced).filter_map(kept).collect()))
}

fn top(x: &Fact, axis: i64, k: Dim) -> Result<Shape> {
    numeric(x)?;
    let Some(mut shape) = x.shape.clone() else { return Ok(None) };
    let axis = geometry::axis(axis, shape.len())?;
    let fits = k.value().is_none_or(|k| (0..=shape[axis].value().unwrap_or(i64::MAX)).contains(&k));
    ensure!(fits, "k is {k:?}, but the axis has {:?} elements", shape[axis]);
    shape[axis] = k;
    Ok(Some(shape))
}

fn branches(then: &Graph, otherwise: &Graph) -> Result<Vec<Fact>> {
    ensure!(then.outputs.len() == otherwise.outputs.len(), "the branches give different numbers of outputs");
    then.outputs.iter().zip(&otherwise.outputs).map(|(&a, &b)| then.fact(a).either(otherwise.fact(b))).collect()
}

fn repeated(body: &Graph, carried: usize) -> Result<Vec<Fact>> {
    ensure!(body.inputs.len() >= 2 + carried && body.outputs.len() > carried, "the body lacks a carried value");
    let mut outputs = Vec::new();
    for (index, &output) in body.outputs[1..].iter().enumerate() {
        let mut fact = body.fact(output).loosened();
        if index < carried {
            // With no turns, the result is the first value.
            fact = fact.either(&body.fact(body.inputs[2 + index]).loosened())?;
        } else if let Some(shape) = &mut fact.shape {
            shape.insert(0, Dim::UNKNOWN);
        }
        outputs.push(fact);
    }
    Ok(outputs)
}
