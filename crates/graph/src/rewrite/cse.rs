//! Common subexpression elimination: the same node, an equal constant, or the same list of sizes.

use super::pass::Pass;
use crate::hash::HashMap;
use crate::{Fact, Identity, Prim, Tensor, Value};
use std::hash::{Hash, Hasher};
use std::mem::discriminant;

/// How many values with one key are remembered. The bound keeps a look-up short whatever the graph.
const KEPT: usize = 8;
/// Smaller constants are not worth sharing between graphs.
const MIN_WEIGHT_BYTES: usize = 1024;

/// The latest values under each key. Equal keys only suggest equal values.
pub type Recent = HashMap<u64, Vec<Value>>;

/// The large constants that are alive anywhere in a model, so that two branches that fold a weight in the same way go
/// on sharing it.
#[derive(Default)]
pub struct Weights(HashMap<u64, Identity>);

impl Weights {
    pub fn shared(&mut self, tensor: Tensor) -> Tensor {
        if tensor.byte_length() < MIN_WEIGHT_BYTES {
            return tensor;
        }
        let key = constant_key(&tensor);
        self.0.get(&key).and_then(|known| known.twin_of(&tensor)).unwrap_or_else(|| {
            self.0.insert(key, tensor.identity());
            tensor
        })
    }
}

/// Quick and weak, which is enough for a key that is checked afterwards.
struct Mixer(u64);

impl Hasher for Mixer {
    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes.iter().fold(self.0, |state, &byte| (state ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3));
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

fn key(parts: impl Hash) -> u64 {
    let mut mixer = Mixer(1);
    parts.hash(&mut mixer);
    mixer.finish()
}

fn constant_key(tensor: &Tensor) -> u64 {
    key((tensor.dtype(), tensor.shape(), tensor.digest()))
}

/// The key of a value whose every element is a known number or a known size.
fn elements_key(fact: &Fact) -> Option<u64> {
    match (&fact.constant, &fact.elements) {
        (Some(tensor), _) if tensor.dtype().is_plain() => Some(constant_key(tensor)),
        (None, Some(sizes)) if !sizes.iter().any(|size| size.is_unknown()) => Some(key((&fact.shape, sizes))),
        _ => None,
    }
}

fn node_key(prim: &Prim, inputs: &[Value]) -> u64 {
    key((discriminant(prim), inputs))
}

/// Whether two facts settle every element, and alike.
fn same_elements(a: &Fact, b: &Fact) -> bool {
    let same_constant = match (&a.constant, &b.constant) {
        (Some(a), Some(b)) => a.identity() == b.identity() || a == b,
        (a, b) => a.is_none() && b.is_none(),
    };
    a.dtype == b.dtype && a.shape == b.shape && a.elements == b.elements && same_constant
}

impl Pass<'_, '_> {
    fn find(&self, key: u64, matches: &dyn Fn(Value) -> bool) -> Option<Value> {
        self.recent.get(&key)?.iter().copied().find(|&value| self.is_live(value) && matches(value))
    }

    fn remember(&mut self, key: u64, value: Value) {
        let mut values = self.recent.remove(&key).unwrap_or_default();
        values.retain(|&value| self.is_live(value));
        values.truncate(KEPT - 1);
        values.insert(0, value);
        self.recent.insert(key, values);
    }

    /// Stops offering a list of sizes for sharing.
    pub fn forget(&mut self, list: Value) {
        elements_key(self.fact(list)).and_then(|key| self.recent.remove(&key));
    }

    /// The outputs of a node that does the same work.
    pub(super) fn same_node(&self, prim: &Prim, inputs: &[Value]) -> Option<Vec<Value>> {
        let is_same = |value| self.producer(value).is_some_and(|node| node.inputs == inputs && node.prim == *prim);
        Some(self.producer(self.find(node_key(prim, inputs), &is_same)?)?.outputs.clone())
    }

    /// An older value with the same elements as a new one, or else the new one, which is then remembered.
    pub(super) fn shared(&mut self, value: Value) -> Value {
        let fact = self.fact(value);
        let by_elements = elements_key(fact);
        if let Some(older) = by_elements.and_then(|key| self.find(key, &|old| same_elements(self.fact(old), fact))) {
            return older;
        }
        let node = self.producer(value).filter(|node| node.prim.is_foldable() && node.outputs[0] == value);
        if let Some(key) = by_elements.or(node.map(|node| node_key(&node.prim, &node.inputs))) {
            self.remember(key, value);
        }
        value
    }
}
