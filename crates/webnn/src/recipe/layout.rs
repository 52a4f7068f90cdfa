//! Steps that move elements.

use super::constant::{SMALL, evaluate};
use super::{Arg, Bounds, Constant, Form, Named, Operand, Recipe, Source};
use weft_graph::geometry::Span;
use weft_graph::{DType, Prim, Result, Tensor};

/// The most operands of one `concat`.
const MAX_PARTS: usize = 8192;

/// The transposition from `[N, C, ...]` to `[N, ..., C]`.
pub fn channels_last(rank: usize) -> Vec<usize> {
    [0].into_iter().chain(2..rank).chain([1]).collect()
}

/// The transposition back.
pub fn channels_first(rank: usize) -> Vec<usize> {
    [0, rank - 1].into_iter().chain(1..rank - 1).collect()
}

fn permuted(items: &[usize], order: &[usize]) -> Vec<usize> {
    order.iter().map(|&axis| items[axis]).collect()
}

/// The shape and order of a transposition that does the same with the fewest axes.
fn simplified(shape: &[usize], order: &[usize]) -> (Vec<usize>, Vec<usize>) {
    // Runs of axes that stay neighbours, as the first, the last and the size, in the result's order.
    let mut runs: Vec<[usize; 3]> = Vec::new();
    for &axis in order.iter().filter(|&&axis| shape[axis] != 1) {
        match runs.last_mut() {
            Some([_, last, size]) if *last < axis && shape[*last + 1..axis].iter().all(|&size| size == 1) => {
                (*last, *size) = (axis, size.saturating_mul(shape[axis]));
            }
            _ => runs.push([axis, axis, shape[axis]]),
        }
    }
    let order: Vec<usize> = runs.iter().map(|run| runs.iter().filter(|other| other[0] < run[0]).count()).collect();
    let mut sizes = vec![0; runs.len()];
    runs.iter().zip(&order).for_each(|(run, &place)| sizes[place] = run[2]);
    (sizes, order)
}

impl Recipe {
    /// The type that `op` takes `operands` in without changing a value within `bounds`: theirs, or a wider one.
    pub(super) fn carrier(&self, op: &str, name: &str, dtype: DType, bounds: Bounds) -> Option<DType> {
        let serves = |&carrier: &DType| {
            let holds = if dtype.is_float() { carrier == dtype || carrier == DType::F32 } else { bounds.fit(carrier) };
            holds && self.limits.takes(op, name, carrier)
        };
        [dtype, DType::I32, DType::I64, DType::F32].into_iter().find(serves)
    }

    /// `operands` in one type that `op` takes. If there is none, the limits will say so later.
    pub fn carried(&mut self, op: &str, name: &str, operands: &[Operand]) -> (Vec<Operand>, Bounds) {
        let bounds = operands.iter().fold(self.bounds(operands[0]), |all, &operand| all.or(self.bounds(operand)));
        // Converting a constant costs nothing at run time.
        let dtype = self.dtype(*operands.iter().find(|&&operand| !self.is_constant(operand)).unwrap_or(&operands[0]));
        let carrier = self.carrier(op, name, dtype, bounds);
        if carrier.is_none() && !dtype.is_float() && !bounds.fit(DType::I32) && self.limits.takes(op, name, DType::I32)
        {
            operands.iter().for_each(|&operand| _ = self.assume_small(operand, i32::MAX.into()));
            let narrowed = operands.iter().map(|&operand| self.cast(operand, DType::I32)).collect();
            return (narrowed, bounds.and(Bounds::of(DType::I32)));
        }
        let widest = if bounds.fit(dtype) || dtype.is_float() { dtype } else { DType::I64 };
        (operands.iter().map(|&operand| self.cast(operand, carrier.unwrap_or(widest))).collect(), bounds)
    }

    /// Takes `result` out of a float type that only carried values like those of `like`.
    pub fn landed(&mut self, result: Operand, like: Operand, bounds: Bounds) -> Operand {
        self.bounded(result, bounds);
        match self.dtype(like) {
            dtype if dtype.is_float() => self.cast(result, dtype),
            _ if self.dtype(result).is_float() => self.cast(result, DType::I32),
            _ => result,
        }
    }

    /// A call whose result has some of `x`'s elements.
    pub fn moved(
        &mut self,
        op: &'static str,
        x: Operand,
        args: &[Named],
        options: &[Named],
        shape: &[usize],
    ) -> Operand {
        let (carried, bounds) = self.carried(op, "input", &[x]);
        let result = self.apply(op, carried[0], args, options, shape);
        self.landed(result, x, bounds)
    }

    /// Notes that `result` has all of `x`'s values and no others.
    pub(super) fn rearranged(&mut self, result: Operand, x: Operand) -> Operand {
        self.steps[result.0].fed_by = self.step(x).fed_by;
        self.bounded(result, self.bounds(x))
    }

