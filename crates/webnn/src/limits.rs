//! What a context says that it can do: the answer of `opSupportLimits()`.

use weft_graph::{DType, Result, ensure, error};

/// What one operand of one operator may be. A graph's edges are the operators `input`, `constant` and `output`, each
/// with one unnamed operand.
pub struct Support {
    pub op: String,
    pub operand: String,
    pub types: Vec<DType>,
    pub ranks: [usize; 2],
}

pub struct Limits {
    /// Sorted by operator.
    supports: Vec<Support>,
    pub prefers_channels_last: bool,
    pub most_bytes: f64,
    /// Whether the work may run on a GPU or an NPU, where float16 is faster than float32.
    pub is_accelerated: bool,
}

impl Limits {
    pub fn new(prefers_channels_last: bool, most_bytes: f64) -> Limits {
        Limits { supports: Vec::new(), prefers_channels_last, most_bytes, is_accelerated: true }
    }

    pub fn add(&mut self, support: Support) {
        self.supports.insert(self.first_of(&support.op), support);
    }

    fn first_of(&self, op: &str) -> usize {
        self.supports.partition_point(|support| *support.op < *op)
    }

    fn operands(&self, op: &str) -> &[Support] {
        let rest = &self.supports[self.first_of(op)..];
        &rest[..rest.partition_point(|support| support.op == op)]
    }

    fn find(&self, op: &str, operand: &str) -> Option<&Support> {
        self.operands(op).iter().find(|support| support.operand == operand)
    }

    pub fn takes(&self, op: &str, operand: &str, dtype: DType) -> bool {
        self.find(op, operand).is_some_and(|support| support.types.contains(&dtype))
    }

    pub fn highest_rank(&self, op: &str, operand: &str) -> usize {
        self.find(op, operand).map_or(0, |support| support.ranks[1])
    }

    /// The error says what the context does support.
    pub fn check(&self, op: &str, operand: &str, dtype: DType, rank: usize) -> Result<()> {
        let Support { types, ranks: [lowest, highest], .. } =
            self.find(op, operand).ok_or_else(|| error!("the context has no {op} operator"))?;
        let dot = if operand.is_empty() { "" } else { "." };
        if !types.contains(&dtype) {
            let names: Vec<&str> = types.iter().map(|dtype| dtype.name()).collect();
            let names = if names.is_empty() { "no type".into() } else { names.join(", ") };
            return Err(error!("{op}{dot}{operand} cannot be {dtype}; the context supports {names}"));
        }
        ensure!(
            (*lowest..=*highest).contains(&rank),
            "{op}{dot}{operand} cannot have rank {rank}; the context supports ranks {lowest} to {highest}"
        );
        Ok(())
    }

    /// The type in which `dtype` enters or leaves a graph by `edge`. Integers that the context lacks travel in a type
    /// that it has, and the host converts them.
    pub fn wire(&self, edge: &str, dtype: DType) -> DType {
        let natural = natural(dtype);
        let substitutes: &[DType] = match dtype.bits() {
            _ if dtype.is_float() || !dtype.is_plain() => &[],
            2 | 4 => &[DType::I8, DType::I32],
            _ => &[DType::I32],
        };
        // Few operators take the narrowest types, so those are only worth it for what is already on the context.
        let own = (dtype.bits() >= 8).then_some(natural);
        own.into_iter().chain(substitutes.iter().copied()).find(|&wire| self.takes(edge, "", wire)).unwrap_or(natural)
    }
}

/// The type of an `MLTensor` that holds `dtype`.
pub fn natural(dtype: DType) -> DType {
    if dtype == DType::Bool { DType::U8 } else { dtype }
}
