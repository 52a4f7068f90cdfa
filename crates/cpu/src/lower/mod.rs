//! Turns each node, with its real shapes, into views and steps. A node whose shapes and views are what they were for the
//! previous plan keeps its steps.

mod append;
mod attention;
mod blockwise;
mod codes;
mod compact;
mod elementwise;
mod fallback;
mod grouped;
mod indexed;
mod layout;
mod linear_attention;
mod product;
mod ranking;
mod recurrent;
mod reduce;
mod resize;
mod scatter;
mod slabs;
mod statistics;
mod strips;
mod tapwise;
mod transposed;
mod window;
mod winograd;
mod winograd_line;

use crate::packing::Packing;
use crate::plan::Plan;
use crate::planner::{Mark, Planner};
use crate::pool::POOL;
use crate::segment::Notes;
use slabs::Slabs;
use std::borrow::Cow;
use weft_graph::{
    Context, DType, Datum, Fact, Graph, Node, Operand, Prim, Result, Specialized, Tensor, Value, geometry,
};
use weft_kernels::view::{Place, View};

/// Whether the step of `node` can also do `follower`, which alone reads its result, while that is in cache.
pub fn takes_epilogue(node: &Node, follower: &Node) -> bool {
    use Prim::*;
    if scatter::is_replacing_scatter(follower) {
        return matches!(node.prim, Pad(_)) && !follower.inputs[1..].contains(&node.outputs[0]);
    }
    matches!(follower.prim, Map(_))
        && node.outputs.len() == 1
        && matches!(
            node.prim,
            MatMul
                | IntMatMul
                | BlockMatMul { .. }
                | Conv { .. }
                | IntConv { .. }
                | ConvTranspose { .. }
                | Pool { .. }
                | Norm { .. }
        )
}

/// Whether int64 holds every value of the type, and a `Map` can cast between them.
fn fits_int64(dtype: DType) -> bool {
    dtype == DType::Bool || dtype.is_integer() && dtype != DType::U64
}

/// The state of lowering one segment.
struct Lowering<'a> {
    planner: Planner,
    graph: &'a Graph,
    notes: &'a [Notes],
    specialized: &'a Specialized<'a>,
    wanted: &'a [bool],
    views: Vec<Option<View>>,
    /// A node that the one being lowered may take on as its epilogue, and the value that joins them.
    follower: Option<(&'a Node, Value)>,
    slabs: Slabs,
}

/// What lowering a segment left behind, for the next time.
#[derive(Default)]
pub struct Lowered {
    planner: Planner,
    views: Vec<Option<View>>,
    /// For each node that was lowered, the planner's marks before and after.
    spans: Vec<Option<(Mark, Mark)>>,
    threads: usize,
    has_slabs: bool,
}

/// `latest` is from the previous plan that was made for the segment, or empty.
pub fn segment(
    graph: &Graph,
    notes: &[Notes],
    specialized: &Specialized,
    inputs: &[Datum],
    wanted: &[bool],
    latest: &mut Lowered,
    context: Context,
) -> Result<Plan> {
    let Lowered { planner: earlier, mut views, mut spans, threads, has_slabs } = std::mem::take(latest);
    views.resize(graph.facts.len(), None);
    spans.resize(graph.nodes.len(), None);
    let mut changed = specialized.changed.clone();
    let slabs = Slabs::choose(graph, notes, specialized, wanted);
    if threads != POOL.threads() || has_slabs || !slabs.is_empty() {
        changed.fill(true);
    }
    let mut lowering =
        Lowering { planner: Planner::default(), graph, notes, specialized, wanted, views, follower: None, slabs };
    for (index, (&value, tensor)) in graph.inputs.iter().zip(inputs).enumerate() {
        lowering.views[value.0] = Some(View::dense(Place::Input(index), tensor.dtype(), tensor.shape()));
    }
    for (index, (node, span)) in graph.nodes.iter().zip(&mut spans).enumerate() {
        let (start, previous) = (lowering.planner.mark(), span.take());
        if !specialized.live[index] || notes[index].is_deferred {
            continue;
        }
        // Views name steps and constants by number, so kept steps must keep their numbers.
        if let Some((_, end)) = previous.filter(|span| span.0 == start && !lowering.touches(index, &changed)) {
            lowering.planner.repeat(&earlier, end);
        } else {
            let before: Vec<Option<View>> = node.outputs.iter().map(|output| lowering.views[output.0].take()).collect();
            lowering.node(index).map_err(|error| context.blame(lowering.planner.origin, error))?;
            node.outputs
                .iter()
                .zip(before)
                .for_each(|(output, view)| changed[output.0] |= lowering.views[output.0] != view);
        }
        *span = Some((start, lowering.planner.mark()));
    }
    let mut outputs = Vec::new();
    for (&output, &wanted) in graph.outputs.iter().zip(wanted) {
        outputs.push(match wanted {
            true => lowering.view(output),
            false => lowering.planner.constant(&Tensor::zeros(graph.fact(output).dtype, &[0])?),
        });
    }
    let Lowering { mut planner, views, slabs, .. } = lowering;
    let plan = planner.finish(outputs, inputs)?;
    *latest = Lowered { planner, views, spans, threads: POOL.threads(), has_slabs: !slabs.is_empty() };
    Ok(plan)
}

