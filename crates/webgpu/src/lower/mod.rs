//! Turns a segment's live nodes into jobs. This file walks the nodes; `fusion` decides when an expression must be
//! computed into a buffer, and the other files each lower one family of primitives.

mod attention;
mod blockwise;
mod convolution;
mod fusion;
mod indexed;
mod product;
mod reduce;
mod resize;
mod rows;
mod views;
mod windows;

pub use resize::is_nearest;

use crate::job::{Buffer, Home, Job};
use crate::layout::{Layout, count_of};
use crate::lazy::Lazy;
use crate::plan::Outcome;
use crate::scalar;
use crate::support::{Abilities, bytes_of, is_held};
use crate::weights::Weight;
use indexed::Picking;
use weft_graph::{Attempt, Context, DType, Expr, Fault, Graph, Node, Prim, Specialized, Tensor, Term, Value};
use weft_graph::{BlockFormat, error, geometry};

pub struct Lowered {
    pub jobs: Vec<Job>,
    pub buffers: Vec<Buffer>,
    pub outputs: Vec<Option<Outcome>>,
}

struct Lowering<'a> {
    specialized: &'a Specialized<'a>,
    weights: &'a [Option<Weight>],
    abilities: &'a Abilities,
    /// For each value that is an input, which one.
    input_of: Vec<Option<usize>>,
    values: Vec<Option<Lazy>>,
    buffers: Vec<Buffer>,
    jobs: Vec<Job>,
    origin: usize,
    /// Whether the model computes the node in float16.
    is_half: bool,
    /// The activations that were last rounded to bytes, and what they became.
    last_rounded: Option<(Value, Lazy)>,
}

pub fn lower(
    graph: &Graph,
    specialized: &Specialized,
    weights: &[Option<Weight>],
    wanted: &[bool],
    abilities: &Abilities,
    context: Context,
) -> Attempt<Lowered> {
    let count = graph.facts.len();
    let (mut input_of, mut readers, mut is_output) = (vec![None; count], vec![0; count], vec![false; count]);
    graph.inputs.iter().enumerate().for_each(|(index, input)| input_of[input.0] = Some(index));
    graph.wanted_outputs(wanted).iter().for_each(|output| is_output[output.0] = true);
    let live = || graph.nodes.iter().zip(&specialized.live).filter(|(_, live)| **live).map(|(node, _)| node);
    let mut last_reader = vec![usize::MAX; count];
    for (index, node) in live().enumerate() {
        for input in &node.inputs {
            readers[input.0] += usize::from(std::mem::replace(&mut last_reader[input.0], index) != index);
        }
    }
    let values = vec![None; count];
    let mut lowering = Lowering {
        specialized,
        weights,
        abilities,
        input_of,
        values,
        buffers: vec![],
        jobs: vec![],
        origin: 0,
        is_half: false,
        last_rounded: None,
    };

    // Every node that is declined moves at once, since each move reads the model again.
    let mut refusals = Vec::new();
    let mut homes = vec![None; count];
    for node in live() {
        (lowering.origin, lowering.is_half) = (node.origin, graph.fact(node.outputs[0]).dtype == DType::F16);
        let lowered = lowering.node(node, graph).and_then(|results| {
            for (output, mut result) in node.outputs.iter().zip(results) {
                if is_output[output.0] && result.count() > 0 {
                    // Other nodes read a half before it is rounded.
                    let dtype = graph.fact(*output).dtype;
                    let is_wide = result.dtype() != dtype && readers[output.0] > 0;
                    let wide = is_wide.then(|| lowering.shared(result.clone())).transpose()?;
                    let exported = lowering.exported(scalar::stored_as(wide.clone().unwrap_or(result), dtype))?;
                    homes[output.0] = exported.plain().map(|access| access.buffer);
                    result = wide.unwrap_or(exported);
                } else if readers[output.0] > 1 {
                    result = lowering.shared(result)?;
                }
                lowering.values[output.0] = Some(result);
            }
            Ok(())
        });
        match lowered {
            Ok(()) => {}
            Err(Fault::Failed(error)) => return Err(context.blame(node.origin, error).into()),
            Err(Fault::Declined { reason, .. }) => {
                refusals.push((node.origin, reason));
                for &output in &node.outputs {
                    lowering.values[output.0] = Some(Lazy::zeros(graph.fact(output).dtype, &lowering.sizes(output)?));
                }
            }
            Err(other) => return Err(other),
        }
    }
    if !refusals.is_empty() {
        return Err(Fault::DeclinedEach(refusals));
    }

    let mut outputs = Vec::new();
    for (index, (&output, &wanted)) in graph.outputs.iter().zip(wanted).enumerate() {
        let fact = &specialized.facts[output.0];
        outputs.push(match (wanted, &fact.constant, homes[output.0]) {
            (false, ..) => None,
            (_, Some(tensor), _) => Some(Outcome::Known(tensor.clone())),
            (_, _, None) => Some(Outcome::Known(Tensor::zeros(fact.dtype, &lowering.sizes(output)?)?)),
            (_, _, Some(buffer)) => {
                lowering.buffers[buffer].home = Home::Output(index);
                Some(Outcome::Computed { buffer, dtype: fact.dtype, shape: lowering.sizes(output)? })
            }
        });
    }
    Ok(Lowered { jobs: lowering.jobs, buffers: lowering.buffers, outputs })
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
            return decline(format!("a tensor is larger than the device's largest buffer, of {limit} bytes"));
        }
        let is_shared = !matches!(home, Home::Scratch(_));
        self.buffers.push(Buffer { home, count, bytes: bytes as u32, is_shared });
        Ok(self.buffers.len() - 1)
    }

    fn constant(&mut self, tensor: Tensor) -> Attempt<Lazy> {
        let (dtype, shape, count) = (tensor.dtype(), tensor.shape().to_vec(), tensor.count() as u64);
        if count == 1 && is_held(dtype) {
            return Ok(scalar::literal(&tensor).reshaped(&shape));
        }
        Ok(Lazy::load(self.buffer(Home::Constant(tensor), dtype, count)?, Layout::dense(count), dtype, &shape))
    }

    fn operand(&mut self, value: Value) -> Attempt<Lazy> {
        if let Some(tensor) = self.known(value).filter(|_| self.values[value.0].is_none()) {
            self.values[value.0] = Some(self.constant(tensor.clone())?);
        }
        if let Some(lazy) = &self.values[value.0] {
            return Ok(lazy.clone());
        }
        let (dtype, shape) = (self.specialized.facts[value.0].dtype, self.sizes(value)?);
        let count = count_of(&shape);
        let (home, layout) = match (self.input_of[value.0], &self.weights[value.0]) {
            (Some(index), _) => (Home::Input(index), Layout::dense(count)),
            (_, Some(weight)) => (Home::Weight(value), weight.layout(&shape)),
            _ => return Err(error!("an input was never computed").into()),
        };
        let lazy = Lazy::load(self.buffer(home, dtype, count)?, layout, dtype, &shape);
        Ok(self.values[value.0].insert(lazy).clone())
    }

    fn node(&mut self, node: &Node, graph: &Graph) -> Attempt<Vec<Lazy>> {
        // The engine does not ask about what it expects planning to compute.
        if let Some(reason) = crate::declines(node, graph) {
            return decline(reason);
        }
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
                let sweeps = (0..rank - 2).map(sweep).collect::<weft_graph::Result<Vec<_>>>()?;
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