    pub fn reshape(&mut self, x: Operand, shape: &[usize]) -> Operand {
        let source = self.operands_of(x, "reshape").first().copied().unwrap_or(x);
        let result = match &self.step(source).source {
            _ if *self.step(x).shape == *shape => return x,
            _ if *self.step(source).shape == *shape => source,
            Source::Constant(constant) => self.push(Source::Constant(constant.clone()), self.dtype(x), shape),
            _ => self.moved("reshape", source, &[("newShape", Arg::sizes(shape))], &[], shape),
        };
        self.rearranged(result, x)
    }

    /// `x` with axes of size one in front.
    pub fn ranked(&mut self, x: Operand, rank: usize) -> Operand {
        let own = self.shape(x);
        self.reshape(x, &[&vec![1; rank.saturating_sub(own.len())], &*own].concat())
    }

    /// The operand and the order of the transposition that gives `x`.
    fn as_transposed(&self, x: Operand) -> Option<(Operand, &[usize])> {
        let call = self.made_by(x, "transpose")?;
        match (&call.args[..], &call.options[..]) {
            ([(_, Arg::Operand(source))], [(_, Arg::Sizes(order))]) => Some((*source, order)),
            _ => None,
        }
    }

    /// Whether `x` is a transposition of something with its channels last, which readers had better work on.
    pub fn has_channels_last(&self, x: Operand) -> bool {
        self.as_transposed(x).is_some_and(|(_, order)| order.len() > 2 && *order == channels_first(order.len()))
    }

    pub fn transpose(&mut self, x: Operand, order: &[usize]) -> Operand {
        if let Some((source, earlier)) = self.as_transposed(x) {
            return self.transpose(source, &permuted(earlier, order));
        }
        if let Some((_, turned)) = self.step(x).turned.as_ref().filter(|(known, _)| known == order) {
            return *turned;
        }
        let own = self.shape(x);
        let shape = permuted(&own, order);
        let (fewest, short_order) = simplified(&own, order);
        let result = if fewest.len() < 2 {
            self.reshape(x, &shape)
        } else if let Some(tensor) = self.tensor(x) {
            self.formed(&tensor, Form::Transposed(order.to_vec()), self.dtype(x), &shape)
        } else if own.len() > self.limits.highest_rank("transpose", "input").max(fewest.len()) {
            let merged = self.reshape(x, &fewest);
            let turned = self.transpose(merged, &short_order);
            self.reshape(turned, &shape)
        } else {
            self.moved("transpose", x, &[], &[("permutation", Arg::sizes(order))], &shape)
        };
        self.steps[x.0].turned = Some((order.to_vec(), result));
        self.rearranged(result, x)
    }

    /// Swaps the last two axes.
    pub fn swapped(&mut self, x: Operand) -> Operand {
        let rank = self.shape(x).len();
        self.transpose(x, &(0..rank - 2).chain([rank - 1, rank - 2]).collect::<Vec<_>>())
    }

    pub fn expand(&mut self, x: Operand, shape: &[usize]) -> Operand {
        if self.count(x) == super::count(shape) {
            return self.reshape(x, shape);
        }
        let result = self.moved("expand", x, &[("newShape", Arg::sizes(shape))], &[], shape);
        self.rearranged(result, x)
    }

    pub fn slice(&mut self, x: Operand, spans: &[Span]) -> Operand {
        let shape: Vec<usize> = spans.iter().map(|span| span.length).collect();
        let strides: Vec<usize> = spans.iter().map(|span| span.step.unsigned_abs() as usize).collect();
        let sizes: Vec<usize> =
            shape.iter().zip(&strides).map(|(length, stride)| length.saturating_sub(1) * stride + 1).collect();
        let lowest = |(span, size): (&Span, &usize)| if span.step < 0 { span.start + 1 - size } else { span.start };
        let starts: Vec<usize> = spans.iter().zip(&sizes).map(lowest).collect();
        let kept = if *self.shape(x) == shape {
            x
        } else if let Some(tensor) = self.tensor(x) {
            let kept = self.computed(sliced(tensor, &starts, &sizes, &strides), self.dtype(x), &shape);
            if self.dtype(x).is_float() { self.cast(kept, self.dtype(x)) } else { kept }
        } else {
            let args = [("starts", Arg::Sizes(starts)), ("sizes", Arg::Sizes(sizes))];
            self.moved("slice", x, &args, &[("strides", Arg::Sizes(strides))], &shape)
        };
        // Strides are positive, so a negative step reads the same elements forwards and turns them round.
        let reversed: Vec<usize> = (0..spans.len()).filter(|&axis| spans[axis].step < 0).collect();
        if reversed.is_empty() {
            kept
        } else {
            self.moved("reverse", kept, &[], &[("axes", Arg::Sizes(reversed))], &shape)
        }
    }

    /// Keeps `length` elements of one axis.
    pub fn part(&mut self, x: Operand, axis: usize, start: usize, length: usize) -> Operand {
        let mut spans: Vec<Span> = self.shape(x).iter().map(|&length| Span { start: 0, step: 1, length }).collect();
        spans[axis] = Span { start, step: 1, length };
        self.slice(x, &spans)
    }

