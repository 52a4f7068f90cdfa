//! Turns a segment's live nodes into jobs. This file walks the nodes; `fusion` decides when an expression must be
//! computed into a buffer, and the other files each lower one family of primitives.

mod append;
mod attention;
mod blockwise;
mod convolution;
mod fusion;
mod indexed;
mod product;
mod reduce;
mod refusals;
mod replay;
mod resize;
mod rows;
mod views;
mod windows;

pub use replay::History;
pub use resize::is_nearest;

use crate::cache::Growth;
use crate::job::{Buffer, Home};
use crate::layout::{Layout, count_of};
use crate::lazy::Lazy;
use crate::plan::Outcome;
use crate::scalar;
use crate::support::{Abilities, bytes_of, is_held};
use crate::task::Task;
use crate::weights::Weight;
use indexed::Picking;
use replay::{Drift, Record};
use std::rc::Rc;
use weft_graph::{Attempt, Context, DType, Expr, Fault, Graph, Node, Prim, Specialized, Tensor, Term, Value};
use weft_graph::{BlockFormat, Result, error, geometry};

pub struct Lowered {
    pub tasks: Vec<Rc<Task>>,
    pub buffers: Vec<Buffer>,
    pub outputs: Vec<Option<Outcome>>,
    /// If there are any, there are no outputs.
    pub refusals: Vec<(usize, String)>,
}

struct Lowering<'a> {
    graph: &'a Graph,
    specialized: &'a Specialized<'a>,
    weights: &'a [Option<Weight>],
    abilities: &'a Abilities,
    /// For each value that is an input, which one.
    input_of: Vec<Option<usize>>,
    values: Vec<Option<Rc<Lazy>>>,
    buffers: Vec<Buffer>,
    /// Of the node that is being lowered.
    record: Record,
    origin: usize,
    /// Whether the model computes the node in float16.
    is_half: bool,
    /// The activations that were last rounded to bytes, and what they became.
    last_rounded: Option<(Value, Rc<Lazy>)>,
}

/// `history` is that of the previous plan, and becomes this one's.
pub fn lower(
    graph: &Graph,
    specialized: &Specialized,
    weights: &[Option<Weight>],
    (wanted, growths): (&[bool], &[Growth]),
    abilities: &Abilities,
    history: &mut History,
    context: Context,
) -> Result<Lowered> {
    let count = graph.facts.len();
    let (mut input_of, mut readers, mut is_output) = (vec![None; count], vec![0; count], vec![false; count]);
    graph.inputs.iter().enumerate().for_each(|(index, input)| input_of[input.0] = Some(index));
    graph.wanted_outputs(wanted).iter().for_each(|output| is_output[output.0] = true);
    let live = || graph.nodes.iter().enumerate().filter(|(index, _)| specialized.live[*index]);
    let (mut last_reader, mut growth_of) = (vec![usize::MAX; count], vec![None; graph.nodes.len()]);
    for (index, node) in live() {
        for input in &node.inputs {
            readers[input.0] += usize::from(std::mem::replace(&mut last_reader[input.0], index) != index);
        }
    }
    growths.iter().for_each(|growth| growth_of[growth.node] = Some(growth));
    let mut lowering = Lowering {
        graph,
        specialized,
        weights,
        abilities,
        input_of,
        values: vec![None; count],
        buffers: vec![],
        record: Record::default(),
        origin: 0,
        is_half: false,
        last_rounded: None,
    };

    let History { live: was_live, mut records } = std::mem::take(history);
    let has_diverged = was_live != specialized.live;
    let mut drift = Drift { has_diverged, values: specialized.changed.clone(), buffers: Vec::new() };
    records.resize_with(live().count(), Record::default);
    let mut refusals = Vec::new();
    for ((index, node), record) in live().zip(&mut records) {
        // An append also looks at its past, which may not be among its inputs.
        if growth_of[index].is_none() && drift.spares(node) {
            lowering.replay(record);
            continue;
        }
        let first = lowering.buffers.len();
        match lowering.results(node, growth_of[index], &readers, &is_output) {
            Ok(()) => {}
            Err(Fault::Failed(error)) => return Err(context.blame(node.origin, error)),
            Err(Fault::Declined { reason, .. }) => {
                refusals.push((node.origin, reason));
                for &output in &node.outputs {
                    let shape = specialized.facts[output.0].checked_sizes()?;
                    lowering.define(output, Lazy::zeros(graph.fact(output).dtype, &shape));
                }
                drift.has_diverged = true;
            }
            Err(Fault::DeclinedEach(_)) => unreachable!("a node has one reason"),
        }
        let (buffers, last_rounded) = (lowering.buffers[first..].to_vec(), lowering.last_rounded.clone());
        let new = Record { buffers, last_rounded, ..std::mem::take(&mut lowering.record) };
        drift.buffers.resize(first, false);
        drift.compare(record, &new);
        *record = new;
    }
    let tasks = records.iter().flat_map(|record| &record.tasks).cloned().collect();
    if !refusals.is_empty() {
        refusals::spread(&mut refusals, graph, specialized, abilities);
        return Ok(Lowered { tasks, buffers: lowering.buffers, outputs: Vec::new(), refusals });
    }

    let mut homes = vec![None; count];
    records.iter().flat_map(|record| &record.homes).for_each(|&(value, buffer)| homes[value.0] = Some(buffer));
    let mut outputs = Vec::new();
    for (&output, &wanted) in graph.outputs.iter().zip(wanted) {
        let fact = &specialized.facts[output.0];
        outputs.push(match (wanted, &fact.constant, homes[output.0]) {
            (false, ..) => None,
            (_, Some(tensor), _) => Some(Outcome::Known(tensor.clone())),
            (_, _, None) => Some(Outcome::Known(Tensor::zeros(fact.dtype, &fact.checked_sizes()?)?)),
            (_, _, Some(buffer)) => Some(Outcome::Computed { buffer, dtype: fact.dtype, shape: fact.checked_sizes()? }),
        });
    }
    *history = History { live: specialized.live.clone(), records };
    Ok(Lowered { tasks, buffers: lowering.buffers, outputs, refusals })
}