/// Lowers a primitive of one result that is no node of the segment. An operand is a view, and its constant if it has one.
pub fn alone(
    planner: &mut Planner,
    prim: &Prim,
    origin: usize,
    operands: Vec<(View, Option<Tensor>)>,
    dtype: DType,
    shape: &[usize],
) -> Result<View> {
    let (mut graph, mut views, output) = (Graph::default(), Vec::new(), Value(operands.len()));
    for (view, constant) in operands {
        graph.facts.push(constant.map_or_else(|| Fact::fixed(view.dtype, &view.shape), Fact::of));
        views.push(Some(view));
    }
    graph.facts.push(Fact::fixed(dtype, shape));
    views.push(None);
    graph.nodes.push(Node {
        prim: prim.clone(),
        inputs: (0..output.0).map(Value).collect(),
        outputs: vec![output],
        origin,
    });
    let facts = graph.facts.iter().map(Cow::Borrowed).collect();
    let mut lowering = Lowering {
        planner: std::mem::take(planner),
        graph: &graph,
        notes: &[Notes::default()],
        specialized: &Specialized { facts, live: vec![true], changed: Vec::new() },
        wanted: &[],
        views,
        follower: None,
        slabs: Slabs::default(),
    };
    let view = lowering.node(0).map(|()| lowering.view(output));
    *planner = lowering.planner;
    view
}

