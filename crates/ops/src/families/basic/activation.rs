//! Activations. Those that devices know by name stay one step.

use super::arithmetic::unary;
use crate::families::common::{along, in_floats, with_ranks};
use crate::table::op;
use crate::{Node, Operator};
use weft_graph::{Binary, Builder, DType, Result, Tensor, Unary, Value};

pub const OPERATORS: &[Operator] = &[
    op("Celu", 12, celu),
    op("Elu", 1, |node, b| unary(node, b, Unary::Elu(node.get("alpha", 1.0)?))),
    op("Gelu", 20, gelu),
    op("HardSigmoid", 1, |node, b| unary(node, b, Unary::HardSigmoid(node.get("alpha", 0.2)?, node.get("beta", 0.5)?))),
    op("HardSwish", 14, |node, b| unary(node, b, Unary::HardSwish)),
    op("LeakyRelu", 1, |node, b| unary(node, b, Unary::LeakyRelu(node.get("alpha", 0.01)?))),
    op("Mish", 18, |node, b| in_floats(b, node.input(0)?, &mish)),
    op("PRelu", 1, prelu),
    op("Relu", 1, |node, b| unary(node, b, Unary::Relu)),
    op("Selu", 1, selu),
    op("Shrink", 9, shrink),
    op("Sigmoid", 1, |node, b| unary(node, b, Unary::Sigmoid)),
    op("Softplus", 1, |node, b| unary(node, b, Unary::Softplus)),
    op("Softsign", 1, |node, b| unary(node, b, Unary::Softsign)),
    op("Swish", 24, |node, b| swish(b, node.input(0)?, node.get("alpha", 1.0)?)),
    // These four were experimental operators in the first opsets, and old models still hold them.
    op("Affine", 1, |node, b| unary(node, b, Unary::Affine(node.get("alpha", 1.0)?, node.get("beta", 0.0)?))),
    op("ImageScaler", 1, image_scaler),
    op("ScaledTanh", 1, |node, b| unary(node, b, Unary::ScaledTanh(node.required("alpha")?, node.required("beta")?))),
    op("ThresholdedRelu", 1, |node, b| unary(node, b, Unary::ThresholdedRelu(node.get("alpha", 1.0)?))),
];

fn gelu(node: &Node, b: &mut Builder) -> Result<Value> {
    unary(node, b, node.choice("approximate", &[("none", Unary::Gelu), ("tanh", Unary::GeluTanh)])?)
}

fn celu(node: &Node, b: &mut Builder) -> Result<Value> {
    let alpha = node.get("alpha", 1.0f32)?.into();
    in_floats(b, node.input(0)?, &|b, x| {
        let scaled = b.binary_scalar(Binary::Div, x, alpha)?;
        let curved = b.unary(Unary::Elu(1.0), scaled)?;
        b.binary_scalar(Binary::Mul, curved, alpha)
    })
}

fn selu(node: &Node, b: &mut Builder) -> Result<Value> {
    let (alpha, gamma) = if node.opset < 6 { (1.6732, 1.0507) } else { (1.673_263_2, 1.050_701) };
    let curved = unary(node, b, Unary::Elu(node.get("alpha", alpha)?))?;
    b.binary_scalar(Binary::Mul, curved, node.get::<f32>("gamma", gamma)?.into())
}

fn mish(b: &mut Builder, x: Value) -> Result<Value> {
    let soft = b.unary(Unary::Softplus, x)?;
    let gate = b.unary(Unary::Tanh, soft)?;
    b.binary(Binary::Mul, x, gate)
}

/// `x * sigmoid(alpha * x)`.
pub fn swish(b: &mut Builder, x: Value, alpha: f32) -> Result<Value> {
    if alpha == 1.0 {
        return b.unary(Unary::Silu, x);
    }
    in_floats(b, x, &|b, x| {
        let scaled = b.binary_scalar(Binary::Mul, x, alpha.into())?;
        let gate = b.unary(Unary::Sigmoid, scaled)?;
        b.binary(Binary::Mul, x, gate)
    })
}

fn prelu(node: &Node, b: &mut Builder) -> Result<Value> {
    let [x, mut slope] = node.inputs()?;
    // Before opset 7, a list of slopes has one for each channel.
    if node.opset < 7 {
        slope = with_ranks(b, &[x, slope], b.dtype(slope), |b, inputs, ranks| match *ranks {
            [rank, 1] if rank > 2 => along(b, inputs[1], rank - 2),
            _ => Ok(inputs[1]),
        })?;
    }
    let is_negative = b.binary_scalar(Binary::Less, x, 0.0)?;
    let scaled = b.binary(Binary::Mul, x, slope)?;
    b.select(is_negative, scaled, x)
}

fn shrink(node: &Node, b: &mut Builder) -> Result<Value> {
    let (bias, threshold) = (f64::from(node.get("bias", 0.0f32)?), f64::from(node.get("lambd", 0.5f32)?));
    in_floats(b, node.input(0)?, &|b, x| {
        let (zero, high) = (b.scalar_like(x, 0.0)?, b.scalar_like(x, threshold)?);
        let (is_low, is_high) = (b.binary_scalar(Binary::Less, x, -threshold)?, b.binary(Binary::Less, high, x)?);
        let (raised, lowered) = (b.binary_scalar(Binary::Add, x, bias)?, b.binary_scalar(Binary::Sub, x, bias)?);
        let otherwise = b.select(is_high, lowered, zero)?;
        b.select(is_low, raised, otherwise)
    })
}

fn image_scaler(node: &Node, b: &mut Builder) -> Result<Value> {
    let (x, bias) = (node.input(0)?, node.get::<&[f32]>("bias", &[0.0])?);
    let scaled = b.binary_scalar(Binary::Mul, x, node.get("scale", 1.0f32)?.into())?;
    let bias = b.constant(Tensor::from_slice(DType::F32, &[bias.len(), 1, 1], bias)?);
    let bias = b.cast(bias, b.dtype(x))?;
    b.binary(Binary::Add, scaled, bias)
}
