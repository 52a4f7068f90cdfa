//! Finds the refusals that others would lead to, since each round of them reads the model again.

use crate::support::{Abilities, bytes_of};
use weft_graph::hash::HashSet;
use weft_graph::{Graph, Node, Specialized, Value};

/// A tensor that fits no buffer may pass between two nodes as an expression, but not once one of them has moved.
pub fn spread(refusals: &mut Vec<(usize, String)>, graph: &Graph, specialized: &Specialized, abilities: &Abilities) {
    let limit = abilities.largest_buffer;
    let is_too_large = |value: &&Value| {
        let fact = &specialized.facts[value.0];
        fact.count().size().is_some_and(|count| bytes_of(fact.dtype, count as u64) > limit.into())
    };
    let live = graph.nodes.iter().zip(&specialized.live).filter(|(_, live)| **live).map(|(node, _)| node);
    let touched = |node: &Node| Vec::from_iter(node.inputs.iter().chain(&node.outputs).filter(is_too_large).copied());
    let nodes: Vec<(usize, Vec<Value>)> = live.map(|node| (node.origin, touched(node))).collect();
    let mut moved: HashSet<usize> = refusals.iter().map(|(origin, _)| *origin).collect();
    let (mut crosses, mut has_spread) = (vec![false; graph.facts.len()], true);
    while std::mem::take(&mut has_spread) {
        for (origin, values) in nodes.iter().chain(nodes.iter().rev()) {
            if values.iter().any(|value| crosses[value.0]) && moved.insert(*origin) {
                refusals.push((*origin, abilities.too_large()));
                has_spread = true;
            }
            if moved.contains(origin) {
                values.iter().for_each(|value| has_spread |= !std::mem::replace(&mut crosses[value.0], true));
            }
        }
    }
}
