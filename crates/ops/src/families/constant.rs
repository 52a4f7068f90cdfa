//! Operators that compute nothing.

use crate::table::op;
use crate::{Node, Operator};
use weft_graph::{Builder, DType, Result, Tensor, Value, bail};

pub const OPERATORS: &[Operator] = &[op("Constant", 1, constant), op("Identity", 1, |node, _| node.input(0))];

fn constant(node: &Node, b: &mut Builder) -> Result<Value> {
    let tensor = if let Some(tensor) = node.tensor("value")? {
        tensor
    } else if let Some(tensor) = node.tensor("sparse_value")? {
        tensor
    } else if let Some(value) = node.maybe::<f32>("value_float")? {
        Tensor::from_slice(DType::F32, &[], &[value])?
    } else if let Some(values) = node.maybe::<&[f32]>("value_floats")? {
        Tensor::from_slice(DType::F32, &[values.len()], values)?
    } else if let Some(value) = node.maybe("value_int")? {
        return b.int(value);
    } else if let Some(values) = node.maybe("value_ints")? {
        return b.ints(values);
    } else if let Some(value) = node.maybe::<&str>("value_string")? {
        Tensor::from_strings(&[], vec![value.into()])?
    } else if let Some(values) = node.maybe::<&[String]>("value_strings")? {
        Tensor::from_strings(&[values.len()], values.to_vec())?
    } else {
        bail!("it has no value");
    };
    Ok(b.constant(tensor))
}
