//! Einsum, as transposes, sums and matrix products of one pair of operands at a time, the cheapest first.

use crate::families::common::{gather, positions, widened, with_ranks};
use crate::table::op;
use crate::{Node, Operator};
use std::collections::VecDeque;
use weft_graph::{Binary, Builder, Dim, Prim, Reduction, Result, Value, bail, ensure};

pub const OPERATORS: &[Operator] = &[op("Einsum", 12, einsum)];

/// For choosing an order, the size of an axis that only a run will bring.
const ASSUMED_SIZE: usize = 128;
/// The next pair is chosen among this many operands, so that choosing stays quick however many there are.
const MAX_COMPARED: usize = 16;

/// A letter, or for an axis under an ellipsis its distance from the last such axis, which is below every letter.
type Label = u8;

/// A tensor with a label on each axis.
struct Operand {
    value: Value,
    labels: Vec<Label>,
}

fn einsum(node: &Node, b: &mut Builder) -> Result<Value> {
    let (dtype, equation) = (b.dtype(node.input(0)?), node.required::<&str>("equation")?.replace(' ', ""));
    with_ranks(b, &node.variadic(0)?, dtype, move |b, inputs, ranks| {
        let (terms, output) = parse(&equation, ranks).map_err(|error| error.within(&format_args!("\"{equation}\"")))?;
        // For each label, how many of the operands that are left and the output have it.
        let mut uses = [0usize; 128];
        let count = |uses: &mut [usize], labels: &[Label], change: isize| {
            labels
                .iter()
                .for_each(|&label| uses[usize::from(label)] = uses[usize::from(label)].wrapping_add_signed(change));
        };
        let mut operands = VecDeque::new();
        for (&value, labels) in inputs.iter().zip(terms) {
            operands.push_back(Operand { value: widened(b, value)?, labels }.diagonals(b)?);
        }
        operands.iter().map(|operand| &operand.labels).chain([&output]).for_each(|labels| count(&mut uses, labels, 1));
        while let Some([first, second]) = cheapest_pair(b, &operands, &uses) {
            let (Some(right), Some(left)) = (operands.remove(second), operands.remove(first)) else { break };
            [&left, &right].iter().for_each(|operand| count(&mut uses, &operand.labels, -1));
            let product = contract(b, left, right, &|label| uses[usize::from(label)] > 0)?;
            count(&mut uses, &product.labels, 1);
            operands.insert(first, product);
        }
        let Some(result) = operands.pop_front() else { bail!("it has no inputs") };
        let result = result.summed(b, &|label| !output.contains(&label))?;
        let value = result.arranged(b, &output)?;
        b.cast(value, dtype)
    })
}

/// The two operands whose contraction costs least.
fn cheapest_pair(b: &Builder, operands: &VecDeque<Operand>, uses: &[usize]) -> Option<[usize; 2]> {
    let size =
        |x: &Operand, label| x.axis(label).map(|axis| b.fact(x.value).dim(axis as i64).size().unwrap_or(ASSUMED_SIZE));
    let cost = |pair: &[usize; 2]| {
        let [left, right] = pair.map(|index| &operands[index]);
        let (mut work, mut result) = (1u128, 1u128);
        for &label in left.labels.iter().chain(right.labels.iter().filter(|&&label| !left.has(label))) {
            let sizes = [size(left, label), size(right, label)];
            let (holders, size) = (sizes.iter().flatten().count(), sizes[0].max(sizes[1]).unwrap_or(1) as u128);
            let is_kept = uses[usize::from(label)] > holders;
            work = work.saturating_mul(if is_kept || holders == 2 { size } else { 1 });
            result = result.saturating_mul(if is_kept { size } else { 1 });
        }
        // Writing an element costs about as much as a few dozen multiplications in a product.
        work.saturating_add(result.saturating_mul(32))
    };
    let count = operands.len().min(MAX_COMPARED);
    (0..count).flat_map(|first| (first + 1..count).map(move |second| [first, second])).min_by_key(cost)
}

