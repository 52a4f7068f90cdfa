//! A segment on the CPU: what is done once at load, and planning and running it.

use crate::lower::{self, takes_epilogue};
use crate::packing::Packing;
use crate::plan::{Plan, Workspace};
use crate::planner::Planner;
use weft_graph::hash::HashMap;
use weft_graph::rewrite::widen_halves;
use weft_graph::{Context, DType, Graph, Identity, Plans, Prim, Result, Tensor, Value, decides_shapes};

/// How some elements are read, and how they are packed.
type Form = (DType, Vec<usize>, Packing);

/// Packed weights by their source, so that the branches of a model share them. Needed only during loading.
#[derive(Default)]
pub struct Weights(HashMap<Identity, Vec<(Form, Tensor)>>);

impl Weights {
    fn packed(&mut self, source: &Tensor, packing: Packing) -> Result<Tensor> {
        let known = self.0.entry(source.identity()).or_default();
        let form = (source.dtype(), source.shape().to_vec(), packing);
        if let Some((_, packed)) = known.iter().find(|(other, _)| *other == form) {
            return Ok(packed.clone());
        }
        let mut planner = Planner::default();
        let view = planner.constant(source);
        let view = packing.apply(&mut planner, &view)?;
        let packed = planner.finish(vec![view], &[])?.evaluate()?.remove(0);
        known.push((form, packed.clone()));
        Ok(packed)
    }
}

/// What loading worked out about one node.
#[derive(Default)]
pub struct Notes {
    pub packing: Option<Packing>,
    /// Constant inputs that are already packed, by their position.
    pub packed: Vec<(usize, Tensor)>,
    /// The node whose result this one can rework while that is still in cache.
    pub follows: Option<usize>,
    /// Whether some node follows this one in that way.
    pub is_followed: bool,
}

pub struct Segment {
    graph: Graph,
    notes: Vec<Notes>,
    plans: Plans<Plan>,
}

impl Segment {
    pub fn new(graph: Graph, weights: &mut Weights, context: Context) -> Result<Segment> {
        let mut graph = widen_halves(graph, context.origins)?;
        let mut notes: Vec<Notes> = graph.nodes.iter().map(|_| Notes::default()).collect();
        pair_epilogues(&graph, &mut notes);
        pack_weights(&mut graph, &mut notes, weights, context)?;
        Ok(Segment { plans: Plans::new(&graph), graph, notes })
    }

    /// For each input, whether the `wanted` outputs depend on it.
    pub fn needed_inputs(&self, wanted: &[bool]) -> Vec<bool> {
        let needed = self.graph.needed_by(&self.graph.wanted_outputs(wanted));
        self.graph.inputs.iter().map(|input| needed[input.0]).collect()
    }

    /// Gives every output; those that are not `wanted` are empty.
    pub async fn run(
        &mut self,
        inputs: &[Tensor],
        wanted: &[bool],
        workspace: &mut Workspace,
        context: Context<'_>,
    ) -> Result<Vec<Tensor>> {
        let plan = self.plans.get(&self.graph, inputs, wanted, context, |specialized| {
            lower::segment(&self.graph, &self.notes, &specialized, inputs, wanted, context)
        })?;
        plan.run(inputs, workspace, context).await
    }
}

fn pair_epilogues(graph: &Graph, notes: &mut [Notes]) {
    let (producers, uses) = (graph.producers(), graph.use_counts());
    for (index, node) in
        graph.nodes.iter().enumerate().filter(|(_, node)| matches!(node.prim, Prim::Map(_) | Prim::ScatterNd { .. }))
    {
        let is_only_read_here =
            |input: &&Value| uses[input.0] == node.inputs.iter().filter(|other| other == input).count();
        let sources = node.inputs.iter().filter(is_only_read_here).filter_map(|input| producers[input.0]);
        if let Some(source) = sources.filter(|&source| takes_epilogue(&graph.nodes[source], node)).max() {
            (notes[index].follows, notes[source].is_followed) = (Some(source), true);
        }
    }
}

fn pack_weights(graph: &mut Graph, notes: &mut [Notes], weights: &mut Weights, context: Context) -> Result<()> {
    let (mut uses, decides) = (graph.use_counts(), decides_shapes(graph));
    for (index, notes) in notes.iter_mut().enumerate() {
        let node = &graph.nodes[index];
        let inputs: Vec<_> = node.inputs.iter().map(|&input| graph.fact(input)).collect();
        let Some(packing) = Packing::of(&node.prim, &inputs) else { continue };
        notes.packing = Some(packing);
        for position in packing.positions() {
            let input = node.inputs[position];
            let Some(source) = graph.constant(input) else { continue };
            let packed = weights.packed(source, packing).map_err(|error| context.blame(node.origin, error))?;
            notes.packed.push((position, packed));
            uses[input.0] -= 1;
            if uses[input.0] == 0 && !decides[input.0] {
                graph.facts[input.0].constant = None;
            }
        }
    }
    Ok(())
}
