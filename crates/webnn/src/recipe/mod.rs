//! A WebNN graph as plain data.
//!
//! Writing the calls down before making them lets a later step undo an earlier one, as two transpositions do; finds all
//! that the limits rule out in one pass; and allows a part to be built alone, to find what a browser rejects.
//!
//! Adding a step never fails. What cannot be done is a step too, and [`Recipe::refusals`] reports those that matter.

mod arithmetic;
mod bounds;
mod constant;
mod layout;
mod sharing;
mod sums;

pub use arithmetic::{HALF_RANGE, broadcast};
pub use bounds::{Assumption, Bounds, Breach, EXACT_IN_FLOAT};
pub use constant::{Constant, Form};
pub use layout::{channels_first, channels_last};
pub use sums::MAX_TERMS;

use crate::Limits;
use std::collections::HashMap;
use std::rc::Rc;
use weft_graph::{DType, Error, Result, ensure};

/// Chromium's `build()` crashes the page at 2²⁷ weights that the graph itself turns into floats, and at half as many
/// where `dequantizeLinear` has blocks.
const MAX_DECODED: usize = 120_000_000;

/// An index into [`Recipe::steps`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Operand(pub usize);

#[derive(Clone)]
pub enum Arg {
    Operand(Operand),
    Operands(Vec<Operand>),
    Number(f64),
    Sizes(Vec<usize>),
    Word(&'static str),
    Words(Vec<&'static str>),
    Flag(bool),
}

impl Arg {
    pub fn size(size: usize) -> Arg {
        Arg::Number(size as f64)
    }

    pub fn sizes(sizes: &[usize]) -> Arg {
        Arg::Sizes(sizes.to_vec())
    }

    fn operands(&self) -> &[Operand] {
        match self {
            Arg::Operand(operand) => std::slice::from_ref(operand),
            Arg::Operands(operands) => operands,
            _ => &[],
        }
    }
}

/// An argument under the name that the specification, and so the limits, give it.
pub type Named = (&'static str, Arg);

/// `builder[op](...args, options)`
#[derive(Clone)]
pub struct Call {
    pub op: &'static str,
    pub args: Vec<Named>,
    pub options: Vec<Named>,
}

pub enum Source {
    /// The segment's input with this index.
    Input(usize),
    Constant(Constant),
    Call(Call),
    /// One of the results of a call that has several.
    Item(Operand, u32),
    /// Why there is no way to compute this from those operands.
    Refused(Error, Vec<Operand>),
}

pub struct RecipeNode {
    pub source: Source,
    /// Integers and booleans may be carried in any integer type that holds their bounds.
    pub dtype: DType,
    pub shape: Rc<[usize]>,
    pub bounds: Bounds,
    pub origin: usize,
    /// The input, fed from the host, whose values are exactly this step's.
    fed_by: Option<usize>,
    /// The latest transposition of this step, for the next reader that wants the same.
    turned: Option<(Vec<usize>, Operand)>,
}

impl RecipeNode {
    pub fn operands(&self) -> Vec<Operand> {
        match &self.source {
            Source::Input(_) | Source::Constant(_) => Vec::new(),
            Source::Call(call) => {
                let mut operands = Vec::new();
                call.args.iter().chain(&call.options).for_each(|(_, arg)| operands.extend_from_slice(arg.operands()));
                operands
            }
            Source::Item(call, _) => vec![*call],
            Source::Refused(_, operands) => operands.clone(),
        }
    }
}

pub struct Recipe {
    pub limits: Rc<Limits>,
    pub steps: Vec<RecipeNode>,
    pub assumptions: Vec<Assumption>,
    /// The origin of the steps that are added next.
    pub origin: usize,
    by_signature: HashMap<Vec<u8>, Operand>,
}

/// The number of elements, which stops at a size that no context takes.
pub fn count(shape: &[usize]) -> usize {
    shape.iter().fold(1, |count, &size| count.saturating_mul(size))
}

impl Recipe {
    pub fn new(limits: Rc<Limits>) -> Recipe {
        Recipe { limits, steps: Vec::new(), assumptions: Vec::new(), origin: 0, by_signature: HashMap::new() }
    }

    pub fn step(&self, x: Operand) -> &RecipeNode {
        &self.steps[x.0]
    }

    pub fn dtype(&self, x: Operand) -> DType {
        self.step(x).dtype
    }

    pub fn shape(&self, x: Operand) -> Rc<[usize]> {
        self.step(x).shape.clone()
    }

    pub fn count(&self, x: Operand) -> usize {
        count(&self.step(x).shape)
    }

    /// Adds a step, unless the recipe has one like it.
    pub fn push(&mut self, source: Source, dtype: DType, shape: &[usize]) -> Operand {
        let new = self.append(source, dtype, shape);
        // What the limits rule out stays apart, so that every node that needs it is named.
        let signature = sharing::signature(self.step(new)).filter(|_| self.check(self.step(new)).is_ok());
        let first = signature.map_or(new, |signature| *self.by_signature.entry(signature).or_insert(new));
        self.steps.truncate(new.0 + usize::from(first == new));
        first
    }

    /// A step of its own with `x`'s elements: a graph's output cannot be an input, a constant or another output.
    pub fn distinct(&mut self, x: Operand) -> Operand {
        let shape = self.shape(x);
        // `identity` takes fewer types.
        let args = vec![("input", Arg::Operand(x)), ("newShape", Arg::sizes(&shape))];
        self.append(Source::Call(Call { op: "reshape", args, options: Vec::new() }), self.dtype(x), &shape)
    }

    fn append(&mut self, source: Source, dtype: DType, shape: &[usize]) -> Operand {
        let (bounds, origin) = (Bounds::of(dtype), self.origin);
        self.steps.push(RecipeNode { source, dtype, shape: shape.into(), bounds, origin, fed_by: None, turned: None });
        Operand(self.steps.len() - 1)
    }

    pub fn input(&mut self, index: usize, dtype: DType, shape: &[usize], is_from_host: bool) -> Operand {
        let input = self.push(Source::Input(index), dtype, shape);
        self.steps[input.0].fed_by = is_from_host.then_some(index);
        input
    }

    pub fn call(
        &mut self,
        op: &'static str,
        args: &[Named],
        options: &[Named],
        dtype: DType,
        shape: &[usize],
    ) -> Operand {
        self.push(Source::Call(Call { op, args: args.to_vec(), options: options.to_vec() }), dtype, shape)
    }

    /// A call on `x` and `args` whose result has `x`'s type.
    pub fn apply(
        &mut self,
        op: &'static str,
        x: Operand,
        args: &[Named],
        options: &[Named],
        shape: &[usize],
    ) -> Operand {
        self.call(op, &[&[("input", Arg::Operand(x))], args].concat(), options, self.dtype(x), shape)
    }

    pub fn refuse(&mut self, reason: Error, operands: &[Operand], dtype: DType, shape: &[usize]) -> Operand {
        self.push(Source::Refused(reason, operands.to_vec()), dtype, shape)
    }

    /// The call that gives `x`, if it is of `op`.
    pub fn made_by(&self, x: Operand, op: &str) -> Option<&Call> {
        match &self.step(x).source {
            Source::Call(call) if call.op == op => Some(call),
            _ => None,
        }
    }

    /// The operands of the call that gives `x`, if it is of `op`.
    pub fn operands_of(&self, x: Operand, op: &str) -> Vec<Operand> {
        self.made_by(x, op).map(|_| self.step(x).operands()).unwrap_or_default()
    }

    /// For each step, whether any of `roots` depends on it.
    pub fn needed_by(&self, roots: &[Operand]) -> Vec<bool> {
        let mut needed = vec![false; self.steps.len()];
        roots.iter().for_each(|root| needed[root.0] = true);
        for (index, step) in self.steps.iter().enumerate().rev() {
            if needed[index] {
                step.operands().iter().for_each(|operand| needed[operand.0] = true);
            }
        }
        needed
    }

    /// The origins whose share of `outputs` the context cannot compute, each with the first reason.
    pub fn refusals(&self, outputs: &[Operand]) -> Vec<(usize, String)> {
        let needed = self.needed_by(outputs);
        let steps = self.steps.iter().zip(needed).filter(|(_, needed)| *needed);
        let inner = steps.map(|(step, _)| (step.origin, self.check(step)));
        let edges = outputs.iter().map(|&output| (self.step(output).origin, self.check_operand("output", "", output)));
        let mut refusals: Vec<(usize, String)> = Vec::new();
        for (origin, outcome) in inner.chain(edges) {
            if let Err(reason) = outcome
                && refusals.last().is_none_or(|(last, _)| *last != origin)
            {
                refusals.push((origin, reason.to_string()));
            }
        }
        refusals
    }

    /// The origin at which the `needed` steps have read more weights than one graph may decode.
    pub fn first_overweight(&self, needed: &[bool]) -> Option<usize> {
        // For a step that comes of constants alone, the size of the largest result on the way to it.
        let mut decoded: Vec<Option<usize>> = Vec::new();
        let mut total = 0usize;
        for (step, &is_needed) in self.steps.iter().zip(needed) {
            let operands = step.operands();
            let sizes = || operands.iter().map(|operand| decoded[operand.0]);
            decoded.push(match &step.source {
                Source::Constant(_) => Some(0),
                Source::Call(call) if sizes().all(|size| size.is_some()) => {
                    let is_blocked = call.op == "dequantizeLinear"
                        && self.shape(operands[1]).iter().zip(&*step.shape).any(|(&part, &all)| 1 < part && part < all);
                    sizes().flatten().chain([count(&step.shape).saturating_mul(1 + usize::from(is_blocked))]).max()
                }
                _ => {
                    total = sizes().flatten().filter(|_| is_needed).fold(total, usize::saturating_add);
                    None
                }
            });
            if total > MAX_DECODED {
                return Some(step.origin);
            }
        }
        None
    }

    fn check(&self, step: &RecipeNode) -> Result<()> {
        let (limits, dtype, rank) = (&self.limits, step.dtype, step.shape.len());
        match &step.source {
            Source::Refused(reason, _) => return Err(reason.clone()),
            Source::Input(_) => limits.check("input", "", dtype, rank)?,
            Source::Constant(_) => limits.check("constant", "", dtype, rank)?,
            Source::Item(..) => {}
            Source::Call(Call { op, args, options }) => {
                for (name, arg) in args.iter().chain(options) {
                    arg.operands().iter().try_for_each(|&operand| self.check_operand(op, name, operand))?;
                }
                // Every other operator's result is settled by its operands.
                if matches!(*op, "cast" | "reshape" | "expand" | "quantizeLinear" | "dequantizeLinear") {
                    limits.check(op, "output", dtype, rank)?;
                }
            }
        }
        ensure!(!step.shape.contains(&0), "WebNN has no empty tensors");
        let (bytes, most) = (count(&step.shape) as f64 * dtype.bits() as f64 / 8.0, limits.most_bytes);
        ensure!(bytes <= most, "a tensor of shape {:?} is too large; the context supports {most} bytes", &*step.shape);
        Ok(())
    }

    fn check_operand(&self, op: &str, name: &str, operand: Operand) -> Result<()> {
        self.limits.check(op, name, self.dtype(operand), self.step(operand).shape.len())
    }
}
