//! Changes of type.

use crate::families::common::host;
use crate::table::op;
use crate::{Node, Operator};
use weft_graph::{Builder, DType, Expr, Prim, Result, Tensor, Term, Value, ensure};

pub const OPERATORS: &[Operator] = &[
    op("BitCast", 26, bit_cast),
    op("Cast", 1, |node, b| cast(node, b, node.required("to")?)),
    op("CastLike", 15, |node, b| cast(node, b, b.dtype(node.input(1)?))),
];

const MANTISSA: u64 = (1 << 52) - 1;

fn cast(node: &Node, b: &mut Builder, to: DType) -> Result<Value> {
    let mut x = node.input(0)?;
    let saturate = node.get("saturate", true)?;
    // What to add to a float64's bits before its mantissa is cleared. The primitive itself rounds up.
    let nudge = node.choice("round_mode", &[("up", None), ("down", Some(0)), ("nearest", Some(MANTISSA / 2 + 1))])?;
    if b.dtype(x) == to {
        return Ok(x);
    }
    if let (DType::F8E8M0, Some(nudge)) = (to, nudge) {
        x = to_power_of_two(b, x, nudge)?;
    }
    b.add(Prim::Map(Expr::single(Term::Cast { of: 0, to, saturate })), &[x])
}

fn to_power_of_two(b: &mut Builder, x: Value, nudge: u64) -> Result<Value> {
    let x = b.cast(x, DType::F64)?;
    host(b, &[x], b.fact(x).with_dtype(DType::F64), move |inputs| {
        let mut values = inputs[0].to_floats()?;
        for value in values.iter_mut().filter(|value| value.is_finite()) {
            *value = f64::from_bits((value.to_bits() + nudge) & !MANTISSA);
        }
        Tensor::from_floats(DType::F64, inputs[0].shape(), &values)
    })
}

fn bit_cast(node: &Node, b: &mut Builder) -> Result<Value> {
    let (x, to): (Value, DType) = (node.input(0)?, node.required("to")?);
    let from = b.dtype(x);
    ensure!(from.is_plain() && from.bits() == to.bits(), "cannot read the bits of {from} as {to}");
    host(b, &[x], b.fact(x).with_dtype(to), move |inputs| Tensor::unpack(to, inputs[0].shape(), &inputs[0].pack()?))
}