/// The labels of each input and of the output.
fn parse(equation: &str, ranks: &[usize]) -> Result<(Vec<Vec<Label>>, Vec<Label>)> {
    let (inputs, output) =
        equation.split_once("->").map_or((equation, None), |(inputs, output)| (inputs, Some(output)));
    let count = inputs.split(',').count();
    ensure!(count == ranks.len(), "the equation has {count} terms, and there are {} inputs", ranks.len());
    let mut terms = Vec::new();
    let mut uses = [0usize; 128];
    for (term, &rank) in inputs.split(',').zip(ranks) {
        let labels = labels(term, (rank + 3).saturating_sub(term.len()))?;
        ensure!(labels.len() == rank, "term \"{term}\" does not fit an input of rank {rank}");
        labels.iter().for_each(|&label| uses[usize::from(label)] += 1);
        terms.push(labels);
    }
    let unnamed = uses[..usize::from(b'A')].iter().filter(|&&count| count > 0).count();
    let Some(output) = output else {
        let single = (b'A'..=b'z').filter(|&label| uses[usize::from(label)] == 1);
        return Ok((terms, labels("...", unnamed)?.into_iter().chain(single).collect()));
    };
    let output = labels(output, unnamed)?;
    for &label in &output {
        let is_new = std::mem::take(&mut uses[usize::from(label)]) > 0;
        ensure!(is_new, "the output's \"{}\" is repeated, or is in no input", char::from(label));
    }
    Ok((terms, output))
}

/// A term's labels, with its ellipsis, if it has one, standing for `unnamed` axes.
fn labels(term: &str, unnamed: usize) -> Result<Vec<Label>> {
    let (before, unnamed, after) =
        term.split_once("...").map_or((term, 0, ""), |(before, after)| (before, unnamed, after));
    ensure!(before.bytes().chain(after.bytes()).all(|byte| byte.is_ascii_alphabetic()), "\"{term}\" is not a term");
    Ok(before.bytes().chain((0..unnamed as Label).rev()).chain(after.bytes()).collect())
}

impl Operand {
    fn axis(&self, label: Label) -> Option<usize> {
        self.labels.iter().position(|&own| own == label)
    }

    fn has(&self, label: Label) -> bool {
        self.labels.contains(&label)
    }

    fn those(&self, test: &dyn Fn(Label) -> bool) -> Vec<Label> {
        self.labels.iter().copied().filter(|&label| test(label)).collect()
    }

    /// Leaves one axis for each label, keeping the elements whose indices agree on the axes that share it.
    fn diagonals(mut self, b: &mut Builder) -> Result<Operand> {
        let repeat =
            |x: &Operand, second: usize| x.axis(x.labels[second]).filter(|&first| first < second).zip(Some(second));
        while let Some((first, second)) = (0..self.labels.len()).find_map(|axis| repeat(&self, axis)) {
            let others = (0..self.labels.len()).filter(|&axis| axis != first && axis != second);
            let order: Vec<usize> = [first, second].into_iter().chain(others).collect();
            let x = b.transpose(self.value, &order)?;
            let (rows, columns) = (positions(b, x, 0)?, positions(b, x, 1)?);
            let pairs = [b.unsqueeze(rows, &[1])?, b.unsqueeze(columns, &[1])?];
            let pairs = b.concat(&pairs, 1).map_err(|error| error.within(&"the axes of a repeated label differ"))?;
            self.value = b.add(Prim::GatherNd { batch_dims: 0 }, &[x, pairs])?;
            self.labels = order[1..].iter().map(|&axis| self.labels[axis]).collect();
        }
        Ok(self)
    }

    fn summed(self, b: &mut Builder, is_summed: &dyn Fn(Label) -> bool) -> Result<Operand> {
        let axes: Vec<i64> =
            (0..).zip(&self.labels).filter(|&(_, &label)| is_summed(label)).map(|(axis, _)| axis).collect();
        let value = if axes.is_empty() { self.value } else { b.reduce(Reduction::Sum, self.value, &axes, false)? };
        Ok(Operand { value, labels: self.those(&|label| !is_summed(label)) })
    }

