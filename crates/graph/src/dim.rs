//! Sizes that may not be known until a run.
//!
//! A size is a whole number times a few symbols. That is enough to follow `batch * heads` through a reshape and back,
//! and keeps the type `Copy`. Anything harder is unknown, and is worked out when the real shapes arrive.

use std::fmt;
use std::sync::atomic::{AtomicU32, Ordering};

const MAX_SYMBOLS: usize = 4;
const NO_SYMBOLS: [u32; MAX_SYMBOLS] = [0; MAX_SYMBOLS];
const UNKNOWN_SYMBOLS: [u32; MAX_SYMBOLS] = [u32::MAX; MAX_SYMBOLS];

/// A size, or an element of a small integer tensor. Symbols stand for sizes, so they are never negative.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Dim {
    factor: i64,
    /// Largest first, padded with zeros.
    symbols: [u32; MAX_SYMBOLS],
}

impl Dim {
    /// Equal to itself under `==`; use [`Dim::same`] to ask whether two sizes are surely one.
    pub const UNKNOWN: Dim = Dim { factor: 1, symbols: UNKNOWN_SYMBOLS };
    pub const ONE: Dim = Dim::fixed(1);

    pub const fn fixed(value: i64) -> Dim {
        Dim { factor: value, symbols: NO_SYMBOLS }
    }

    /// A symbol that differs from every other, in every graph.
    pub fn fresh() -> Dim {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        Dim { factor: 1, symbols: [NEXT.fetch_add(1, Ordering::Relaxed) % (u32::MAX - 1) + 1, 0, 0, 0] }
    }

    pub fn value(self) -> Option<i64> {
        (self.symbols[0] == 0).then_some(self.factor)
    }

    pub fn size(self) -> Option<usize> {
        self.value()?.try_into().ok()
    }

    pub fn is_unknown(self) -> bool {
        self.symbols[0] == u32::MAX
    }

    /// Whether this can be trusted not to be negative.
    pub fn is_size(self) -> bool {
        !self.is_unknown() && self.factor >= 0
    }

    /// Whether the two are equal on every run.
    pub fn same(self, other: Dim) -> bool {
        self == other && !self.is_unknown()
    }

    /// Whether the two differ on every run.
    pub fn differs(self, other: Dim) -> bool {
        self.value().is_some() && other.value().is_some() && self != other
    }

    fn symbols(&self) -> impl Iterator<Item = u32> {
        self.symbols.into_iter().take_while(|&symbol| symbol != 0)
    }

    pub fn times(self, other: Dim) -> Dim {
        let Some(factor) = self.factor.checked_mul(other.factor) else { return Dim::UNKNOWN };
        if factor == 0 || self.symbols[0] | other.symbols[0] == 0 {
            return Dim::fixed(factor);
        }
        let mut symbols = self.symbols;
        for symbol in other.symbols() {
            if symbols[MAX_SYMBOLS - 1] != 0 {
                return Dim::UNKNOWN;
            }
            let place = symbols.partition_point(|&held| held > symbol);
            symbols.copy_within(place..MAX_SYMBOLS - 1, place + 1);
            symbols[place] = symbol;
        }
        if symbols[0] == u32::MAX { Dim::UNKNOWN } else { Dim { factor, symbols } }
    }

    pub fn plus(self, other: Dim) -> Dim {
        match self.factor.checked_add(other.factor) {
            _ if other.factor == 0 => self,
            _ if self.factor == 0 => other,
            _ if self.is_unknown() || self.symbols != other.symbols => Dim::UNKNOWN,
            Some(0) => Dim::fixed(0),
            Some(factor) => Dim { factor, ..self },
            None => Dim::UNKNOWN,
        }
    }

    /// The quotient where it is exact, and otherwise unknown.
    pub fn over(self, other: Dim) -> Dim {
        if self.is_unknown() || self.factor.checked_rem(other.factor) != Some(0) {
            return Dim::UNKNOWN;
        }
        let mut symbols = self.symbols;
        for symbol in other.symbols() {
            let Some(place) = symbols.iter().position(|&held| held == symbol) else { return Dim::UNKNOWN };
            symbols.copy_within(place + 1.., place);
            symbols[MAX_SYMBOLS - 1] = 0;
        }
        Dim { factor: self.factor / other.factor, symbols }
    }

    pub fn product(dims: &[Dim]) -> Dim {
        dims.iter().fold(Dim::ONE, |product, &dim| product.times(dim))
    }
}

impl From<usize> for Dim {
    fn from(size: usize) -> Dim {
        Dim::fixed(size as i64)
    }
}

impl fmt::Debug for Dim {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.value() {
            Some(value) => write!(f, "{value}"),
            None => f.write_str("?"),
        }
    }
}

#[test]
fn products_divide_back_and_the_rest_is_unknown() {
    let (batch, length) = (Dim::fresh(), Dim::fresh());
    let all = Dim::product(&[length, Dim::fixed(384), batch]);
    assert!(all.over(batch.times(Dim::fixed(32))).same(length.times(Dim::fixed(12))));
    assert!(all.over(Dim::fixed(5)).is_unknown());
    assert!(all.over(Dim::UNKNOWN).is_unknown());
    assert!(batch.plus(length).is_unknown());
    assert!(batch.plus(batch).same(batch.times(Dim::fixed(2))));
    assert!(Dim::fixed(2).times(Dim::UNKNOWN).is_unknown());
    assert!(Dim::fixed(i64::MAX).times(Dim::fixed(2)).is_unknown());
}
