//! Small expansions that many network operators share. They work on unknown sizes, and on unknown ranks where they can.

use crate::Node;
use crate::families::common::{positions, whole_number, with_ranks};
use crate::import::Importer;
use weft_graph::{Binary, Builder, DType, PadMode, Prim, Result, Value, ensure};

pub fn cast_like(b: &mut Builder, x: Value, like: Value) -> Result<Value> {
    b.cast(x, b.dtype(like))
}

/// `x op y` in `x`'s type, or just `x` when there is no `y`.
pub fn combine(b: &mut Builder, op: Binary, x: Value, y: impl Into<Option<Value>>) -> Result<Value> {
    let Some(y) = y.into() else { return Ok(x) };
    let y = cast_like(b, y, x)?;
    b.binary(op, x, y)
}

pub fn scaled(b: &mut Builder, x: Value, factor: f32) -> Result<Value> {
    if factor == 1.0 { Ok(x) } else { b.binary_scalar(Binary::Mul, x, factor.into()) }
}

pub fn clamp(b: &mut Builder, x: Value, [low, high]: [f64; 2]) -> Result<Value> {
    let raised = b.binary_scalar(Binary::Max, x, low)?;
    b.binary_scalar(Binary::Min, raised, high)
}

/// `x` where `condition` holds, and `otherwise` elsewhere.
pub fn keep_where(b: &mut Builder, condition: Value, x: Value, otherwise: f64) -> Result<Value> {
    let otherwise = b.scalar_like(x, otherwise)?;
    b.select(condition, x, otherwise)
}

/// One part of a computed shape.
#[derive(Clone, Copy)]
pub enum Size {
    Is(i64),
    /// The size of a value's axis.
    Of(Value, i64),
    /// A list of sizes.
    List(Value),
}

pub fn sizes(b: &mut Builder, parts: &[Size]) -> Result<Value> {
    let mut lists = Vec::new();
    for &part in parts {
        lists.push(match part {
            Size::Is(size) => b.ints(&[size])?,
            Size::Of(x, axis) => b.dim(x, axis)?,
            Size::List(list) => list,
        });
    }
    if let [list] = lists[..] { Ok(list) } else { b.concat(&lists, 0) }
}

pub fn reshape(b: &mut Builder, x: Value, parts: &[Size]) -> Result<Value> {
    let shape = sizes(b, parts)?;
    b.reshape(x, shape)
}

pub fn reshape_like(b: &mut Builder, x: Value, like: Value) -> Result<Value> {
    let shape = b.shape(like)?;
    b.reshape(x, shape)
}

pub fn expand(b: &mut Builder, x: Value, parts: &[Size]) -> Result<Value> {
    let shape = sizes(b, parts)?;
    b.add(Prim::Expand, &[x, shape])
}

pub fn zeros(b: &mut Builder, dtype: DType, parts: &[Size]) -> Result<Value> {
    let zero = b.scalar(dtype, 0.0)?;
    expand(b, zero, parts)
}

/// The sizes of `x` from axis `first` on.
pub fn trailing(b: &mut Builder, x: Value, first: i64) -> Result<Value> {
    let shape = b.shape(x)?;
    b.slice(shape, 0, first, i64::MAX)
}

/// The list of `x`'s axes from `first` on.
pub fn axes_from(b: &mut Builder, x: Value, first: i64) -> Result<Value> {
    let sizes = trailing(b, x, first)?;
    let offsets = positions(b, sizes, 0)?;
    b.binary_scalar(Binary::Add, offsets, first as f64)
}

/// Shapes a vector to broadcast along one axis of `x`.
pub fn on_axis(b: &mut Builder, vector: Value, x: Value, axis: i64) -> Result<Value> {
    if axis == -1 {
        return b.reshape_to(vector, &[-1]);
    }
    let later = trailing(b, x, axis.saturating_add(1))?;
    let zeros = b.binary_scalar(Binary::Mul, later, 0.0)?;
    let ones = b.binary_scalar(Binary::Add, zeros, 1.0)?;
    reshape(b, vector, &[Size::Is(-1), Size::List(ones)])
}

/// One position of an axis, without that axis.
pub fn pick(b: &mut Builder, x: Value, axis: i64, index: i64) -> Result<Value> {
    let part = b.slice(x, axis, index, index + 1)?;
    b.squeeze(part, &[axis])
}

