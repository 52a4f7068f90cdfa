//! A segment on the CPU: what is done once at load, and planning and running it.

use crate::Workspace;
use crate::lower::{self, Lowered, takes_epilogue};
use crate::packing::Packing;
use crate::plan::Plan;
use crate::planner::Planner;
use weft_graph::hash::HashMap;
use weft_graph::rewrite::widen_halves;
use weft_graph::{
    Context, DType, Datum, Graph, Identity, PadMode, Plans, Prim, Result, Tensor, Term, Value, Want, decides_shapes,
};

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
        let packed = if let (Packing::Compact(matrix), Some(stored)) = (packing, source.compact()) {
            matrix.pack(&stored)?
        } else {
            let mut planner = Planner::default();
            let view = planner.constant(&source.loaded()?);
            let view = packing.apply(&mut planner, &view)?;
            planner.finish(vec![view], &[])?.evaluate()?.remove(0)
        };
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
    /// Whether a later node lowers this one: as its follower, or as one of its `casts`.
    pub is_deferred: bool,
    /// The nodes that widen an attention's float16 keys and values, which it may read as they are.
    pub casts: Vec<usize>,
    pub growth: Option<Growth>,
}

/// A node that makes an output by lengthening an input, whose elements nothing else reads: a KV cache.
#[derive(Clone, Copy)]
pub struct Growth {
    pub input: usize,
    pub output: usize,
    /// Off if the output is wanted dense.
    pub is_on: bool,
}

pub struct Segment {
    graph: Graph,
    notes: Vec<Notes>,
    /// For each input, how many times its elements are read. Its shape may be read any number more.
    reads: Vec<usize>,
    plans: Plans<Plan>,
    lowered: Lowered,
}

impl Segment {
    pub fn new(graph: Graph, weights: &mut Weights, context: Context) -> Result<Segment> {
        let mut graph = widen_halves(graph, context.origins)?;
        crate::constants::fold_products(&mut graph);
        let mut notes: Vec<Notes> = graph.nodes.iter().map(|_| Notes::default()).collect();
        pair_epilogues(&graph, &mut notes);
        defer_casts(&graph, &mut notes);
        let reads = element_reads(&graph);
        find_growth(&graph, &reads, &mut notes);
        pack_weights(&mut graph, &mut notes, weights, context)?;
        Ok(Segment { plans: Plans::new(&graph).in_pieces(), lowered: Lowered::default(), graph, notes, reads })
    }

    /// Takes note of where the outputs are wanted, and says the same of the inputs. `Want::Device` allows a [`Cache`].
    ///
    /// [`Cache`]: crate::Cache
    pub fn schedule(&mut self, wants: &[Want]) -> Vec<Want> {
        let (mut reads, mut is_stale) = (self.reads.clone(), false);
        for growth in self.notes.iter_mut().filter_map(|notes| notes.growth.as_mut()) {
            let is_on = !matches!(wants[growth.output], Want::Host);
            is_stale |= std::mem::replace(&mut growth.is_on, is_on) != is_on;
            reads[growth.input] -= usize::from(is_on);
        }
        if is_stale {
            self.plans = Plans::new(&self.graph).in_pieces();
        }
        let wanted: Vec<bool> = wants.iter().map(Want::is_wanted).collect();
        let needed = self.graph.needed_by(&self.graph.wanted_outputs(&wanted));
        let want = |(input, reads): (&Value, usize)| match reads {
            _ if !needed[input.0] => Want::Nothing,
            0 => Want::Device,
            _ => Want::Host,
        };
        self.graph.inputs.iter().zip(reads).map(want).collect()
    }

    /// Gives every output; those that are not `wanted` are empty.
    pub async fn run(
        &mut self,
        inputs: Vec<Datum>,
        wanted: &[bool],
        workspace: &Workspace,
        context: Context<'_>,
    ) -> Result<Vec<Datum>> {
        let plan = self.plans.get(&self.graph, &inputs, wanted, context, |specialized| {
            lower::segment(&self.graph, &self.notes, &specialized, &inputs, wanted, &mut self.lowered, context)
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
            (notes[index].follows, notes[source].is_deferred) = (Some(source), true);
        }
    }
}

fn defer_casts(graph: &Graph, notes: &mut [Notes]) {
    let (producers, uses) = (graph.producers(), graph.use_counts());
    let widens = |&cast: &usize| {
        let node = &graph.nodes[cast];
        let Prim::Map(expr) = &node.prim else { return false };
        matches!(expr.as_single(), Some(Term::Cast { to: DType::F32, .. }))
            && graph.fact(node.inputs[0]).dtype == DType::F16
    };
    for (index, node) in graph.nodes.iter().enumerate().filter(|(_, node)| matches!(node.prim, Prim::Attention(_))) {
        let own = node.inputs[1..3].iter().filter(|input| uses[input.0] == 1);
        for cast in own.filter_map(|input| producers[input.0]).filter(widens) {
            notes[cast].is_deferred = true;
            notes[index].casts.push(cast);
        }
    }
}

fn element_reads(graph: &Graph) -> Vec<usize> {
    let (mut uses, decides) = (graph.use_counts(), decides_shapes(graph));
    graph.nodes.iter().filter(|node| node.prim == Prim::Shape).for_each(|node| uses[node.inputs[0].0] -= 1);
    graph.inputs.iter().map(|input| uses[input.0] + usize::from(decides[input.0])).collect()
}

fn find_growth(graph: &Graph, reads: &[usize], notes: &mut [Notes]) {
    let numbered = |values: &[Value]| -> HashMap<Value, usize> { values.iter().copied().zip(0..).collect() };
    let (inputs, outputs) = (numbered(&graph.inputs), numbered(&graph.outputs));
    for (index, node) in graph.nodes.iter().enumerate() {
        let first = notes[index].follows.unwrap_or(index);
        let Some(&past) = graph.nodes[first].inputs.first() else { continue };
        let can_grow = match graph.nodes[first].prim {
            Prim::Concat { axis } => graph.fact(past).dim(axis).size().is_none(),
            Prim::Pad(PadMode::Constant) => first != index,
            _ => false,
        };
        if can_grow
            && let (Some(&input), Some(&output)) = (inputs.get(&past), outputs.get(&node.outputs[0]))
            && reads[input] == 1
        {
            notes[first].growth = Some(Growth { input, output, is_on: true });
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
