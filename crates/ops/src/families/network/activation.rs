//! Activations that another operator names in an attribute, and the gated units.

use super::tools::combine;
use crate::families::basic::activation::swish;
use crate::families::common::in_floats;
use crate::table::op;
use crate::{Node, Operator};
use weft_graph::{Binary, Builder, Result, Unary, Value, bail};

pub const OPERATORS: &[Operator] = &[
    op("SwiGLU", 28, |node, b| gated(node, b, &|b, gate| swish(b, gate, node.get("alpha", 1.0)?))),
    op("GeGLU", 29, |node, b| {
        gated(node, b, &|b, gate| {
            b.unary(node.choice("approximate", &[("none", Unary::Gelu), ("tanh", Unary::GeluTanh)])?, gate)
        })
    }),
];

fn gated(node: &Node, b: &mut Builder, activate: &dyn Fn(&mut Builder, Value) -> Result<Value>) -> Result<Value> {
    let [gate, x] = node.inputs()?;
    in_floats(b, gate, &|b, gate| {
        let opened = activate(b, gate)?;
        combine(b, Binary::Mul, opened, x)
    })
}

/// The activation of this name, in any case. It takes its alpha and its beta from the front of the lists, if it has them.
pub fn named(name: &str, alphas: &mut &[f32], betas: &mut &[f32]) -> Result<Unary> {
    let mut alpha = |default| alphas.split_off_first().copied().unwrap_or(default);
    let mut beta = |default| betas.split_off_first().copied().unwrap_or(default);
    Ok(match name.to_ascii_lowercase().as_str() {
        "relu" => Unary::Relu,
        "tanh" => Unary::Tanh,
        "sigmoid" => Unary::Sigmoid,
        "softsign" => Unary::Softsign,
        "softplus" => Unary::Softplus,
        "hardswish" => Unary::HardSwish,
        "leakyrelu" => Unary::LeakyRelu(alpha(0.01)),
        "thresholdedrelu" => Unary::ThresholdedRelu(alpha(1.0)),
        "elu" => Unary::Elu(alpha(1.0)),
        "affine" => Unary::Affine(alpha(1.0), beta(0.0)),
        "scaledtanh" => Unary::ScaledTanh(alpha(1.0), beta(1.0)),
        "hardsigmoid" => Unary::HardSigmoid(alpha(0.2), beta(0.5)),
        _ => bail!("activation \"{name}\" is not supported"),
    })
}