/// Keeps a computed range of one axis.
pub fn slice(b: &mut Builder, x: Value, axis: i64, start: Size, end: Size) -> Result<Value> {
    let inputs = [x, sizes(b, &[start])?, sizes(b, &[end])?, b.ints(&[axis])?];
    b.add(Prim::Slice, &inputs)
}

pub fn flip(b: &mut Builder, x: Value, axis: i64) -> Result<Value> {
    let inputs = [x, b.ints(&[-1])?, b.ints(&[i64::MIN])?, b.ints(&[axis])?, b.ints(&[-1])?];
    b.add(Prim::Slice, &inputs)
}

/// Checks the rank of `x`: now if it is known, and otherwise on each run.
pub fn of_rank(b: &mut Builder, x: Value, rank: usize, what: &str) -> Result<Value> {
    let Some(given) = b.fact(x).rank() else { return b.transpose(x, &Vec::from_iter(0..rank)) };
    ensure!(given == rank, "{what} must have rank {rank}, not {given}");
    Ok(x)
}

/// Checks that an axis has the size that an attribute states, as far as it is known.
pub fn check_size(b: &Builder, x: Value, axis: i64, size: usize, attribute: &str) -> Result<()> {
    let given = b.fact(x).dim(axis);
    ensure!(!given.differs(size.into()), "{attribute} is {size}, but the input's size is {given:?}");
    Ok(())
}

/// Transposes by a permutation that depends on the rank: `arrange` reorders the list of axes.
pub fn permute(b: &mut Builder, x: Value, arrange: fn(&mut [usize])) -> Result<Value> {
    with_ranks(b, &[x], b.dtype(x), move |b, inputs, ranks| {
        let mut axes = Vec::from_iter(0..ranks[0]);
        arrange(&mut axes);
        b.transpose(inputs[0], &axes)
    })
}

/// Transposes the matrices in `x`; a vector stays as it is.
pub fn swap_last(b: &mut Builder, x: Value) -> Result<Value> {
    permute(b, x, |axes| {
        if let [.., rows, columns] = axes {
            std::mem::swap(rows, columns);
        }
    })
}

/// A required attribute that counts something and cannot be zero.
pub fn positive(node: &Node, name: &str) -> Result<usize> {
    let count = node.required(name)?;
    ensure!(count > 0, "attribute \"{name}\" must be positive");
    Ok(count)
}

/// Refuses any value of these integer attributes but the one beside each.
pub fn only(node: &Node, supported: &[(&str, i64)]) -> Result<()> {
    for &(name, value) in supported {
        let given = node.get(name, value)?;
        ensure!(given == value, "attribute \"{name}\" is {given}, and only {value} is supported");
    }
    Ok(())
}

/// Fills the end of one axis with `value`, until it has at least `size` elements.
pub fn pad_to(b: &mut Builder, x: Value, axis: i64, size: Size, value: f64) -> Result<Value> {
    let (wanted, held) = (sizes(b, &[size])?, b.dim(x, axis)?);
    let lacking = b.binary(Binary::Sub, wanted, held)?;
    let added = b.binary_scalar(Binary::Max, lacking, 0.0)?;
    let inputs = [x, sizes(b, &[Size::Is(0), Size::List(added)])?, b.scalar_like(x, value)?, b.ints(&[axis])?];
    b.add(Prim::Pad(PadMode::Constant), &inputs)
}

/// Takes a position and the carried values, and gives those values and what is to be stacked.
type Turn<'a, 'm> = &'a dyn Fn(&mut Importer<'m>, Value, &[Value]) -> Result<Vec<Value>>;

/// Runs `body` once for each position along one axis of `x`.
pub fn for_each_position<'m>(
    importer: &mut Importer<'m>,
    (x, axis): (Value, i64),
    carried: &[Value],
    body: Turn<'_, 'm>,
) -> Result<Vec<Value>> {
    let b = importer.builder();
    let count = b.dim(x, axis)?;
    let (turns, always) = (whole_number(b, count)?, b.scalar(DType::Bool, 1.0)?);
    importer.repeat(turns, always, carried, &|importer, inputs| {
        Ok([vec![inputs[1]], body(importer, inputs[0], &inputs[2..])?].concat())
    })
}
