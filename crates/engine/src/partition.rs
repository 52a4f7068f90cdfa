//! Cuts a graph into segments, which a backend can plan ahead, and the nodes between them that the host runs.
//!
//! A cut falls at control flow, at a host node, and where computed data decides a shape.

use std::collections::HashMap;
use weft_graph::{Graph, Node, Prim, Value};

/// An earlier result may decide a segment's shapes through arithmetic if it has no more elements than this.
const GUARD_LIMIT: usize = 64;

pub enum Piece {
    Segment(Graph),
    Node(Node),
}

/// A piece, and the values of the whole graph that it reads and gives.
pub struct Part {
    pub piece: Piece,
    pub inputs: Vec<Value>,
    pub outputs: Vec<Value>,
}

/// Takes the graph's nodes, and gives them back as parts, in an order in which they can run.
pub fn partition(graph: &mut Graph) -> Vec<Part> {
    let groups = group(std::mem::take(&mut graph.nodes), graph);
    let mut last_reader = vec![0; graph.facts.len()];
    for (index, nodes) in groups.iter().enumerate() {
        nodes.iter().flat_map(|node| &node.inputs).for_each(|input| last_reader[input.0] = index);
    }
    graph.outputs.iter().for_each(|output| last_reader[output.0] = groups.len());
    let part = |(index, mut nodes): (usize, Vec<Node>)| {
        if runs_on_host(&nodes[0], graph) {
            let node = nodes.remove(0);
            return Part { inputs: node.inputs.clone(), outputs: node.outputs.clone(), piece: Piece::Node(node) };
        }
        extract(nodes, graph, |value| last_reader[value.0] > index)
    };
    groups.into_iter().enumerate().map(part).collect()
}

fn runs_on_host(node: &Node, graph: &Graph) -> bool {
    matches!(node.prim, Prim::If { .. } | Prim::Loop { .. } | Prim::Host(_))
        || node.inputs.iter().chain(&node.outputs).any(|&value| !graph.fact(value).dtype.is_plain())
}

fn group(nodes: Vec<Node>, graph: &Graph) -> Vec<Vec<Node>> {
    let mut groups = Vec::new();
    let mut open: Vec<Node> = Vec::new();
    // Segments are numbered from 1, so that 0 means outside all of them.
    let mut current = 1;
    let mut segment_of = vec![0; graph.facts.len()];
    // Whether the value's own segment can compute it while planning.
    let mut plannable = vec![false; graph.facts.len()];
    for node in nodes {
        let on_host = runs_on_host(&node, graph);
        let parameters = &node.inputs[node.prim.parameters(node.inputs.len())];
        let cuts = match on_host {
            true => node.inputs.iter().any(|input| segment_of[input.0] == current),
            false => parameters.iter().any(|input| segment_of[input.0] == current && !plannable[input.0]),
        };
        if cuts {
            groups.push(std::mem::take(&mut open));
            current += 1;
        }
        if on_host {
            groups.push(vec![node]);
            continue;
        }
        let known = |&input: &Value| match segment_of[input.0] == current {
            true => plannable[input.0],
            false => {
                let fact = graph.fact(input);
                fact.constant.is_some() || fact.count().size().is_some_and(|count| count <= GUARD_LIMIT)
            }
        };
        let is_plannable = node.prim == Prim::Shape || node.inputs.iter().all(known);
        for output in &node.outputs {
            (segment_of[output.0], plannable[output.0]) = (current, is_plannable);
        }
        open.push(node);
    }
    groups.extend((!open.is_empty()).then_some(open));
    groups
}

/// Makes `nodes` a graph of their own.
fn extract(mut nodes: Vec<Node>, whole: &Graph, is_read_later: impl Fn(Value) -> bool) -> Part {
    let mut segment = Graph::default();
    let (mut inputs, mut outputs) = (Vec::new(), Vec::new());
    let mut renamed: HashMap<Value, Value> = HashMap::new();
    for node in &mut nodes {
        let read = node.inputs.iter_mut().map(|value| (value, true));
        for (value, is_read) in read.chain(node.outputs.iter_mut().map(|value| (value, false))) {
            *value = *renamed.entry(*value).or_insert_with(|| {
                let inner = Value(segment.facts.len());
                segment.facts.push(whole.fact(*value).clone());
                if is_read && whole.constant(*value).is_none() {
                    inputs.push(*value);
                    segment.inputs.push(inner);
                } else if !is_read && is_read_later(*value) {
                    outputs.push(*value);
                    segment.outputs.push(inner);
                }
                inner
            });
        }
    }
    segment.nodes = nodes;
    Part { piece: Piece::Segment(segment), inputs, outputs }
}