fn decline<T>(reason: String) -> Attempt<T> {
    Err(Fault::Declined { origins: Vec::new(), reason })
}

/// The number of elements along some axes, which shaders count in 32 bits.
fn extent(sizes: &[usize]) -> Attempt<usize> {
    match count_of(sizes) {
        count @ ..0x8000_0000 => Ok(count as usize),
        _ => decline("it has more elements than a shader can count".into()),
    }
}

impl Lowering<'_> {
    fn sizes(&self, value: Value) -> Attempt<Vec<usize>> {
        Ok(self.specialized.facts[value.0].checked_sizes()?)
    }

    fn known(&self, value: Value) -> Option<&Tensor> {
        self.specialized.facts[value.0].constant.as_ref()
    }

    /// The elements of one of a node's parameters, which planning has computed.
    fn parameter(&self, value: Value) -> Attempt<&Tensor> {
        Ok(self.known(value).ok_or_else(|| error!("a shape depends on data that is on the device"))?)
    }

    fn list(&self, value: Option<&Value>) -> Attempt<Option<Vec<i64>>> {
        value.map(|&value| Ok(self.parameter(value)?.to_ints()?)).transpose()
    }

    fn buffer(&mut self, home: Home, dtype: DType, count: u64) -> Attempt<usize> {
        let (bytes, limit) = (bytes_of(dtype, count), self.abilities.largest_buffer);
        if !is_held(dtype) {
            return decline(format!("WGSL has no {dtype}"));
        } else if bytes > limit.into() || count > i32::MAX as u64 {
            return decline(self.abilities.too_large());
        }
        let is_shared = !matches!(home, Home::Scratch(_));
        self.buffers.push(Buffer { home, count, bytes: bytes as u32, is_shared });
        Ok(self.buffers.len() - 1)
    }

    fn stored(&mut self, tensor: Tensor, home: fn(Tensor) -> Home) -> Attempt<Lazy> {
        let (dtype, shape, count) = (tensor.dtype(), tensor.shape().to_vec(), tensor.count() as u64);
        if count == 1 && is_held(dtype) {
            return Ok(scalar::literal(&tensor).reshaped(&shape));
        }
        Ok(Lazy::load(self.buffer(home(tensor), dtype, count)?, Layout::dense(count), dtype, &shape))
    }

    fn constant(&mut self, tensor: Tensor) -> Attempt<Lazy> {
        self.stored(tensor, Home::Derived)
    }

    fn operand(&mut self, value: Value) -> Attempt<Lazy> {
        if let Some(tensor) = self.known(value).filter(|_| self.values[value.0].is_none()) {
            let home = if self.graph.constant(value).is_some() { Home::Constant } else { Home::Derived };
            let lazy = self.stored(tensor.clone(), home)?;
            self.define(value, lazy);
        }
        if let Some(lazy) = &self.values[value.0] {
            return Ok(Lazy::clone(lazy));
        }
        let (dtype, shape) = (self.specialized.facts[value.0].dtype, self.sizes(value)?);
        let count = count_of(&shape);
        let (home, layout) = match (self.input_of[value.0], &self.weights[value.0]) {
            (Some(index), _) => (Home::Input(index), Layout::dense(count)),
            (_, Some(weight)) => (Home::Weight(value), weight.layout(&shape)),
            _ => return Err(error!("an input was never computed").into()),
        };
        let lazy = Lazy::load(self.buffer(home, dtype, count)?, layout, dtype, &shape);
        self.define(value, lazy.clone());
        Ok(lazy)
    }

    /// Lowers a node, and leaves each result as its readers need it.
    fn results(&mut self, node: &Node, growth: Option<&Growth>, readers: &[usize], is_output: &[bool]) -> Attempt<()> {
        let graph = self.graph;
        (self.origin, self.is_half) = (node.origin, graph.fact(node.outputs[0]).dtype == DType::F16);
        // The engine does not ask about what it expects planning to compute.
        if let Some(reason) = crate::declines(node, graph) {
            return decline(reason);
        } else if let Some(cache) = growth.map_or(Ok(None), |growth| self.append(*growth, graph))? {
            self.record.homes.extend(cache.plain().map(|access| (node.outputs[0], access.buffer)));
            self.define(node.outputs[0], cache);
            return Ok(());
        }
        for (&output, mut result) in node.outputs.iter().zip(self.node(node, graph)?) {
            if is_output[output.0] && result.count() > 0 {
                // Other nodes read a half before it is rounded.
                let dtype = graph.fact(output).dtype;
                let is_wide = result.dtype() != dtype && readers[output.0] > 0;
                let wide = is_wide.then(|| self.shared(result.clone())).transpose()?;
                let exported = self.exported(scalar::stored_as(wide.clone().unwrap_or(result), dtype))?;
                self.record.homes.extend(exported.plain().map(|access| (output, access.buffer)));
                result = wide.unwrap_or(exported);
            } else if readers[output.0] > 1 {
                result = self.shared(result)?;
            }
            self.define(output, result);
        }
        Ok(())
    }

    fn node(&mut self, node: &Node, graph: &Graph) -> Attempt<Vec<Lazy>> {
        let shapes = node.outputs.iter().map(|&output| self.sizes(output)).collect::<Attempt<Vec<_>>>()?;
        let types = node.outputs.iter().map(|&output| graph.fact(output).dtype);
        if shapes.iter().all(|shape| shape.contains(&0)) {
            return Ok(types.zip(&shapes).map(|(dtype, shape)| Lazy::zeros(dtype, shape)).collect());
        }
        let data = match node.prim.parameters(node.inputs.len()) {
            parameters if parameters.is_empty() => &node.inputs[..],
            parameters => &node.inputs[..parameters.start],
        };
        let operands = data.iter().map(|&input| self.operand(input)).collect::<Attempt<Vec<_>>>()?;
        let results = self.primitive(node, operands, &shapes[0])?;
        let finish = |((result, dtype), shape): ((Lazy, DType), &Vec<usize>)| match shape.contains(&0) {
            true => Lazy::zeros(dtype, shape),
            false if result.dtype() == dtype => result.reshaped(shape),
            false => scalar::narrowed(&result, dtype).reshaped(shape),
        };
        Ok(results.into_iter().zip(types).zip(&shapes).map(finish).collect())
    }

    /// Results need only have the right elements in the right order, in a type that holds them.
    fn primitive(&mut self, node: &Node, mut operands: Vec<Lazy>, shape: &[usize]) -> Attempt<Vec<Lazy>> {
        let (inputs, rank) = (&node.inputs, operands.first().map_or(0, Lazy::rank));
        let mut first = || operands.remove(0);
        let axis = |axis: i64| geometry::axis(axis, rank);
        let result = match node.prim {
            _ if node.prim.is_reshape() => first(),
            Prim::Transpose { ref permutation } => {
                self.permuted(first(), &geometry::permutation(permutation, rank)?)?
            }
            Prim::Slice => self.slice(first(), &inputs[1..])?,
            Prim::Expand => self.spread(first(), shape)?,
            Prim::Range => self.range(inputs, shape)?,
            Prim::Concat { axis: along } => self.concat(operands, axis(along)?, shape)?,
            Prim::Pad(mode) => self.pad(first(), mode, inputs, shape)?,
            Prim::Gather { axis: along } => self.gather(Picking::Slices(axis(along)?), operands, inputs[1])?,
            Prim::GatherElements { axis: along } => {
                self.gather(Picking::Elements(axis(along)?), operands, inputs[1])?
            }
            Prim::GatherNd { batch_dims } => self.gather(Picking::Tuples(batch_dims), operands, inputs[1])?,
            Prim::ScatterElements { axis: along, combine } => {
                self.scatter(Picking::Elements(axis(along)?), combine, operands)?
            }
            Prim::ScatterNd { combine } => self.scatter(Picking::Tuples(0), combine, operands)?,
            Prim::Map(ref expr) => self.map(expr, operands, shape)?,
            Prim::Reduce { op, .. } => {
                self.reduce(op, first(), &geometry::axis_mask(self.list(inputs.get(1))?.as_deref(), rank)?)?
            }
            Prim::ArgReduce { axis: along, largest, last_index, .. } => {
                self.arg_reduce(first(), axis(along)?, largest, last_index)?
            }
            Prim::Accumulate { op, exclusive, reverse } => {
                self.accumulate(op, first(), axis(self.parameter(inputs[1])?.int_at(0))?, exclusive, reverse)?
            }
            Prim::TopK { axis: along, largest } => return self.top(first(), axis(along)?, largest, shape),
            Prim::DynamicQuantize => return self.dynamic_quantize(first()),
            Prim::MatMul | Prim::IntMatMul => self.matmul(operands, shape)?,
            Prim::BlockMatMul { bits, block, may_round } => {
                self.block_matmul(operands, inputs[0], BlockFormat { bits, block, may_round })?
            }
            Prim::GroupedMatMul(format) => self.grouped_matmul(operands, inputs[0], format)?,
            Prim::Conv { ref window, groups, winograd } => self.conv(operands, window, groups, winograd, shape)?,
            Prim::IntConv { ref window, groups } => self.conv(operands, window, groups, false, shape)?,
            Prim::ConvTranspose { ref window, groups, ref output_padding, ref output_sizes } => {
                let sweep = |axis: usize| {
                    let (input, kernel) = (operands[0].shape[axis + 2], operands[1].shape[axis + 2]);
                    window.transposed_sweep(axis, input, kernel, output_padding, output_sizes)
                };
                let sweeps = (0..rank - 2).map(sweep).collect::<Result<Vec<_>>>()?;
                self.conv_transpose(operands, &sweeps, groups, shape)?
            }
            Prim::Pool { op, ref kernel, ref window, ceil } => {
                let x = first();
                let sweeps = window.sweeps(&x.shape[2..], kernel, ceil)?;
                return self.pool(op, x, &sweeps);
            }
            Prim::Resize(ref resize) => self.resize(resize, first(), inputs)?,
            Prim::Norm { axis: along, epsilon, center } => self.norm(first(), axis(along)?, epsilon, center)?,
            Prim::Softmax { axis: along, log } => self.softmax(first(), axis(along)?, log)?,
            Prim::Attention(options) => self.attention(operands, options, shape)?,
            Prim::LinearAttention { history } => return self.linear_attention(operands, history),
            Prim::Recurrent { cell, ref activations, clip, reverse } => {
                return self.recurrent(operands, cell, activations, clip, reverse);
            }
            _ => return decline("it runs only on the host".into()),
        };
        Ok(vec![result])
    }

    fn map(&mut self, expr: &Expr, operands: Vec<Lazy>, shape: &[usize]) -> Attempt<Lazy> {
        let mut terms: Vec<Lazy> = Vec::with_capacity(expr.0.len());
        let operands = operands.into_iter().map(|x| self.spread(x, shape)).collect::<Attempt<Vec<_>>>()?;
        for &term in &expr.0 {
            self.make_room(&mut terms, &term.operands().collect::<Vec<_>>())?;
            terms.push(match term {
                Term::Input(index) => operands[index].clone(),
                Term::Unary(op, a) => scalar::unary(op, &terms[a]),
                Term::Binary(op, a, b) => scalar::binary(op, &terms[a], &terms[b], self.origin),
                Term::Select(condition, a, b) => scalar::select(&terms[condition], &terms[a], &terms[b]),
                Term::Cast { of, to, .. } => scalar::cast(&terms[of], to),
            });
        }
        Ok(terms.pop().unwrap_or_default())
    }
}
