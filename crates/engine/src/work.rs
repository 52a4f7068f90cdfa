//! A guess at how much arithmetic a run takes, from which to choose a backend before any input is seen.

use weft_graph::{DType, Dim, Graph, Node, Prim};

/// What a free size is taken to be, unless it is the batch: a short text, or an image part-way down a network.
const ASSUMED_SIZE: f64 = 64.0;
const MIN_ROWS: f64 = 8.0;

/// Multiply-adds in the products and convolutions of one run. Those in float64 do not count, as no GPU takes them.
pub fn estimate_work(graph: &Graph) -> f64 {
    graph.nodes.iter().map(|node| work(graph, node)).sum()
}

fn work(graph: &Graph, node: &Node) -> f64 {
    let size = |dim: Dim, assumed| dim.size().map_or(assumed, |size| size as f64);
    let count = |value| {
        let sized = |(axis, &dim)| size(dim, if axis == 0 { 1.0 } else { ASSUMED_SIZE });
        graph.fact(value).shape.as_ref().map_or(ASSUMED_SIZE, |shape| shape.iter().enumerate().map(sized).product())
    };
    let dim = |input: usize, axis| size(graph.fact(node.inputs[input]).dim(axis), ASSUMED_SIZE).max(1.0);
    match &node.prim {
        Prim::If { then, otherwise } => estimate_work(then).max(estimate_work(otherwise)),
        Prim::Loop { body, .. } => estimate_work(body) * ASSUMED_SIZE,
        _ if node.outputs.iter().all(|&output| graph.fact(output).dtype == DType::F64) => 0.0,
        Prim::MatMul | Prim::IntMatMul | Prim::BlockMatMul { .. } | Prim::GroupedMatMul(_) => {
            // However few the rows, reading the weights costs the CPU about as much as this many.
            let floor = if graph.constant(node.inputs[1]).is_some() { MIN_ROWS * count(node.inputs[1]) } else { 0.0 };
            (count(node.outputs[0]) * dim(0, -1)).max(floor)
        }
        Prim::Conv { .. } | Prim::IntConv { .. } => count(node.outputs[0]) * count(node.inputs[1]) / dim(1, 0),
        Prim::ConvTranspose { .. } => count(node.inputs[0]) * count(node.inputs[1]) / dim(1, 0),
        Prim::Attention(_) => 2.0 * count(node.inputs[0]) * dim(1, -2),
        _ => 0.0,
    }
}
