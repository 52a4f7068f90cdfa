//! Products of constants, such as DeBERTa's position keys. They are too slow for the folding of rewrites, which uses
//! the reference evaluation, so the kernels compute them at load.

use crate::lower;
use crate::planner::Planner;
use weft_graph::{Graph, Node, Prim, Result, Tensor, Value};

/// Replaces those products with constants, and so too the nodes after them that make nothing larger than they read.
pub fn fold_products(graph: &mut Graph) {
    let mut folded: Vec<Value> = Vec::new();
    for node in std::mem::take(&mut graph.nodes) {
        let is_due = matches!(node.prim, Prim::MatMul | Prim::IntMatMul | Prim::BlockMatMul { .. })
            || node.inputs.iter().any(|input| folded.contains(input));
        // A node that fails is left for the runs that reach it.
        match is_due.then(|| evaluate(graph, &node).ok()).flatten().flatten() {
            Some(tensor) => {
                graph.facts[node.outputs[0].0].constant = Some(tensor);
                folded.push(node.outputs[0]);
            }
            None => graph.nodes.push(node),
        }
    }
    if !folded.is_empty() {
        graph.prune();
    }
}

fn evaluate(graph: &Graph, node: &Node) -> Result<Option<Tensor>> {
    let inputs: Option<Vec<&Tensor>> = node.inputs.iter().map(|&input| graph.constant(input)).collect();
    let (Some(inputs), &[output]) = (inputs, &node.outputs[..]) else { return Ok(None) };
    let (dtype, shape) = (graph.fact(output).dtype, graph.fact(output).checked_sizes()?);
    let read = inputs.iter().map(|input| input.count()).fold(0, usize::saturating_add);
    if !dtype.is_plain() || shape.iter().product::<usize>() > read {
        return Ok(None);
    }
    let (mut planner, mut operands) = (Planner::default(), Vec::new());
    for input in inputs {
        let tensor = input.loaded()?;
        operands.push((planner.constant(&tensor), Some(tensor)));
    }
    let view = lower::alone(&mut planner, &node.prim, node.origin, operands, dtype, &shape)?;
    Ok(planner.finish(vec![view], &[])?.evaluate()?.pop())
}
