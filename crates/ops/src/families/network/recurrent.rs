//! RNN, GRU and LSTM. Each direction is one primitive.

use super::activation::named;
use super::tools::{Size, check_size, expand, pick, zeros};
use crate::table::multi;
use crate::{Node, Operator};
use weft_graph::{Binary, Builder, Cell, Prim, Result, Unary, Value, ensure};

pub const OPERATORS: &[Operator] = &[
    multi("RNN", 1, |node, b| expand_layer(node, b, Cell::Rnn)),
    multi("GRU", 1, |node, b| {
        expand_layer(node, b, Cell::Gru { linear_before_reset: node.get("linear_before_reset", false)? })
    }),
    multi("LSTM", 1, |node, b| expand_layer(node, b, Cell::Lstm { input_forget: node.get("input_forget", false)? })),
];

/// One direction of a layer, with the defaults filled in.
pub struct Direction {
    pub index: i64,
    pub reverse: bool,
    pub activations: Vec<Unary>,
    pub bias: Value,
    /// `h`, and for an LSTM `c`.
    pub states: Vec<Value>,
    pub peepholes: Option<Value>,
}

/// What the recurrent operators have in common. Its values have time or direction as their first axis.
pub struct Layer {
    pub x: Value,
    pub lengths: Value,
    pub clip: Option<f32>,
    pub directions: Vec<Direction>,
    is_batch_first: bool,
}

/// The activations of all directions, one after another.
fn activations(node: &Node, cell: Cell, directions: usize) -> Result<Vec<Unary>> {
    let defaults =
        &[Unary::Sigmoid, Unary::Tanh, Unary::Tanh][usize::from(cell == Cell::Rnn)..][..cell.gates().max(2) - 1];
    let (mut alphas, mut betas) = (node.get("activation_alpha", &[][..])?, node.get("activation_beta", &[][..])?);
    let names: &[String] = node.get("activations", &[][..])?;
    if names.is_empty() {
        return Ok(defaults.repeat(directions));
    }
    // The standard's own default for RNN lists two, whatever the direction.
    let needed = defaults.len() * directions;
    ensure!(names.len() == needed || names.len() == 2 * defaults.len(), "it needs {needed} activations");
    names[..needed].iter().map(|name| named(name, &mut alphas, &mut betas)).collect()
}

/// One direction's part of an input that has a part for each of `count` directions.
fn part(b: &mut Builder, x: Value, index: i64, count: usize) -> Result<Value> {
    check_size(b, x, 0, count, "the number of directions")?;
    if count == 1 { b.squeeze(x, &[0]) } else { pick(b, x, 0, index) }
}

impl Layer {
    /// `hidden_axis` is the axis of `R` that has the hidden size.
    pub fn read(node: &Node, b: &mut Builder, cell: Cell, hidden_axis: i64) -> Result<Layer> {
        // The first opsets used this to say whether `Y` is wanted.
        node.ignore(&["output_sequence"]);
        let is_batch_first = node.get("layout", false)?;
        let arrange = |b: &mut Builder, x| if is_batch_first { b.transpose(x, &[1, 0, 2]) } else { Ok(x) };
        let [x, _, r] = node.inputs()?;
        let x = arrange(b, x)?;
        if let Some(size) = node.maybe("hidden_size")? {
            check_size(b, r, hidden_axis, size, "hidden_size")?;
        }
        let (hidden, steps) = (b.dim(r, hidden_axis)?, b.dim(x, 0)?);
        let lengths = node.optional(4).map_or_else(|| expand(b, steps, &[Size::Of(x, 1)]), Ok)?;
        let reversals: &[bool] = node.choice(
            "direction",
            &[("forward", &[false][..]), ("reverse", &[true]), ("bidirectional", &[false, true])],
        )?;
        let activations = activations(node, cell, reversals.len())?;
        let is_lstm = matches!(cell, Cell::Lstm { .. });

        let mut directions = Vec::new();
        for ((index, &reverse), activations) in (0..).zip(reversals).zip(activations.chunks(cell.gates().max(2) - 1)) {
            let own = |b: &mut Builder, input| part(b, input, index, reversals.len());
            let bias = match node.optional(3) {
                Some(bias) => own(b, bias)?,
                None => {
                    let size = b.binary_scalar(Binary::Mul, hidden, 2.0 * cell.gates() as f64)?;
                    zeros(b, b.dtype(x), &[Size::List(size)])?
                }
            };
            let mut states = Vec::new();
            for input in 5..6 + usize::from(is_lstm) {
                states.push(match node.optional(input) {
                    Some(state) => arrange(b, state).and_then(|state| own(b, state))?,
                    None => zeros(b, b.dtype(x), &[Size::Of(x, 1), Size::List(hidden)])?,
                });
            }
            let peepholes = if is_lstm { node.optional(7).map(|given| own(b, given)).transpose()? } else { None };
            directions.push(Direction { index, reverse, activations: activations.to_vec(), bias, states, peepholes });
        }
        let clip = node.maybe::<f32>("clip")?;
        ensure!(clip.is_none_or(|clip| clip > 0.0), "clip must be positive");
        Ok(Layer { x, lengths, clip, directions, is_batch_first })
    }

    /// The operator's outputs, from each direction's `y` and last states.
    pub fn join(&self, b: &mut Builder, results: &[Vec<Value>]) -> Result<Vec<Value>> {
        let mut outputs = Vec::new();
        for output in 0..results[0].len() {
            let (axis, batch_first): (_, &[usize]) = if output == 0 { (1, &[2, 0, 1, 3]) } else { (0, &[1, 0, 2]) };
            let parts =
                results.iter().map(|result| b.unsqueeze(result[output], &[axis])).collect::<Result<Vec<_>>>()?;
            let joined = if let [only] = parts[..] { only } else { b.concat(&parts, axis)? };
            outputs.push(if self.is_batch_first { b.transpose(joined, batch_first)? } else { joined });
        }
        Ok(outputs)
    }
}

fn expand_layer(node: &Node, b: &mut Builder, cell: Cell) -> Result<Vec<Value>> {
    let layer = Layer::read(node, b, cell, 2)?;
    let mut results = Vec::new();
    for Direction { index, reverse, activations, bias, states, peepholes } in &layer.directions {
        let mut weights = |input| part(b, node.input(input)?, *index, layer.directions.len());
        let mut inputs = vec![layer.x, weights(1)?, weights(2)?, *bias, layer.lengths];
        inputs.extend(states.iter().chain(peepholes));
        let prim = Prim::Recurrent { cell, activations: activations.clone(), clip: layer.clip, reverse: *reverse };
        results.push(b.add_many(prim, &inputs)?);
    }
    layer.join(b, &results)
}