    pub fn concat(&mut self, parts: &[Operand], axis: usize) -> Operand {
        if let [only] = parts {
            return *only;
        }
        if parts.len() > MAX_PARTS {
            let joined: Vec<Operand> = parts.chunks(MAX_PARTS).map(|parts| self.concat(parts, axis)).collect();
            return self.concat(&joined, axis);
        }
        let (carried, bounds) = self.carried("concat", "inputs", parts);
        let mut shape = self.shape(parts[0]).to_vec();
        shape[axis] = parts.iter().map(|&part| self.shape(part)[axis]).sum();
        let dtype = self.dtype(carried[0]);
        let result =
            self.call("concat", &[("inputs", Arg::Operands(carried)), ("axis", Arg::size(axis))], &[], dtype, &shape);
        self.landed(result, parts[0], bounds)
    }

    /// Picks along `axis` by a list of valid `indices`.
    pub fn gather(&mut self, x: Operand, axis: usize, indices: Operand) -> Operand {
        let mut shape = self.shape(x).to_vec();
        shape[axis] = self.count(indices);
        // No other type of index is promised.
        let indices = self.cast(indices, DType::I32);
        let indices = self.reshape(indices, &shape[axis..=axis]);
        self.moved("gather", x, &[("indices", Arg::Operand(indices))], &[("axis", Arg::size(axis))], &shape)
    }

    /// Adds `value` before and after each axis.
    pub fn pad(&mut self, x: Operand, pads: &[[usize; 2]], option: Named) -> Operand {
        if pads.iter().all(|&pads| pads == [0, 0]) {
            return x;
        }
        let shape: Vec<usize> =
            self.shape(x).iter().zip(pads).map(|(size, [before, after])| size.saturating_add(before + after)).collect();
        let side = |side: usize| Arg::Sizes(pads.iter().map(|pads| pads[side]).collect());
        let filler = match option.1 {
            Arg::Number(value) => {
                self.table(if self.dtype(x).is_float() { self.dtype(x) } else { DType::I64 }, &[], &|_| value)
            }
            _ => x,
        };
        let (carried, bounds) = self.carried("pad", "input", &[x, filler]);
        let args = [("beginningPadding", side(0)), ("endingPadding", side(1))];
        let result = self.apply("pad", carried[0], &args, &[option], &shape);
        self.landed(result, x, bounds)
    }

    /// Converts as WebNN does: integers wrap, and floats truncate.
    pub fn cast(&mut self, x: Operand, to: DType) -> Operand {
        let (from, shape, bounds) = (self.dtype(x), self.shape(x), self.bounds(x));
        if from == to {
            return x;
        }
        let keeps_values = !from.is_float() && bounds.fit(to) && to != DType::F16;
        if let [source] = self.operands_of(x, "cast")[..]
            && keeps_values
            && !self.dtype(source).is_float()
            && self.bounds(source).fit(from)
        {
            return self.cast(source, to);
        }
        if self.count(x) <= SMALL
            && let Some(tensor) = self.tensor(x)
        {
            // Not `constant`, which might choose the type that this came from.
            return match Constant::converted(&tensor, to) {
                Ok(tensor) => {
                    let constant = self.formed(&tensor, Form::Plain, to, &shape);
                    self.bounded(constant, Bounds::of_elements(&tensor))
                }
                Err(error) => self.refuse(error, &[], to, &shape),
            };
        }
        if let (Source::Constant(weights), DType::F16, DType::F32) = (&self.step(x).source, from, to) {
            return self.push(Source::Constant(weights.clone()), to, &shape);
        }
        let result = self.call("cast", &[("input", Arg::Operand(x)), ("type", Arg::Word(to.name()))], &[], to, &shape);
        match (from.is_float(), to.is_float()) {
            _ if keeps_values => self.rearranged(result, x),
            (true, false) if bounds.fit(to) => self.bounded(result, Bounds(bounds.0.trunc(), bounds.1.trunc())),
            _ => result,
        }
    }
}

fn sliced(tensor: Tensor, starts: &[usize], sizes: &[usize], strides: &[usize]) -> Result<Tensor> {
    let list = |at: &dyn Fn(usize) -> usize| {
        Tensor::from_ints(
            DType::I64,
            &[starts.len()],
            &(0..starts.len()).map(|axis| at(axis) as i64).collect::<Vec<_>>(),
        )
    };
    let (begins, ends) = (list(&|axis| starts[axis])?, list(&|axis| starts[axis] + sizes[axis])?);
    evaluate(&Prim::Slice, vec![tensor, begins, ends, list(&|axis| axis)?, list(&|axis| strides[axis])?])
}

#[test]
fn transpositions_lose_unit_axes_and_join_neighbours() {
    assert_eq!(simplified(&[1, 2, 3, 4], &[0, 2, 3, 1]), (vec![2, 12], vec![1, 0]));
    assert_eq!(simplified(&[2, 1, 3], &[1, 0, 2]), (vec![6], vec![0]));
    assert_eq!(simplified(&[2, 3, 4], &[2, 1, 0]), (vec![2, 3, 4], vec![2, 1, 0]));
}
