//! A graph of primitives in single-assignment form.

use crate::{Fact, Prim, Tensor};
use std::fmt;

/// An index into [`Graph::facts`]. A value is an input, a node's output, or a constant, which has no producer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(pub usize);

/// The node of the model that some primitives came from.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Origin {
    pub name: String,
    pub op_type: String,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.name.is_empty() {
            true => write!(f, "an unnamed {} node", self.op_type),
            false => write!(f, "node \"{}\" ({})", self.name, self.op_type),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub prim: Prim,
    pub inputs: Vec<Value>,
    pub outputs: Vec<Value>,
    /// An index into the model's list of origins, which its subgraphs share.
    pub origin: usize,
}

/// Nodes are in an order in which they can run. An output may also be an input, a constant or another output.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Graph {
    pub facts: Vec<Fact>,
    pub nodes: Vec<Node>,
    pub inputs: Vec<Value>,
    pub outputs: Vec<Value>,
}

impl Graph {
    pub fn fact(&self, value: Value) -> &Fact {
        &self.facts[value.0]
    }

    pub fn constant(&self, value: Value) -> Option<&Tensor> {
        self.fact(value).constant.as_ref()
    }

    /// For each value, how many times nodes and the graph's outputs read it.
    pub fn use_counts(&self) -> Vec<usize> {
        let mut counts = vec![0; self.facts.len()];
        for value in self.nodes.iter().flat_map(|node| &node.inputs).chain(&self.outputs) {
            counts[value.0] += 1;
        }
        counts
    }

    /// For each value, the index of the node that computes it.
    pub fn producers(&self) -> Vec<Option<usize>> {
        let mut producers = vec![None; self.facts.len()];
        for (index, node) in self.nodes.iter().enumerate() {
            for value in &node.outputs {
                producers[value.0] = Some(index);
            }
        }
        producers
    }

    /// The outputs that `wanted` marks.
    pub fn wanted_outputs(&self, wanted: &[bool]) -> Vec<Value> {
        self.outputs.iter().zip(wanted).filter(|(_, wanted)| **wanted).map(|(&output, _)| output).collect()
    }

    /// For each value, whether any of `roots` depends on it.
    pub fn needed_by(&self, roots: &[Value]) -> Vec<bool> {
        let mut needed = vec![false; self.facts.len()];
        roots.iter().for_each(|root| needed[root.0] = true);
        for node in self.nodes.iter().rev() {
            if node.outputs.iter().any(|output| needed[output.0]) {
                node.inputs.iter().for_each(|input| needed[input.0] = true);
            }
        }
        needed
    }

    /// Drops the nodes that no output depends on, and frees the constants that nothing reads.
    pub fn prune(&mut self) {
        let needed = self.needed_by(&self.outputs);
        self.nodes.retain(|node| node.outputs.iter().any(|output| needed[output.0]));
        for (fact, _) in self.facts.iter_mut().zip(needed).filter(|(_, needed)| !needed) {
            fact.constant = None;
        }
    }
}
