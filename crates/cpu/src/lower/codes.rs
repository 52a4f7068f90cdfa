//! Finds the `Map`s that give 8-bit codes, which run in one pass: as the epilogue of an integer product, as a sum of two
//! tensors of codes, as a table, or from floats by one scale.
//!
//! The first two multiply by one ratio of scales where the `Map` has several steps, as the operators on codes do in
//! other runtimes. A near tie may then round the other way.

use super::Lowering;
use super::elementwise::Finish;
use crate::planner::Task;
use crate::split::{Grain, Part};
use weft_graph::{Binary, DType, Node, Prim, Result, Tensor, Term, Unary, reference};
use weft_kernels::bytes::typed;
use weft_kernels::codes::{Adder, LANES, Requantizer, Rounding, look_up, quantize};
use weft_kernels::view::{View, pick};

/// Fewer elements do not repay the analysis.
const MIN_COUNT: usize = 1024;
const GRAIN: Grain = Grain { unit: 4 * LANES, efficient_units: 1024 };
const UNBOUNDED: [f64; 2] = [f64::NEG_INFINITY, f64::INFINITY];

/// One number, or one for each column.
type Columns = Vec<f64>;

fn at(columns: &[f64], column: usize) -> f64 {
    columns[column % columns.len()]
}

fn zip(a: &[f64], b: &[f64], combine: fn(f64, f64) -> f64) -> Columns {
    (0..a.len().max(b.len())).map(|column| combine(at(a, column), at(b, column))).collect()
}

/// The sum of an offset and of a multiple of some of a node's inputs, kept within a range.
#[derive(Clone)]
struct Linear {
    multiples: Vec<(usize, Columns)>,
    offset: Columns,
    range: [f64; 2],
}

impl Linear {
    fn constant(offset: Columns) -> Linear {
        Linear { multiples: Vec::new(), offset, range: UNBOUNDED }
    }

    fn as_columns(&self) -> Option<&[f64]> {
        (self.multiples.is_empty() && self.range == UNBOUNDED).then_some(&self.offset)
    }

    fn as_number(&self) -> Option<f64> {
        self.as_columns().filter(|columns| columns.len() == 1).map(|columns| columns[0])
    }

    fn times(mut self, factors: &[f64]) -> Option<Linear> {
        if self.range != UNBOUNDED {
            let &[factor] = factors else { return None };
            self.range = (factor > 0.0).then_some(self.range.map(|bound| bound * factor))?;
        }
        for columns in self.multiples.iter_mut().map(|multiple| &mut multiple.1).chain([&mut self.offset]) {
            *columns = zip(columns, factors, |a, b| a * b);
        }
        Some(self)
    }

    fn plus(mut self, other: Linear) -> Option<Linear> {
        self.multiples.extend(other.multiples);
        self.offset = zip(&self.offset, &other.offset, |a, b| a + b);
        (self.range == UNBOUNDED && other.range == UNBOUNDED && self.multiples.len() <= 2).then_some(self)
    }

    fn within(mut self, [low, high]: [f64; 2]) -> Option<Linear> {
        self.range = (low <= high).then(|| self.range.map(|bound| bound.max(low).min(high)))?;
        Some(self)
    }
}

/// The steps that `terms` round to codes, and how. `inputs` has the type of each, and its elements if it is a constant.
fn as_quantized(terms: &[Term], inputs: &[(DType, Option<Columns>)]) -> Option<(Linear, Rounding)> {
    let types = weft_graph::Expr(terms.to_vec()).types(&inputs.iter().map(|input| input.0).collect::<Vec<_>>()).ok()?;
    let mut forms: Vec<Option<Linear>> = Vec::new();
    for (&term, &dtype) in terms.iter().zip(&types) {
        let form = |term: usize| forms[term].clone();
        let linear = || match term {
            Term::Input(index) => Some(match &inputs[index].1 {
                Some(columns) => Linear::constant(columns.clone()),
                None => Linear { multiples: vec![(index, vec![1.0])], ..Linear::constant(vec![0.0]) },
            }),
            // A bias is added to the sums as an integer, which does not overflow in a sound model.
            Term::Binary(Binary::Add, a, b) if matches!(dtype, DType::F32 | DType::I32) => form(a)?.plus(form(b)?),
            _ if dtype != DType::F32 => None,
            Term::Cast { of, .. } => form(of),
            Term::Unary(Unary::Relu, x) => form(x)?.within([0.0, f64::INFINITY]),
            Term::Unary(Unary::Affine(slope, offset), x) => {
                form(x)?.times(&[slope.into()])?.plus(Linear::constant(vec![offset.into()]))
            }
            Term::Binary(Binary::Sub, a, b) => form(a)?.plus(form(b)?.times(&[-1.0])?),
            Term::Binary(Binary::Mul, a, b) => form(a)?.times(form(b)?.as_columns()?),
            Term::Binary(Binary::Div, a, b) => form(a)?.times(&zip(&[1.0], form(b)?.as_columns()?, |a, b| a / b)),
            Term::Binary(Binary::Max, a, b) => form(a)?.within([form(b)?.as_number()?, f64::INFINITY]),
            Term::Binary(Binary::Min, a, b) => form(a)?.within([f64::NEG_INFINITY, form(b)?.as_number()?]),
            _ => None,
        };
        forms.push(linear());
    }
    let with_number = |term: usize, wanted: Binary| match terms[term] {
        Term::Binary(op, x, number) if op == wanted => Some((x, forms[number].as_ref()?.as_number()?)),
        _ => None,
    };
    let Term::Cast { of, to: dtype @ (DType::U8 | DType::I8), .. } = *terms.last()? else { return None };
    let (raised, high) = with_number(of, Binary::Min)?;
    let (shifted, low) = with_number(raised, Binary::Max)?;
    let (rounded, zero) = with_number(shifted, Binary::Add).unwrap_or((shifted, 0.0));
    let Term::Unary(Unary::Round, steps) = terms[rounded] else { return None };
    let [lowest, highest] = dtype.integer_range()?;
    let are_codes = [low, high, zero].iter().all(|code| code.fract() == 0.0 && (lowest..=highest).contains(code));
    let linear = forms[steps].take()?.within([low - zero, high - zero]).filter(|_| are_codes)?;
    let rounding = Rounding { range: linear.range.map(|bound| bound as f32), zero: zero as i32, dtype };
    Some((linear, rounding))
}

