//! Steps that are one WebNN operator, in a type and at a rank that the context takes. They mean what WebNN means.

use super::{Arg, Bounds, Breach, MAX_TERMS, Named, Operand, Recipe};
use weft_graph::{Binary, DType, Reduction};

/// The most that two terms can be if their sum is to fit in 32 bits.
pub const HALF_RANGE: f64 = (i32::MAX / 2) as f64;
/// The most that two factors can be if their product is to fit in 32 bits.
const HALF_WIDTH: f64 = 46340.0;

pub fn broadcast(a: &[usize], b: &[usize]) -> Vec<usize> {
    let (long, short) = if a.len() < b.len() { (b, a) } else { (a, b) };
    let mut shape = long.to_vec();
    shape.iter_mut().rev().zip(short.iter().rev()).for_each(|(size, &other)| *size = other.max(*size));
    shape
}

impl Recipe {
    pub fn broadcast(&self, a: Operand, b: Operand) -> Vec<usize> {
        broadcast(&self.step(a).shape, &self.step(b).shape)
    }

    /// Calls an operator that broadcasts. Past its highest rank, neighbouring axes that broadcast alike are joined.
    fn elementwise(
        &mut self,
        op: &'static str,
        names: &[&'static str],
        operands: &[Operand],
        options: &[Named],
        dtype: DType,
    ) -> Operand {
        let shape = operands.iter().fold(Vec::new(), |shape, &operand| broadcast(&shape, &self.step(operand).shape));
        let mut operands = operands.to_vec();
        let mut joined = shape.clone();
        if shape.len() > self.limits.highest_rank(op, names[0]) {
            operands.iter_mut().for_each(|operand| *operand = self.ranked(*operand, shape.len()));
            let axes: Vec<usize> = (0..shape.len()).filter(|&axis| shape[axis] != 1).collect();
            let shapes: Vec<_> = operands.iter().map(|&operand| self.shape(operand)).collect();
            let alike = |&a: &usize, &b: &usize| shapes.iter().all(|own| (own[a] == 1) == (own[b] == 1));
            let join = |own: &[usize]| -> Vec<usize> {
                axes.chunk_by(alike).map(|run| run.iter().map(|&axis| own[axis]).product()).collect()
            };
            operands.iter_mut().zip(&shapes).for_each(|(operand, own)| *operand = self.reshape(*operand, &join(own)));
            joined = join(&shape);
        }
        let args: Vec<Named> =
            names.iter().zip(operands).map(|(&name, operand)| (name, Arg::Operand(operand))).collect();
        let result = self.call(op, &args, options, dtype, &joined);
        self.reshape(result, &shape)
    }

    /// A function of floats.
    pub fn function(&mut self, op: &'static str, x: Operand, options: &[Named]) -> Operand {
        let (carried, _) = self.carried(op, "input", &[x]);
        let result = self.elementwise(op, &["input"], &carried, options, self.dtype(carried[0]));
        self.cast(result, self.dtype(x))
    }

    /// `alpha * x + beta`
    pub fn linear(&mut self, x: Operand, alpha: f64, beta: f64) -> Operand {
        self.function("linear", x, &[("alpha", Arg::Number(alpha)), ("beta", Arg::Number(beta))])
    }

    pub fn clamp(&mut self, x: Operand, Bounds(low, high): Bounds) -> Operand {
        // Chromium can lose the result of such a clamp after a product or another clamp. A reshape parts them.
        let x = if high == f64::INFINITY && low != 0.0 { self.distinct(x) } else { x };
        let result = self.function("clamp", x, &[("minValue", Arg::Number(low)), ("maxValue", Arg::Number(high))]);
        self.bounded(result, Bounds(low, high))
    }

    pub fn not(&mut self, x: Operand) -> Operand {
        let x = self.cast(x, DType::U8);
        let result = self.elementwise("logicalNot", &["a"], &[x], &[], DType::U8);
        self.bounded(result, Bounds::BOOLEAN)
    }

    /// `a < b`, in the type that they have.
    pub(super) fn lesser(&mut self, a: Operand, b: Operand) -> Operand {
        let result = self.elementwise("lesser", &["a", "b"], &[a, b], &[], DType::U8);
        self.bounded(result, Bounds::BOOLEAN)
    }

    /// Integers have 64 bits here. `And`, `Or` and `Xor` take booleans.
    pub fn binary(&mut self, op: Binary, a: Operand, b: Operand) -> Operand {
        self.wrapping(op, a, b, DType::I64)
    }

    pub fn with_number(&mut self, op: Binary, x: Operand, number: f64) -> Operand {
        let dtype = if self.dtype(x).is_float() { self.dtype(x) } else { DType::I64 };
        let number = self.table(dtype, &[], &|_| number);
        self.binary(op, x, number)
    }

    /// As [`Recipe::binary`], where integers wrap as `logical` does.
    pub fn wrapping(&mut self, op: Binary, a: Operand, b: Operand, logical: DType) -> Operand {
        let (x, y) = (self.bounds(a), self.bounds(b));
        let (name, bounds) = match op {
            Binary::Add => ("add", x.plus(y)),
            Binary::Sub => ("sub", x.plus(y.negated())),
            Binary::Mul => ("mul", x.times(y)),
            Binary::Div if x.0 >= 0.0 && y.0 >= 0.0 => ("div", Bounds(0.0, (x.1 / y.0.max(1.0)).floor())),
            Binary::Div => ("div", x.or(x.negated())),
            Binary::Min => ("min", Bounds(x.0.min(y.0), x.1.min(y.1))),
            Binary::Max => ("max", Bounds(x.0.max(y.0), x.1.max(y.1))),
            Binary::Equal => ("equal", Bounds::BOOLEAN),
            Binary::Less => ("lesser", Bounds::BOOLEAN),
            Binary::LessOrEqual => ("lesserOrEqual", Bounds::BOOLEAN),
            Binary::And => ("logicalAnd", Bounds::BOOLEAN),
            Binary::Or => ("logicalOr", Bounds::BOOLEAN),
            Binary::Xor => ("logicalXor", Bounds::BOOLEAN),
            _ => ("pow", Bounds::of(logical)),
        };
        let is_float = self.dtype(a).is_float();
        // Exporters clip to the ends of int64, which a context with 32 bits could not even hold.
        for (kept, own, other) in [(a, x, y), (b, y, x)].into_iter().filter(|_| !is_float) {
            if op == Binary::Min && own.1 < other.0 || op == Binary::Max && own.0 > other.1 {
                return self.expand(kept, &self.broadcast(a, b));
            }
        }
        let is_logical = matches!(op, Binary::And | Binary::Or | Binary::Xor);
        let operands = match op {
            _ if is_logical => vec![self.cast(a, DType::U8), self.cast(b, DType::U8)],
            Binary::Add | Binary::Sub | Binary::Mul if !is_float => {
                let Some(carrier) =
                    self.ring(name, "a", if self.is_constant(a) { b } else { a }, x.or(y).or(bounds), logical)
                else {
                    return self.in_32_bits(op, a, b, logical);
                };
                vec![self.cast(a, carrier), self.cast(b, carrier)]
            }
            _ => self.carried(name, "a", &[a, b]).0,
        };
        let dtype = if is_logical || op.is_comparison() { DType::U8 } else { self.dtype(operands[0]) };
        let result = self.elementwise(name, &["a", "b"], &operands, &[], dtype);
        match is_float {
            _ if op.is_comparison() => self.bounded(result, bounds),
            true => self.cast(result, self.dtype(a)),
            false => self.wrapped(result, a, bounds, logical),
        }
    }

    /// 64-bit arithmetic on a context that has none, for operands that each run checks to be small enough.
    fn in_32_bits(&mut self, op: Binary, a: Operand, b: Operand, logical: DType) -> Operand {
        let most = [(a, b), (b, a)].map(|(own, other)| {
            let other_size = self.bounds(other).magnitude().max(1.0);
            match op {
                Binary::Mul if other_size < HALF_WIDTH || self.is_constant(other) => (HALF_RANGE / other_size).floor(),
                Binary::Mul if !self.is_constant(own) => HALF_WIDTH,
                _ => HALF_RANGE,
            }
        });
        let (a, b) = (self.assume_small(a, most[0]), self.assume_small(b, most[1]));
        let result = self.wrapping(op, a, b, DType::I32);
        let reason = "an unsigned difference wraps, and the context has no 64-bit integers";
        self.assume(result, Bounds::of(logical), Breach::Unsupported(reason))
    }

    /// A type in which `op` can add or multiply integers that stay within `bounds`, or else wrap as `logical` does.
    /// There is none for 64 bits on a context that stops at 32.
    fn ring(&self, op: &str, name: &str, like: Operand, bounds: Bounds, logical: DType) -> Option<DType> {
        let exact = self.carrier(op, name, self.dtype(like), bounds).filter(|_| bounds.fit(logical));
        let wide = self.limits.takes(op, name, DType::I64).then_some(DType::I64);
        exact.or(if logical.bits() <= 32 { Some(DType::I32) } else { wide })
    }

    /// An integer result that would be within `bounds` if it could not wrap, as a value of `logical`.
    fn wrapped(&mut self, result: Operand, like: Operand, bounds: Bounds, logical: DType) -> Operand {
        if bounds.fit(logical) {
            return self.landed(
                result,
                like,
                if bounds.fit(self.dtype(result)) { bounds } else { Bounds::of(logical) },
            );
        }
        self.cast(result, logical)
    }

    pub fn select(&mut self, condition: Operand, then: Operand, otherwise: Operand) -> Operand {
        let (mut operands, bounds) = self.carried("where", "trueValue", &[then, otherwise]);
        operands.insert(0, self.cast(condition, DType::U8));
        let names = ["condition", "trueValue", "falseValue"];
        let result = self.elementwise("where", &names, &operands, &[], self.dtype(operands[1]));
        self.landed(result, then, bounds)
    }

    /// `x` where it is not negative, and `x * slope` elsewhere.
    pub fn prelu(&mut self, x: Operand, slope: Operand) -> Operand {
        self.elementwise("prelu", &["input", "slope"], &[x, slope], &[], self.dtype(x))
    }

    /// Reduces `axes` to size one. Integers wrap as `logical` does.
    pub fn reduce(&mut self, op: Reduction, x: Operand, axes: &[usize], logical: DType) -> Operand {
        let name = match op {
            Reduction::Sum => "reduceSum",
            Reduction::Mean => "reduceMean",
            Reduction::Product => "reduceProduct",
            Reduction::Min => "reduceMin",
            Reduction::Max => "reduceMax",
        };
        self.reduce_by(name, x, axes, logical)
    }

    pub fn reduce_by(&mut self, op: &'static str, x: Operand, axes: &[usize], logical: DType) -> Operand {
        let mut shape = self.shape(x).to_vec();
        axes.iter().for_each(|&axis| shape[axis] = 1);
        let options = [("axes", Arg::sizes(axes)), ("keepDimensions", Arg::Flag(true))];
        let terms = (self.count(x) / super::count(&shape).max(1)) as f64;
        match op {
            "reduceMin" | "reduceMax" => self.moved(op, x, &[], &options, &shape),
            "reduceProduct" => self.total(op, x, &[], &options, &shape, f64::INFINITY, logical),
            _ if terms > MAX_TERMS as f64 && self.dtype(x).is_float() => self.long_sum(op, x, axes),
            _ => self.total(op, x, &[], &options, &shape, terms, logical),
        }
    }

    /// A call whose results are no larger than sums of `terms` elements of `x`.
    #[expect(clippy::too_many_arguments, reason = "a call has five parts")]
    pub fn total(
        &mut self,
        op: &'static str,
        x: Operand,
        args: &[Named],
        options: &[Named],
        shape: &[usize],
        terms: f64,
        logical: DType,
    ) -> Operand {
        if self.dtype(x).is_float() {
            let (carried, _) = self.carried(op, "input", &[x]);
            let result = self.apply(op, carried[0], args, options, shape);
            return self.cast(result, self.dtype(x));
        }
        let reach = |own: Bounds| if terms.is_finite() { own.times(Bounds(0.0, terms)) } else { Bounds(-terms, terms) };
        if terms.is_finite() && self.ring(op, "input", x, reach(self.bounds(x)), logical).is_none() {
            // Half the range leaves room to add to the sum without another check.
            self.assume_small(x, (HALF_RANGE / terms).floor());
        }
        let bounds = reach(self.bounds(x));
        let carrier = self.ring(op, "input", x, bounds, logical).unwrap_or(DType::I64);
        let carried = self.cast(x, carrier);
        let result = self.apply(op, carried, args, options, shape);
        self.wrapped(result, x, bounds, logical)
    }
}