impl<'a> Lowering<'a> {
    fn fact(&self, value: Value) -> &'a Fact {
        &self.specialized.facts[value.0]
    }

    fn shape(&self, value: Value) -> Vec<usize> {
        self.fact(value).sizes().expect("a specialised value has a fixed shape")
    }

    fn view(&mut self, value: Value) -> View {
        match &self.fact(value).constant {
            Some(constant) => self.planner.constant(constant),
            None => self.views[value.0].clone().expect("a value is computed before it is read"),
        }
    }

    /// Whether the node, or one that it lowers, reads or gives any of the `marked` values.
    fn touches(&self, index: usize, marked: &[bool]) -> bool {
        let (node, notes) = (&self.graph.nodes[index], &self.notes[index]);
        node.inputs.iter().chain(&node.outputs).any(|value| marked[value.0])
            || notes.follows.iter().chain(&notes.casts).any(|&deferred| self.touches(deferred, marked))
    }

    /// The elements of a parameter.
    fn ints(&self, value: Value) -> Vec<i64> {
        self.fact(value).ints().expect("parameters are computed while planning")
    }

    fn dense_views(&mut self, values: &[Value]) -> Result<Vec<View>> {
        let dense = |&value: &Value| {
            let view = self.view(value);
            self.planner.dense(&view)
        };
        values.iter().map(dense).collect()
    }

    /// How the node's weights are packed: as they were at load, if they were.
    fn packing(&self, index: usize) -> Option<Packing> {
        let node = &self.graph.nodes[index];
        let chosen = || Packing::of(&node.prim, &node.inputs.iter().map(|&input| self.fact(input)).collect::<Vec<_>>());
        self.notes[index].packing.or_else(chosen)
    }

    /// An input in the layout that its kernel reads.
    fn packed(&mut self, index: usize, position: usize) -> Result<View> {
        if let Some((_, tensor)) = self.notes[index].packed.iter().find(|(at, _)| *at == position) {
            return Ok(self.planner.constant(tensor));
        }
        let view = self.view(self.graph.nodes[index].inputs[position]);
        self.packing(index).expect("a packing chose this kernel").apply(&mut self.planner, &view)
    }

    fn node(&mut self, index: usize) -> Result<()> {
        let node = &self.graph.nodes[index];
        if let Some(source) = self.notes[index].follows.filter(|&source| self.specialized.live[source]) {
            let produced = self.graph.nodes[source].outputs[0];
            if self.slabs.hides(index) {
                return self.node(source);
            }
            self.follower = Some((node, produced));
            self.node(source)?;
            if self.follower.take().is_none() {
                self.views[node.outputs[0].0] = self.views[produced.0].take();
                return Ok(());
            }
        }
        for &cast in self.notes[index].casts.iter().filter(|&&cast| self.specialized.live[cast]) {
            let halves = self.view(self.graph.nodes[cast].inputs[0]);
            match self.attends_in_place(node, &halves) {
                true => self.views[self.graph.nodes[cast].outputs[0].0] = Some(halves),
                false => self.node(cast)?,
            }
        }
        self.planner.origin = node.origin;
        if self.slabs.hides(index) {
            return Ok(());
        }
        node.outputs.iter().try_for_each(|&output| self.fact(output).checked_sizes().map(drop))?;
        let outputs = match self.tuned(index)? {
            Some(views) => views,
            None => self.fallback(node)?,
        };
        node.outputs.iter().zip(outputs).for_each(|(output, view)| self.views[output.0] = Some(view));
        Ok(())
    }

    /// The node's outputs, if there is something better for it than the reference evaluation.
    fn tuned(&mut self, index: usize) -> Result<Option<Vec<View>>> {
        let node = &self.graph.nodes[index];
        let shape = &self.shape(node.outputs[0])[..];
        let packing = self.packing(index);
        let data = if node.prim.parameters(node.inputs.len()).is_empty() { node.inputs.len() } else { 1 };
        let is_filled = node.inputs.iter().take(data).all(|&input| self.fact(input).count().size() != Some(0));
        let is_float = self.fact(node.inputs[0]).dtype == DType::F32 && is_filled;
        let dtype = self.fact(node.inputs[0]).dtype;
        let is_summable = is_float || is_filled && fits_int64(dtype);
        let is_ranked = is_filled && ranking::is_ranked(dtype);
        let is_index = |&input: &Value| matches!(self.fact(input).dtype, DType::I32 | DType::I64);
        let is_indexed = is_filled && node.inputs.get(1).is_some_and(is_index);
        let view = match (&node.prim, packing) {
            (Prim::Recurrent { .. }, Some(_)) => return self.recurrent(index).map(Some),
            (Prim::LinearAttention { .. }, _) if is_float => return self.linear_attention(node).map(Some),
            (Prim::DynamicQuantize, _) => return self.dynamic_quantize(node).map(Some),
            (&Prim::TopK { axis, largest }, _) if is_ranked && !shape.contains(&0) => {
                return self.top(node, axis, largest, shape).map(Some);
            }
            _ if node.outputs.len() > 1 => None,
            _ if shape.contains(&0) => {
                Some(self.planner.constant(&Tensor::zeros(self.fact(node.outputs[0]).dtype, shape)?))
            }

            _ if let Some(joined) = self.in_slabs(index)? => Some(joined),
            (_, Some(Packing::Compact(matrix))) => Some(self.compact_matmul(index, matrix, shape)?),
            (_, Some(Packing::Matrix(arithmetic))) => Some(self.matmul(index, arithmetic, shape)?),
            (_, Some(Packing::Conv { .. })) if is_float && let Some(y) = self.winograd_line(index, shape)? => Some(y),
            (_, Some(Packing::Conv { .. })) if is_float && let Some(y) = self.tapwise_conv(index, shape)? => Some(y),
            (Prim::Conv { window, .. } | Prim::IntConv { window, .. }, Some(Packing::Conv { arithmetic, groups })) => {
                Some(self.conv(index, window, groups, arithmetic, shape)?)
            }
            (Prim::Conv { window, .. } | Prim::IntConv { window, .. }, Some(Packing::Depthwise)) => {
                Some(self.depthwise(index, window, shape)?)
            }
            (Prim::Conv { window, .. } | Prim::IntConv { window, .. }, Some(Packing::Winograd)) => {
                Some(self.winograd(index, window, shape)?)
            }
            (Prim::MatMul, _) if dtype == DType::F64 && is_filled && self.fact(node.inputs[1]).rank() <= Some(2) => {
                Some(self.double_matmul(node, shape)?)
            }
            (_, Some(Packing::ConvTranspose { .. })) => Some(self.conv_transpose(index, shape)?),
            (&Prim::GroupedMatMul(format), _) if is_float => Some(self.grouped_matmul(index, format, shape)?),
            (&Prim::BlockMatMul { bits, block, may_round }, _) if is_float => {
                Some(self.block_matmul(node, bits, block, may_round, shape)?)
            }
            (&Prim::Attention(options), _) if is_float => Some(self.attention(node, options, shape)?),
            (Prim::Pool { .. }, _) if is_filled => self.pool(node, shape)?,
            (&Prim::Reduce { op, .. }, _) if is_summable => Some(self.reduce(node, op, shape)?),
            (&Prim::Accumulate { op, exclusive, reverse }, _) if is_summable => {
                self.accumulate(node, op, exclusive, reverse)?
            }
            (&Prim::ArgReduce { axis, largest, last_index, .. }, _) if is_ranked => {
                Some(self.arg_reduce(node, axis, largest, last_index)?)
            }
            (Prim::GatherElements { .. } | Prim::GatherNd { .. }, _) if is_indexed => {
                Some(self.gather_picks(node, shape)?)
            }
            (&Prim::ScatterElements { combine, .. } | &Prim::ScatterNd { combine }, _)
                if is_indexed && !self.scatters_slices(node) =>
            {
                self.scatter_picks(node, combine)?
            }
            (&Prim::Norm { axis, epsilon, center }, _) if is_float => {
                Some(self.norm(node, axis, epsilon, center, shape)?)
            }
            (&Prim::Softmax { axis, log }, _) if is_float => Some(self.softmax(node, axis, log)?),
            (Prim::Resize(resize), _) => self.resize(node, resize)?,
            (Prim::Map(_), _) if let Some(codes) = self.map_of_codes(node, shape)? => Some(codes),
            (Prim::Map(_), _) => self.map(node, shape)?,
            _ => match self.append(index, shape)? {
                None => self.moved(node, shape)?,
                appended => appended,
            },
        };
        Ok(view.map(|view| vec![view]))
    }

    fn moved(&mut self, node: &Node, shape: &[usize]) -> Result<Option<View>> {
        Ok(Some(match &node.prim {
            prim if prim.is_reshape() => {
                let x = self.view(node.inputs[0]);
                self.planner.reshape(&x, shape)?
            }
            Prim::Transpose { permutation } => {
                self.view(node.inputs[0]).permuted(&geometry::permutation(permutation, shape.len())?)
            }
            Prim::Expand => self.view(node.inputs[0]).broadcast(shape),
            Prim::Slice => self.slice(node)?,
            Prim::Concat { axis } => self.concat(node, *axis, shape)?,
            Prim::Gather { axis } if matches!(self.fact(node.inputs[1]).dtype, DType::I32 | DType::I64) => {
                self.gather(node, *axis, shape)?
            }
            Prim::Pad(mode) => self.pad(node, *mode, shape)?,
            _ if scatter::is_replacing_scatter(node) => self.scatter(node, shape)?,
            _ => return Ok(None),
        }))
    }
}