/// So that neither a product nor a sum of a few of them with any integer is infinite.
fn moderate(number: f64) -> Option<f32> {
    (number.abs() < 1e14).then_some(number as f32)
}

impl Lowering<'_> {
    /// The node as a rounded linear function, with constants that vary along `column_axis` at most.
    fn as_quantized(&self, node: &Node, column_axis: Option<usize>) -> Option<(Linear, Rounding)> {
        let Prim::Map(expr) = &node.prim else { return None };
        let shape = self.shape(node.outputs[0]);
        let columns = |tensor: &Tensor| {
            let along = column_axis.and_then(|axis| tensor.shape().iter().rev().nth(shape.len() - 1 - axis));
            (tensor.count() == *along.unwrap_or(&1) && tensor.dtype().is_plain()).then(|| tensor.to_floats().ok())?
        };
        let facts = node.inputs.iter().map(|&input| self.fact(input));
        as_quantized(
            &expr.0,
            &facts.map(|fact| (fact.dtype, fact.constant.as_ref().and_then(columns))).collect::<Vec<_>>(),
        )
    }

    fn gives_many_codes(&self, node: &Node) -> bool {
        let fact = self.fact(node.outputs[0]);
        matches!(fact.dtype, DType::U8 | DType::I8) && fact.count().size() >= Some(MIN_COUNT)
    }

    /// Takes on the waiting `Map`, if that only requantises the sums of `task`, which are stored in `order`.
    pub(super) fn requantizer(&mut self, task: &Task, order: &[usize]) -> Option<(Requantizer, DType)> {
        let (node, sums) = self.follower.filter(|(node, _)| task.dtype == DType::I32 && self.gives_many_codes(node))?;
        let (linear, rounding) = self.as_quantized(node, order.last().copied())?;
        let [(input, factors)] = &linear.multiples[..] else { return None };
        let column = |column: usize| {
            let factor = at(factors, column);
            Some([moderate(at(&linear.offset, column) / factor)?, moderate(factor)?])
        };
        let columns = (0..factors.len().max(linear.offset.len())).map(column).collect::<Option<Vec<_>>>()?;
        if node.inputs[*input] != sums || self.shape(node.outputs[0]) != task.shape {
            return None;
        }
        self.follower = None;
        Some((Requantizer::new(&columns, rounding), rounding.dtype))
    }

    /// As [`Lowering::produce`], for codes. The kernel's output is room for `block` sums, which it fills and finishes
    /// again and again.
    pub(super) fn produce_codes(
        &mut self,
        task: Task,
        (requantizer, dtype): (Requantizer, DType),
        block: usize,
        (order, grain): (&[usize], Grain),
        kernel: Box<dyn Fn(Part, Finish) + Sync>,
    ) -> Result<View> {
        let (stored, own) = (pick(task.shape, order), task.scratch);
        let requantized = move |part: Part| {
            let Part { reads, range, output: codes, scratch } = part;
            let (scratch, sums) = scratch.split_at_mut(own);
            let (start, output) = (range.start, bytemuck::must_cast_slice_mut(sums));
            kernel(Part { reads, range, output, scratch }, &mut |sums, first| {
                requantizer.run(bytemuck::must_cast_slice(sums), first, &mut codes[first - start..]);
            });
        };
        let task =
            Task { name: "int8 sums to codes", shape: &stored, dtype, scratch: own.saturating_add(block), ..task };
        Ok(self.planner.shared_step(task, grain, Box::new(requantized))?.unpermuted(order))
    }

    /// A `Map` from floats, or from one or two tensors of codes, which are laid out alike and have no gaps.
    pub(super) fn map_of_codes(&mut self, node: &Node, shape: &[usize]) -> Result<Option<View>> {
        let is_number = |input| self.fact(input).constant.as_ref().is_some_and(|tensor| tensor.count() == 1);
        let tensors: Vec<usize> = (0..node.inputs.len()).filter(|&at| !is_number(node.inputs[at])).collect();
        let is_codes = |&at: &usize| matches!(self.fact(node.inputs[at]).dtype, DType::U8 | DType::I8);
        let is_floats = matches!(tensors[..], [only] if self.fact(node.inputs[only]).dtype == DType::F32);
        if !self.gives_many_codes(node) || !(is_floats || tensors.iter().all(is_codes)) {
            return Ok(None);
        }
        let views: Vec<View> = tensors.iter().map(|&at| self.view(node.inputs[at])).collect();
        let order = views[0].memory_order();
        if !views.iter().all(|view| view.shape == shape && view.permuted(&order).is_dense()) {
            return Ok(None);
        }
        let (reads, stored): (Vec<_>, _) = (views.iter().map(|view| view.place).collect(), pick(shape, &order));
        let task = |name| Task::new(name, &reads, self.fact(node.outputs[0]).dtype, &stored);
        let offsets = [views[0].offset, views[views.len() - 1].offset];
        let step = match tensors[..] {
            [_] if is_floats => {
                let Some((scale, rounding)) = self.quantizer(node) else { return Ok(None) };
                let kernel = move |part: Part| {
                    quantize(&typed(part.reads[0])[offsets[0] + part.range.start..], scale, rounding, part.output);
                };
                self.planner.shared_step(task("quantise by a scale"), GRAIN, Box::new(kernel))?
            }
            [only] if let Some(table) = self.table(node, only) => {
                if task("").dtype == views[0].dtype && table.iter().zip(0..=255).all(|(&code, same)| code == same) {
                    return Ok(Some(views[0].clone()));
                }
                let kernel =
                    move |part: Part| look_up(&table, &part.reads[0][offsets[0] + part.range.start..], part.output);
                self.planner.shared_step(task("int8 table"), GRAIN, Box::new(kernel))?
            }
            [a, b] if let Some(adder) = self.adder(node, [a, b]) => {
                let kernel = move |part: Part| {
                    adder.run([0, 1].map(|at| &part.reads[at][offsets[at] + part.range.start..]), part.output);
                };
                self.planner.shared_step(task("int8 add"), GRAIN, Box::new(kernel))?
            }
            _ => return Ok(None),
        };
        Ok(Some(step.unpermuted(&order)))
    }

    /// The node's result for each code at this position of its inputs. None if some code makes it fail.
    fn table(&self, node: &Node, position: usize) -> Option<[u8; 256]> {
        let every_code: [u8; 256] = std::array::from_fn(|code| code as u8);
        let input = |(at, &input)| match at == position {
            true => Tensor::from_slice(self.fact(input).dtype, &[256], &every_code).ok(),
            false => self.fact(input).constant.clone(),
        };
        let inputs = node.inputs.iter().enumerate().map(input).collect::<Option<_>>()?;
        reference::evaluate(&node.prim, inputs).ok()?[0].bytes().try_into().ok()
    }

    /// The scale of a node that only divides by one and rounds.
    fn quantizer(&self, node: &Node) -> Option<(f32, Rounding)> {
        let (linear, rounding) = self.as_quantized(node, None)?;
        let ([(_, factors)], [0.0]) = (&linear.multiples[..], &linear.offset[..]) else { return None };
        Some(((1.0 / factors[0]) as f32, rounding)).filter(|(scale, _)| scale.is_normal())
    }

    fn adder(&self, node: &Node, positions: [usize; 2]) -> Option<Adder> {
        let (linear, rounding) = self.as_quantized(node, None)?;
        let dtypes = positions.map(|at| self.fact(node.inputs[at]).dtype);
        let factor =
            |at| linear.multiples.iter().filter(|multiple| multiple.0 == at).map(|multiple| multiple.1[0]).sum();
        let factors: [f64; 2] = positions.map(factor);
        let lift = |side: usize| if dtypes[side] == DType::I8 { 128.0 * factors[side] } else { 0.0 };
        let offset = moderate(linear.offset[0] - lift(0) - lift(1))?;
        Some(Adder { dtypes, factors: [moderate(factors[0])?, moderate(factors[1])?], offset, rounding })
    }
}
