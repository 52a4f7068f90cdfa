//! Recurrent layers, as `lstm` and `gru`. Their default orders of gates are ONNX's.

use super::Site;
use crate::recipe::{Arg, Bounds, Breach, Operand, Recipe, Source};
use weft_graph::{Cell, Prim, Result, Unary, bail, ensure};

fn activation(function: &Unary) -> Option<&'static str> {
    match function {
        Unary::Relu => Some("relu"),
        Unary::Sigmoid => Some("sigmoid"),
        Unary::Tanh => Some("tanh"),
        _ => None,
    }
}

pub fn lacks(prim: &Prim) -> Option<&'static str> {
    let Prim::Recurrent { cell, activations, clip, .. } = prim else { return None };
    Some(match cell {
        Cell::Rnn => "WebNN has lstm and gru, but no plain RNN",
        Cell::Lstm { input_forget: true } => "WebNN's lstm has no input_forget",
        _ if clip.is_some() => "WebNN's lstm and gru have no clip",
        _ if activations.iter().any(|function| activation(function).is_none()) => {
            "WebNN's lstm and gru take only the activations relu, sigmoid and tanh"
        }
        _ => return None,
    })
}

pub fn layer(r: &mut Recipe, site: &Site, prim: &Prim) -> Result<Vec<Operand>> {
    let (Prim::Recurrent { cell, activations, reverse, .. }, None) = (prim, lacks(prim)) else {
        bail!("{}", lacks(prim).unwrap_or_default())
    };
    let (inputs, [steps, batch, hidden]) = (&site.inputs, [0, 1, 2].map(|axis| site.shape[axis]));
    let has_peepholes = inputs.get(7).is_some_and(|&weights| r.bounds(weights) != Bounds(0.0, 0.0));
    ensure!(!has_peepholes, "the peepholes of WebNN's lstm give other results than ONNX's");
    let whole = Bounds(steps as f64, steps as f64);
    r.assume(inputs[4], whole, Breach::Unsupported("WebNN's lstm and gru have no sequence_lens"));
    let gates = cell.gates() * hidden;
    let biases = [0, gates].map(|start| r.part(inputs[3], 0, start, gates));
    // Each has an axis for the direction.
    let mut directed = |x: Operand| Arg::Operand(r.ranked(x, r.shape(x).len() + 1));
    let args = [
        ("input", Arg::Operand(inputs[0])),
        ("weight", directed(inputs[1])),
        ("recurrentWeight", directed(inputs[2])),
        ("steps", Arg::size(steps)),
        ("hiddenSize", Arg::size(hidden)),
    ];
    let mut options = vec![
        ("bias", directed(biases[0])),
        ("recurrentBias", directed(biases[1])),
        ("initialHiddenState", directed(inputs[5])),
        ("returnSequence", Arg::Flag(true)),
        ("direction", Arg::Word(if *reverse { "backward" } else { "forward" })),
        ("activations", Arg::Words(activations.iter().filter_map(activation).collect())),
    ];
    options.extend(inputs.get(6).map(|&x| ("initialCellState", directed(x))));
    let (op, states) = match *cell {
        Cell::Gru { linear_before_reset } => {
            options.push(("resetAfter", Arg::Flag(linear_before_reset)));
            ("gru", 1)
        }
        _ => ("lstm", 2),
    };
    let call = r.call(op, &args, &options, site.dtype, &[]);
    let mut results = vec![r.push(Source::Item(call, states), site.dtype, &[steps, 1, batch, hidden])];
    results.extend((0..states).map(|state| r.push(Source::Item(call, state), site.dtype, &[1, batch, hidden])));
    Ok(results)
}
