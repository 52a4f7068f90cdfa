//! `DynamicQuantizeLSTM`. It quantises the hidden state afresh at each step, so it is a loop of integer products and
//! not the float primitive. Its weights stay 8-bit.

use super::integer::dynamic_product;
use crate::families::common::{along, gather, positions};
use crate::families::network::recurrent::{Direction, Layer};
use crate::families::network::tools::{
    Size, clamp, combine, flip, for_each_position, keep_where, of_rank, pick, reshape,
};
use crate::import::Importer;
use crate::table::{MICROSOFT, nested};
use crate::{Node, Operator};
use weft_graph::{Binary, Builder, Cell, DType, Reduction, Result, Unary, Value};

pub const OPERATORS: &[Operator] = &[nested("DynamicQuantizeLSTM", 1, lstm).of(MICROSOFT)];

/// `x` times one direction's part of quantised weights, which come with their scale and their zero point.
fn project(b: &mut Builder, x: Value, mut weights: [Value; 3], direction: i64) -> Result<Value> {
    for part in &mut weights {
        *part = pick(b, *part, 0, direction)?;
    }
    dynamic_product(b, x, weights[0], weights[1], Some(weights[2]))
}

/// The arithmetic of one step, once its products are summed.
struct CellUpdate<'a> {
    activations: &'a [Unary],
    clip: Option<f32>,
    input_forget: bool,
    peepholes: Option<Value>,
}

impl CellUpdate<'_> {
    fn gate(&self, b: &mut Builder, sums: Value, index: i64, c: Value) -> Result<Value> {
        let mut sum = pick(b, sums, 1, index)?;
        if let Some(peepholes) = self.peepholes.filter(|_| index < 3) {
            let rows = b.reshape_to(peepholes, &[3, -1])?;
            let weights = pick(b, rows, 0, index)?;
            let seen = b.binary(Binary::Mul, c, weights)?;
            sum = b.binary(Binary::Add, sum, seen)?;
        }
        if let Some(limit) = self.clip {
            sum = clamp(b, sum, [(-limit).into(), limit.into()])?;
        }
        b.unary(self.activations[usize::from(index == 3)], sum)
    }

    fn next_states(&self, b: &mut Builder, sums: Value, c: Value) -> Result<[Value; 2]> {
        let sums = b.reshape_to(sums, &[0, 4, -1])?;
        let (input, candidate) = (self.gate(b, sums, 0, c)?, self.gate(b, sums, 3, c)?);
        let forget =
            if self.input_forget { b.unary(Unary::Affine(-1.0, 1.0), input) } else { self.gate(b, sums, 2, c) }?;
        let (kept, added) = (b.binary(Binary::Mul, forget, c)?, b.binary(Binary::Mul, input, candidate)?);
        let c = b.binary(Binary::Add, kept, added)?;
        let (output, squashed) = (self.gate(b, sums, 1, c)?, b.unary(self.activations[2], c)?);
        Ok([b.binary(Binary::Mul, output, squashed)?, c])
    }
}

fn lstm<'m>(node: &Node<'m>, importer: &mut Importer<'m>) -> Result<Vec<Value>> {
    let input_forget = node.get("input_forget", false)?;
    let layer = Layer::read(node, importer.builder(), Cell::Lstm { input_forget }, 1)?;
    let results = layer.directions.iter().map(|direction| run(node, importer, &layer, direction, input_forget));
    let results = results.collect::<Result<Vec<_>>>()?;
    layer.join(importer.builder(), &results)
}

fn run<'m>(
    node: &Node<'m>,
    importer: &mut Importer<'m>,
    layer: &Layer,
    direction: &Direction,
    input_forget: bool,
) -> Result<Vec<Value>> {
    let (level, b) = (importer.level(), importer.builder());
    let in_order = |b: &mut Builder, x| if direction.reverse { flip(b, x, 0) } else { Ok(x) };
    let (w, r) = ([node.input(1)?, node.input(8)?, node.input(9)?], [node.input(2)?, node.input(10)?, node.input(11)?]);
    let (x, biases) = (of_rank(b, layer.x, 3, "X")?, b.reshape_to(direction.bias, &[2, -1])?);
    let (projected, bias) = (project(b, x, w, direction.index)?, b.reduce(Reduction::Sum, biases, &[0], false)?);
    let projected = b.binary(Binary::Add, projected, bias)?;
    let (steps, lengths) = (positions(b, x, 0)?, along(b, layer.lengths, 1)?);
    let steps = along(b, steps, 2)?;
    let is_live = combine(b, Binary::Less, steps, lengths)?;
    let timed = [in_order(b, projected)?, in_order(b, is_live)?];

    let results = for_each_position(importer, (x, 0), &direction.states, &|importer, turn, states| {
        let mut capture = |value| importer.capture(level, value);
        let (timed, r, peepholes) = (timed.map(&mut capture), r.map(&mut capture), direction.peepholes.map(capture));
        let b = importer.builder();
        let (projected, is_live) = (gather(b, timed[0], turn, 0)?, gather(b, timed[1], turn, 0)?);
        let recalled = project(b, states[0], r, direction.index)?;
        let sums = b.binary(Binary::Add, recalled, projected)?;
        let step = CellUpdate { activations: &direction.activations, clip: layer.clip, input_forget, peepholes };
        let [h, c] = step.next_states(b, sums, states[1])?;
        Ok(vec![b.select(is_live, h, states[0])?, b.select(is_live, c, states[1])?, keep_where(b, is_live, h, 0.0)?])
    })?;

    let b = importer.builder();
    let y = reshape(b, results[2], &[Size::Of(x, 0), Size::Of(x, 1), Size::Of(r[0], 1)])?;
    let has_steps = b.cast(lengths, DType::Bool)?;
    Ok(vec![in_order(b, y)?, keep_where(b, has_steps, results[0], 0.0)?, keep_where(b, has_steps, results[1], 0.0)?])
}
