//! Takes a segment's large constants out of its graph, each in the order in which its kernel reads it best.

use crate::layout::Layout;
use crate::support::{Abilities, is_held};
use weft_graph::{Graph, Prim, Result, Tensor, Value, decides_shapes, reference};

/// Smaller constants stay in the graph, where planning can fold them.
const MAX_KEPT: usize = 1024;

/// How a weight lies on the device: its axes from the outermost in memory.
#[derive(Clone, PartialEq)]
pub struct Weight {
    pub order: Vec<usize>,
}

impl Weight {
    /// `tensor` as it is to be uploaded.
    pub fn arrange(&self, tensor: Tensor) -> Result<Tensor> {
        let tensor = tensor.loaded()?;
        if self.order.is_sorted() {
            return Ok(tensor);
        }
        Ok(reference::evaluate(&Prim::Transpose { permutation: Some(self.order.clone()) }, vec![tensor])?.remove(0))
    }

    pub(crate) fn layout(&self, shape: &[usize]) -> Layout {
        Layout::ordered(shape, &self.order)
    }
}

/// Hands each to `upload` with the origin of its first reader, and says how each value lies.
pub fn take_weights<E>(
    graph: &mut Graph,
    abilities: &Abilities,
    mut upload: impl FnMut(Value, usize, Tensor, &Weight) -> std::result::Result<(), E>,
) -> std::result::Result<Vec<Option<Weight>>, E> {
    let decides = decides_shapes(graph);
    let mut weights = vec![None; graph.facts.len()];
    for node in &graph.nodes {
        for (position, &input) in node.inputs.iter().enumerate() {
            let is_weight = |tensor: &mut Tensor| tensor.count() > MAX_KEPT && is_held(tensor.dtype());
            let Some(tensor) = graph.facts[input.0].constant.take_if(|tensor| !decides[input.0] && is_weight(tensor))
            else {
                continue;
            };
            let weight = Weight { order: order(&node.prim, position, tensor.shape(), abilities) };
            upload(input, node.origin, tensor, &weight)?;
            weights[input.0] = Some(weight);
        }
    }
    Ok(weights)
}

fn order(prim: &Prim, position: usize, shape: &[usize], abilities: &Abilities) -> Vec<usize> {
    let rank = shape.len();
    match (prim, position) {
        (Prim::IntConv { groups: 1, .. }, 1) if rank > 2 && abilities.packs_convolution(shape) => {
            [0].into_iter().chain(2..rank).chain([1]).collect()
        }
        (Prim::Conv { .. } | Prim::IntConv { .. }, 1) if abilities.channels_last => (2..rank).chain([1, 0]).collect(),
        (Prim::ConvTranspose { .. }, 1) => [0].into_iter().chain(2..rank).chain([1]).collect(),
        (Prim::IntMatMul, 1) | (Prim::Recurrent { .. }, 2) if rank == 2 => vec![1, 0],
        _ => (0..rank).collect(),
    }
}