    /// The tensor with its axes in the order of `labels`, and an axis of size 1 for each label that it lacks.
    fn arranged(&self, b: &mut Builder, labels: &[Label]) -> Result<Value> {
        let order: Vec<usize> = labels.iter().filter_map(|&label| self.axis(label)).collect();
        let added: Vec<i64> = (0..).zip(labels).filter(|&(_, &label)| !self.has(label)).map(|(axis, _)| axis).collect();
        let x = if order.is_sorted() { self.value } else { b.transpose(self.value, &order)? };
        if added.is_empty() { Ok(x) } else { b.unsqueeze(x, &added) }
    }

    fn sizes(&self, b: &mut Builder, labels: &[Label]) -> Result<Value> {
        let axes: Vec<i64> = labels.iter().filter_map(|&label| Some(self.axis(label)? as i64)).collect();
        let (shape, axes) = (b.shape(self.value)?, b.ints(&axes)?);
        gather(b, shape, axes, 0)
    }

    /// The tensor as a batch of matrices.
    fn matrices(&self, b: &mut Builder, batch: &[Label], rows: &[Label], columns: &[Label]) -> Result<Value> {
        let x = self.arranged(b, &[batch, rows, columns].concat())?;
        if rows.len() == 1 && columns.len() == 1 {
            return Ok(x);
        }
        let mut shape = vec![self.sizes(b, batch)?];
        for labels in [rows, columns] {
            let sizes = self.sizes(b, labels)?;
            shape.push(b.reduce(Reduction::Product, sizes, &[0], true)?);
        }
        let shape = b.concat(&shape, 0)?;
        b.reshape(x, shape)
    }
}

/// Multiplies two operands, and sums over the labels that nothing later needs.
fn contract(b: &mut Builder, left: Operand, right: Operand, is_needed: &dyn Fn(Label) -> bool) -> Result<Operand> {
    let size = |x: &Operand, label| x.axis(label).map_or(Dim::ONE, |axis| b.fact(x.value).dim(axis as i64));
    // An axis that one side lacks or broadcasts is summed before the product.
    let is_inner = |label| !is_needed(label) && size(&left, label) != Dim::ONE && size(&right, label) != Dim::ONE;
    let inner = left.those(&is_inner);
    if let Some(&label) = inner.iter().find(|&&label| size(&left, label).differs(size(&right, label))) {
        bail!("a summed axis has size {:?} in one input and {:?} in another", size(&left, label), size(&right, label));
    }
    let is_lone = |label| !is_needed(label) && !inner.contains(&label);
    let (left, right) = (left.summed(b, &is_lone)?, right.summed(b, &is_lone)?);
    let batch = left.those(&|label| right.has(label) && !inner.contains(&label));
    let (rows, columns) = (left.those(&|label| !right.has(label)), right.those(&|label| !left.has(label)));
    let labels = [&batch[..], &rows, &columns].concat();
    if inner.is_empty() {
        let (left, right) = (left.arranged(b, &labels)?, right.arranged(b, &labels)?);
        return Ok(Operand { value: b.binary(Binary::Mul, left, right)?, labels });
    }
    let factors = [left.matrices(b, &batch, &rows, &inner)?, right.matrices(b, &batch, &inner, &columns)?];
    let mut value = b.add(Prim::MatMul, &factors)?;
    if rows.len() != 1 || columns.len() != 1 {
        let shape = b.shape(value)?;
        let shape = [b.slice(shape, 0, 0, -2)?, left.sizes(b, &rows)?, right.sizes(b, &columns)?];
        let shape = b.concat(&shape, 0)?;
        value = b.reshape(value, shape)?;
    }
    Ok(Operand { value, labels })
}
