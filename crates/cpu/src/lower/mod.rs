//! Turns each node, with its real shapes, into views and steps.

mod fallback;
mod layout;

use crate::plan::Plan;
use crate::planner::Planner;
use crate::segment::Notes;
use crate::view::{Place, View};
use weft_graph::{Context, DType, Fact, Graph, Node, Prim, Result, Specialized, Tensor, Value};

#[derive(Clone, Copy, PartialEq)]
pub enum Packing {}

impl Packing {
    pub fn apply(self, _planner: &mut Planner, _view: &View) -> Result<View> {
        match self {}
    }
}

pub fn packings(_node: &Node, _graph: &Graph) -> Vec<(usize, Packing)> {
    Vec::new()
}

pub fn takes_epilogue(_node: &Node, _graph: &Graph) -> bool {
    false
}

/// The state of lowering one segment.
struct Lowering<'a> {
    planner: Planner,
    graph: &'a Graph,
    notes: &'a [Notes],
    specialized: &'a Specialized<'a>,
    views: Vec<Option<View>>,
}

pub fn segment(
    graph: &Graph,
    notes: &[Notes],
    specialized: &Specialized,
    inputs: &[Tensor],
    wanted: &[bool],
    context: Context,
) -> Result<Plan> {
    let views = vec![None; graph.facts.len()];
    let mut lowering = Lowering { planner: Planner::default(), graph, notes, specialized, views };
    for (index, (&value, tensor)) in graph.inputs.iter().zip(inputs).enumerate() {
        lowering.views[value.0] = Some(View::dense(Place::Input(index), tensor.dtype(), tensor.shape()));
    }
    for index in (0..graph.nodes.len()).filter(|&index| specialized.live[index]) {
        lowering.node(index).map_err(|error| context.blame(lowering.planner.origin, error))?;
    }
    let mut outputs = Vec::new();
    for (&output, &wanted) in graph.outputs.iter().zip(wanted) {
        outputs.push(match wanted {
            true => lowering.view(output),
            false => lowering.planner.constant(&Tensor::zeros(graph.fact(output).dtype, &[0])?),
        });
    }
    lowering.planner.finish(outputs, inputs)
}

impl<'a> Lowering<'a> {
    fn fact(&self, value: Value) -> &'a Fact {
        &self.specialized.facts[value.0]
    }

    fn shape(&self, value: Value) -> Vec<usize> {
        self.fact(value).sizes().expect("a specialised value has a fixed shape")
    }

    fn view(&mut self, value: Value) -> View {
        let constant = self.fact(value).constant.as_ref();
        let made = || self.planner.constant(constant.expect("a value is computed before it is read"));
        self.views[value.0].get_or_insert_with(made).clone()
    }

    /// The elements of a parameter.
    fn ints(&self, value: Value) -> Vec<i64> {
        self.fact(value).ints().expect("parameters are computed while planning")
    }

    fn node(&mut self, index: usize) -> Result<()> {
        let node = &self.graph.nodes[index];
        self.planner.origin = node.origin;
        let shape = self.shape(node.outputs[0]);
        let outputs = if node.outputs.len() == 1 && shape.contains(&0) {
            vec![self.planner.constant(&Tensor::zeros(self.fact(node.outputs[0]).dtype, &shape)?)]
        } else {
            match self.tuned(node, &shape)? {
                Some(view) => vec![view],
                None => self.fallback(node)?,
            }
        };
        node.outputs.iter().zip(outputs).for_each(|(output, view)| self.views[output.0] = Some(view));
        Ok(())
    }

    fn tuned(&mut self, node: &Node, shape: &[usize]) -> Result<Option<View>> {
        Ok(Some(match &node.prim {
            prim if prim.is_reshape() => {
                let x = self.view(node.inputs[0]);
                self.planner.reshape(&x, shape)?
            }
            Prim::Transpose { permutation } => {
                self.view(node.inputs[0]).permuted(&weft_graph::geometry::permutation(permutation, shape.len())?)
            }
            Prim::Expand => self.view(node.inputs[0]).broadcast(shape),
            Prim::Slice => self.slice(node)?,
            Prim::Concat { axis } => self.concat(node, *axis, shape)?,
            Prim::Gather { axis } if matches!(self.fact(node.inputs[1]).dtype, DType::I32 | DType::I64) => {
                self.gather(node, *axis, shape)?
            }
            Prim::Pad(mode) => self.pad(node, *mode, shape)?,
            _ => return Ok(None),
        }))
    }
}
