//! `Scan`, as a loop that gathers one slice of each scanned input a turn.

use super::control::shaped_when_empty;
use crate::import::{Body, Importer};
use crate::table::nested;
use crate::{Node, Operator};
use weft_graph::{Binary, Builder, DType, Fact, PadMode, Prim, Result, Value, ensure, geometry};
use weft_onnx::Graph;

pub const OPERATORS: &[Operator] = &[nested("Scan", 8, batched_scan), nested("Scan", 9, scan)];

struct Scanned {
    value: Value,
    axis: i64,
    reverse: bool,
}

/// The states and the scanned inputs, which are the node's inputs from `first` on.
fn operands(node: &Node, first: usize) -> Result<(Vec<Value>, usize)> {
    let (inputs, scanned): (_, usize) = (node.variadic(first)?, node.required("num_scan_inputs")?);
    ensure!((1..=inputs.len()).contains(&scanned), "num_scan_inputs is {scanned}, of {} inputs", inputs.len());
    let states = inputs.len() - scanned;
    Ok((inputs, states))
}

/// An attribute with an entry for each of `count` values, all 0 by default.
fn entries(node: &Node, name: &str, count: usize) -> Result<Vec<i64>> {
    let entries = node.maybe::<&[i64]>(name)?.map_or(vec![0; count], Vec::from);
    ensure!(entries.len() == count, "attribute \"{name}\" has {} entries, not {count}", entries.len());
    Ok(entries)
}

fn scanned(values: &[Value], axes: Vec<i64>, directions: Vec<i64>) -> Vec<Scanned> {
    let entries = values.iter().zip(axes).zip(directions);
    entries.map(|((&value, axis), direction)| Scanned { value, axis, reverse: direction != 0 }).collect()
}

/// The longest input's length, so that a shorter one is an error and no data is silently left over.
fn longest(b: &mut Builder, inputs: &[Scanned]) -> Result<Value> {
    let mut longest = b.dim(inputs[0].value, inputs[0].axis)?;
    for input in &inputs[1..] {
        let length = b.dim(input.value, input.axis)?;
        longest = b.binary(Binary::Max, longest, length)?;
    }
    b.reshape_to(longest, &[])
}

/// Gives the last states, then what `body` gives after its states, stacked.
fn sweep<'m>(
    importer: &mut Importer<'m>,
    turns: Value,
    states: &[Value],
    inputs: &[Scanned],
    body: Body<'_, 'm>,
) -> Result<Vec<Value>> {
    let level = importer.level();
    let always = importer.builder().scalar(DType::Bool, 1.0)?;
    let last = importer.builder().binary_scalar(Binary::Sub, turns, 1.0)?;
    importer.repeat(turns, always, states, &|importer, given| {
        let (turn, mut arguments) = (given[0], given[2..].to_vec());
        for input in inputs {
            let (value, mut index) = (importer.capture(level, input.value), turn);
            if input.reverse {
                let last = importer.capture(level, last);
                index = importer.builder().binary(Binary::Sub, last, turn)?;
            }
            arguments.push(importer.builder().add(Prim::Gather { axis: input.axis }, &[value, index])?);
        }
        let results = body(importer, &arguments)?;
        ensure!(results.iter().all(|&value| !importer.builder().dtype(value).is_container()), "it scans only tensors");
        Ok([vec![importer.capture(level, always)], results].concat())
    })
}

fn scan<'m>(node: &Node<'m>, importer: &mut Importer<'m>) -> Result<Vec<Value>> {
    let body: &Graph = node.required("body")?;
    let (inputs, states) = operands(node, 0)?;
    let count = inputs.len() - states;
    let (axes, directions) = (entries(node, "scan_input_axes", count)?, entries(node, "scan_input_directions", count)?);
    let scanned = scanned(&inputs[states..], axes, directions);
    let turns = longest(importer.builder(), &scanned)?;
    let mut results =
        sweep(importer, turns, &inputs[..states], &scanned, &|importer, given| importer.inline(body, given))?;

    let (b, count) = (importer.builder(), results.len() - states);
    let layouts =
        entries(node, "scan_output_axes", count)?.into_iter().zip(entries(node, "scan_output_directions", count)?);
    for ((result, info), (axis, direction)) in results.iter_mut().zip(&body.outputs).skip(states).zip(layouts) {
        *result = shaped_when_empty(b, *result, &info.declared)?;
        if direction != 0 {
            let inputs = [*result, b.ints(&[-1])?, b.ints(&[i64::MIN])?, b.ints(&[0])?, b.ints(&[-1])?];
            *result = b.add(Prim::Slice, &inputs)?;
        }
        if axis != 0 {
            *result = move_first_axis(b, *result, axis)?;
        }
    }
    Ok(results)
}

fn move_first_axis(b: &mut Builder, x: Value, to: i64) -> Result<Value> {
    let Some(rank) = b.fact(x).rank() else {
        let result = vec![Fact::new(b.dtype(x), None)];
        return Ok(b.deferred(&[x], result, move |b, inputs| Ok(vec![move_first_axis(b, inputs[0], to)?]))?[0]);
    };
    let mut permutation: Vec<usize> = (0..rank).collect();
    permutation[..=geometry::axis(to, rank)?].rotate_left(1);
    b.transpose(x, &permutation)
}

/// In opset 8 every input has a batch axis first, and each row may have its own length.
fn batched_scan<'m>(node: &Node<'m>, importer: &mut Importer<'m>) -> Result<Vec<Value>> {
    let body: &Graph = node.required("body")?;
    let lengths = node.optional(0);
    let (inputs, states) = operands(node, 1)?;
    let count = inputs.len() - states;
    let directions = entries(node, "directions", count)?;
    let rows: Vec<Value> = inputs.iter().copied().chain(lengths).collect();
    let rows = scanned(&rows, vec![0; rows.len()], vec![0; rows.len()]);
    let batch = longest(importer.builder(), &rows)?;
    sweep(importer, batch, &[], &rows, &|importer, row| {
        let scanned = scanned(&row[states..inputs.len()], vec![0; count], directions.clone());
        let b = importer.builder();
        let full = longest(b, &scanned)?;
        let turns = row.get(inputs.len()).map_or(Ok(full), |&length| b.reshape_to(length, &[]))?;
        let missing = b.binary(Binary::Sub, full, turns)?;
        let mut results =
            sweep(importer, turns, &row[..states], &scanned, &|importer, given| importer.inline(body, given))?;
        if lengths.is_some() {
            let b = importer.builder();
            let pads = [b.ints(&[0])?, b.reshape_to(missing, &[1])?];
            let (pads, axes) = (b.concat(&pads, 0)?, b.ints(&[0])?);
            for result in &mut results[states..] {
                let zero = b.scalar_like(*result, 0.0)?;
                *result = b.add(Prim::Pad(PadMode::Constant), &[*result, pads, zero, axes])?;
            }
        }
        Ok(results)
    })
}
