//! What is known of a step's values. That lets int64 use int32's operators, and keeps bad indices from passing unseen:
//! WebNN clamps them where ONNX fails. What cannot be proved is assumed, and checked on every run.

use super::{Operand, Recipe};
use weft_graph::{Binary, DType, Reduction, Tensor};

/// Every whole number up to this is a float32.
pub const EXACT_IN_FLOAT: f64 = (1 << 24) as f64;

/// The least and the greatest value, NaN aside.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bounds(pub f64, pub f64);

impl Bounds {
    pub const BOOLEAN: Bounds = Bounds(0.0, 1.0);

    pub fn of(dtype: DType) -> Bounds {
        match dtype.integer_range() {
            Some([low, high]) => Bounds(low, high),
            None if dtype == DType::Bool => Bounds::BOOLEAN,
            None => Bounds(f64::NEG_INFINITY, f64::INFINITY),
        }
    }

    pub fn of_elements(tensor: &Tensor) -> Bounds {
        let values = (0..tensor.count()).map(|index| tensor.float_at(index));
        values.fold(Bounds(f64::INFINITY, f64::NEG_INFINITY), |bounds, value| bounds.or(Bounds(value, value)))
    }

    pub fn or(self, other: Bounds) -> Bounds {
        Bounds(self.0.min(other.0), self.1.max(other.1))
    }

    pub fn and(self, other: Bounds) -> Bounds {
        Bounds(self.0.max(other.0), self.1.min(other.1))
    }

    pub fn within(self, other: Bounds) -> bool {
        other.0 <= self.0 && self.1 <= other.1
    }

    pub fn magnitude(self) -> f64 {
        self.1.max(-self.0)
    }

    /// Whether `dtype` holds every whole number here.
    pub fn fit(self, dtype: DType) -> bool {
        if dtype.is_float() { self.magnitude() <= EXACT_IN_FLOAT } else { self.within(Bounds::of(dtype)) }
    }

    pub fn plus(self, other: Bounds) -> Bounds {
        Bounds(self.0 + other.0, self.1 + other.1)
    }

    pub fn times(self, other: Bounds) -> Bounds {
        let by = |factor: f64| Bounds((self.0 * factor).min(self.1 * factor), (self.0 * factor).max(self.1 * factor));
        by(other.0).or(by(other.1))
    }

    pub fn negated(self) -> Bounds {
        Bounds(-self.1, -self.0)
    }
}

/// What it means when an assumption does not hold.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Breach {
    /// The run fails, as it would anywhere: an index is out of range for an axis of this size.
    Index(usize),
    DivisionByZero,
    /// The model is sound, but this backend would get it wrong, for this reason.
    Unsupported(&'static str),
}

#[derive(Clone)]
pub struct Assumption {
    pub origin: usize,
    pub breach: Breach,
    pub bounds: Bounds,
    /// The input that the host can check before a run, or else a flag that the graph raises.
    pub witness: Result<usize, Operand>,
}

impl Recipe {
    pub fn bounds(&self, x: Operand) -> Bounds {
        self.step(x).bounds
    }

    /// Notes that `x` is within `bounds`.
    pub fn bounded(&mut self, x: Operand, bounds: Bounds) -> Operand {
        self.steps[x.0].bounds = self.bounds(x).and(bounds);
        x
    }

    /// Has each run check that the values of `x` are within `bounds`.
    pub fn assume(&mut self, x: Operand, bounds: Bounds, breach: Breach) -> Operand {
        let known = self.bounds(x);
        if known.within(bounds) {
            return x;
        }
        match self.step(x).fed_by {
            Some(input) => {
                self.assumptions.push(Assumption { origin: self.origin, breach, bounds, witness: Ok(input) })
            }
            None => {
                // The check can itself assume nothing. If no type serves, the limits will refuse the comparison.
                let carrier = self.carrier("lesser", "a", self.dtype(x), known).unwrap_or(self.dtype(x));
                let (value, held) = (self.cast(x, carrier), Bounds::of(carrier));
                let [low, high] = [bounds.0, bounds.1].map(|end| {
                    let end = self.table(carrier, &[], &|_| end.clamp(held.0, held.1));
                    self.cast(end, carrier)
                });
                let (below, above) = (self.lesser(value, low), self.lesser(high, value));
                let outside = self.binary(Binary::Or, below, above);
                self.assume_none(outside, breach);
            }
        }
        // A run that breaks this is thrown away, so it may hold for earlier readers too.
        self.bounded(x, bounds)
    }

    /// Has each run check that none of the booleans in `flags` is true.
    pub fn assume_none(&mut self, flags: Operand, breach: Breach) {
        let flat = self.reshape(flags, &[self.count(flags)]);
        let any = self.reduce(Reduction::Max, flat, &[0], DType::Bool);
        let witness = Err(self.cast(any, DType::I32));
        if self.assumptions.iter().all(|known| known.witness != witness) {
            self.assumptions.push(Assumption { origin: self.origin, breach, bounds: Bounds::BOOLEAN, witness });
        }
    }

    /// Assumes that a 64-bit `x` is small enough for an operator that takes only 32 bits.
    pub fn assume_small(&mut self, x: Operand, magnitude: f64) -> Operand {
        let reason = "its integers grew past what the context's 32-bit operator can take";
        self.assume(x, Bounds(-magnitude, magnitude), Breach::Unsupported(reason))
    }
}
