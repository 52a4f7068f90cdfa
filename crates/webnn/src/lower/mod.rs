//! Turns a segment whose shapes are known into a recipe. Where a browser's operator is known to give something other
//! than the primitive's result, the primitive is composed another way or refused.

mod functions;
mod halves;
mod indexed;
mod layout;
mod map;
mod product;
mod quantized;
mod recurrent;
mod resize;
mod rows;
mod window;

use crate::Limits;
use crate::limits::natural;
use crate::recipe::{Bounds, Breach, Operand, Recipe, Source};
use halves::Width;
use std::rc::Rc;
use weft_graph::{Binary, Pooling, geometry};
use weft_graph::{DType, Fact, Graph, Node, Prim, Result, Specialized, Tensor, Value, bail, error, reference};

/// How a run gets one of a segment's outputs.
#[derive(Clone)]
pub enum Output {
    Unwanted,
    Known(Tensor),
    Computed(Operand),
}

pub struct Lowered {
    pub recipe: Recipe,
    pub outputs: Vec<Output>,
    /// The flags of the assumptions that the graph itself checks, in order.
    pub flags: Option<Operand>,
}

impl Lowered {
    /// The outputs of the WebNN graph.
    pub fn results(&self) -> Vec<Operand> {
        let computed = |output: &Output| if let Output::Computed(operand) = output { Some(*operand) } else { None };
        self.outputs.iter().filter_map(computed).chain(self.flags).collect()
    }
}

/// A node's inputs and results, with their real shapes.
struct Site<'a> {
    inputs: Vec<Operand>,
    /// The inputs' own types, whatever carries them.
    types: Vec<DType>,
    /// The elements of the inputs that are constant.
    constants: Vec<Option<&'a Tensor>>,
    /// Whether float16 is computed in float32, which `inputs` and `dtype` then are.
    is_wide: bool,
    /// Of the first output.
    dtype: DType,
    shape: Vec<usize>,
}

impl Site<'_> {
    /// The elements of an input that the plan depends on, if the node has that input.
    fn ints(&self, position: usize) -> Result<Option<Vec<i64>>> {
        self.constants.get(position).copied().flatten().map(Tensor::to_ints).transpose()
    }

    fn constant(&self, position: usize, what: &str) -> Result<&Tensor> {
        self.constants[position].ok_or_else(|| error!("WebNN needs {what} to be constant"))
    }
}

/// What is at hand for a value.
#[derive(Clone, Default)]
struct Slot {
    tensor: Option<Tensor>,
    operand: Option<Operand>,
    width: Width,
}

struct Lowering<'a> {
    graph: &'a Graph,
    facts: &'a [std::borrow::Cow<'a, Fact>],
    on_device: &'a [bool],
    slots: Vec<Slot>,
    /// For each value, which input it is.
    inputs: Vec<Option<usize>>,
    recipe: Recipe,
}

/// `on_device` says which inputs come as `MLTensor`s.
pub fn lower(
    graph: &Graph,
    specialized: &Specialized,
    wanted: &[bool],
    on_device: &[bool],
    limits: Rc<Limits>,
) -> Result<Lowered> {
    let mut inputs = vec![None; graph.facts.len()];
    graph.inputs.iter().enumerate().for_each(|(index, input)| inputs[input.0] = Some(index));
    let slots = vec![Slot::default(); inputs.len()];
    let mut lowering =
        Lowering { graph, facts: &specialized.facts, on_device, slots, inputs, recipe: Recipe::new(limits) };
    let mut origins = vec![0; graph.facts.len()];
    for (node, _) in graph.nodes.iter().zip(&specialized.live).filter(|(_, live)| **live) {
        lowering.node(node)?;
        node.outputs.iter().for_each(|output| origins[output.0] = node.origin);
    }
    let mut outputs = Vec::new();
    for (&value, &wanted) in lowering.graph.outputs.iter().zip(wanted) {
        lowering.recipe.origin = origins[value.0];
        outputs.push(if wanted { lowering.output(value)? } else { Output::Unwanted });
    }
    let mut recipe = lowering.recipe;
    let flags: Vec<Operand> = recipe.assumptions.iter().filter_map(|assumption| assumption.witness.err()).collect();
    let flags = (!flags.is_empty()).then(|| {
        recipe.origin = recipe.step(flags[0]).origin;
        let joined = recipe.concat(&flags, 0);
        recipe.distinct(joined)
    });
    Ok(Lowered { recipe, outputs, flags })
}

impl Lowering<'_> {
    /// The elements of `value`, if they need no run. An empty tensor has none to find out.
    fn known(&mut self, value: Value) -> Result<Option<Tensor>> {
        let (fact, slot) = (&self.facts[value.0], &mut self.slots[value.0]);
        if slot.tensor.is_none() {
            slot.tensor = match fact.sizes().filter(|sizes| sizes.contains(&0)) {
                Some(sizes) => Some(Tensor::zeros(fact.dtype, &sizes)?),
                None => fact.constant.clone(),
            };
        }
        Ok(slot.tensor.clone())
    }

    fn operand(&mut self, value: Value) -> Result<Operand> {
        if let Some(operand) = self.slots[value.0].operand {
            return Ok(operand);
        }
        let operand = match (self.known(value)?, self.inputs[value.0]) {
            (Some(tensor), _) => self.recipe.constant(&tensor),
            (None, Some(index)) => {
                let fact = &self.facts[value.0];
                enter(&mut self.recipe, index, fact.dtype, &fact.checked_sizes()?, self.on_device[index])
            }
            (None, None) => bail!("a value is read before it is computed"),
        };
        self.slots[value.0].operand = Some(operand);
        Ok(operand)
    }

    fn output(&mut self, value: Value) -> Result<Output> {
        if let Some(tensor) = self.known(value)? {
            return Ok(Output::Known(tensor));
        }
        let x = self.operand(value)?;
        let r = &mut self.recipe;
        let dtype = self.facts[value.0].dtype;
        let wire = r.limits.wire("output", dtype);
        if wire == DType::I32 && dtype != wire {
            r.assume_small(x, i32::MAX.into());
        }
        let x = r.cast(x, wire);
        Ok(Output::Computed(r.distinct(x)))
    }

    fn node(&mut self, node: &Node) -> Result<()> {
        self.recipe.origin = node.origin;
        let shapes =
            node.outputs.iter().map(|output| self.facts[output.0].checked_sizes()).collect::<Result<Vec<_>>>()?;
        if shapes.iter().all(|shape| shape.contains(&0)) {
            return Ok(());
        }
        let constants = node.inputs.iter().map(|&input| self.known(input)).collect::<Result<Vec<_>>>()?;
        let has_empty_data = constants[0].as_ref().is_some_and(|tensor| tensor.count() == 0);
        if (node.prim == Prim::Range || has_empty_data)
            && let Some(tensors) = constants.iter().cloned().collect()
            && let Ok(results) = reference::evaluate(&node.prim, tensors)
        {
            node.outputs.iter().zip(results).for_each(|(output, tensor)| self.slots[output.0].tensor = Some(tensor));
            return Ok(());
        }
        let described = |(input, constant): (&Value, &Option<Tensor>)| halves::Input {
            dtype: self.facts[input.0].dtype,
            width: self.slots[input.0].width,
            is_constant: constant.is_some(),
        };
        let described: Vec<halves::Input> = node.inputs.iter().zip(&constants).map(described).collect();
        let (is_wide, width) = halves::plan(&node.prim, &described, self.recipe.limits.is_accelerated);
        let half = if is_wide { DType::F32 } else { DType::F16 };
        let mut inputs = Vec::new();
        for (&input, &halves::Input { dtype, .. }) in node.inputs.iter().zip(&described) {
            let operand = self.operand(input)?;
            inputs.push(if dtype == DType::F16 { self.recipe.cast(operand, half) } else { operand });
        }
        let dtype = self.facts[node.outputs[0].0].dtype;
        let site = Site {
            inputs,
            types: node.inputs.iter().map(|input| self.facts[input.0].dtype).collect(),
            constants: constants.iter().map(Option::as_ref).collect(),
            is_wide,
            dtype: if dtype == DType::F16 { half } else { dtype },
            shape: shapes[0].clone(),
        };
        let results = primitive(&mut self.recipe, &node.prim, &site);
        for (position, (output, shape)) in node.outputs.iter().zip(&shapes).enumerate() {
            let (r, dtype) = (&mut self.recipe, self.facts[output.0].dtype);
            // What reads a refused result will read an input of the next segment.
            let wire = r.limits.wire("input", dtype);
            let mut result = match &results {
                Ok(results) => r.reshape(results[position], shape),
                Err(reason) => r.refuse(reason.clone(), &site.inputs, wire, shape),
            };
            let is_stranded =
                dtype.is_integer() && !r.is_constant(result) && !r.limits.takes("cast", "input", r.dtype(result));
            if is_stranded || dtype == DType::F16 && width == Width::Narrow {
                result = r.cast(result, wire);
            }
            self.slots[output.0] = Slot { tensor: None, operand: Some(result), width };
        }
        Ok(())
    }
}

fn enter(r: &mut Recipe, index: usize, dtype: DType, shape: &[usize], on_device: bool) -> Operand {
    let wire = if on_device { natural(dtype) } else { r.limits.wire("input", dtype) };
    let input = r.input(index, wire, shape, !on_device);
    match dtype {
        // The caller's bytes may be any number.
        DType::Bool if on_device => {
            let opposite = r.not(input);
            r.not(opposite)
        }
        DType::I4 | DType::U4 if on_device => quantized::unpacked(r, input),
        _ if wire == DType::I32 => {
            r.steps[input.0].bounds = Bounds::of(dtype);
            r.assume(
                input,
                Bounds::of(wire),
                Breach::Unsupported("its input does not fit in int32, the context's widest integer"),
            )
        }
        _ => r.bounded(input, Bounds::of(dtype)),
    }
}

/// Gives the elements of each output, in any shape.
fn primitive(r: &mut Recipe, prim: &Prim, site: &Site) -> Result<Vec<Operand>> {
    let x = site.inputs[0];
    let data = if matches!(prim, Prim::Concat { .. }) { 0 } else { prim.parameters(site.inputs.len()).start };
    let reads = if data == 0 { &site.inputs[..] } else { &site.inputs[..data] };
    if !matches!(prim, Prim::Concat { .. }) && reads.iter().any(|&input| r.count(input) == 0) {
        bail!("WebNN has no empty tensors");
    }
    Ok(vec![match *prim {
        _ if prim.is_reshape() => x,
        Prim::Transpose { ref permutation } => r.transpose(x, &geometry::permutation(permutation, site.shape.len())?),
        Prim::Slice => layout::slice(r, site)?,
        Prim::Expand => r.expand(x, &site.shape),
        Prim::Concat { axis } => layout::concat(r, site, axis)?,
        Prim::Pad(mode) => layout::pad(r, site, mode)?,
        Prim::Gather { axis } => indexed::gather(r, site, axis)?,
        Prim::GatherElements { .. } | Prim::GatherNd { .. } => indexed::pick(r, site, prim)?,
        Prim::ScatterElements { combine: None, .. } | Prim::ScatterNd { combine: None } => {
            indexed::scatter(r, site, prim)?
        }
        Prim::Map(ref expr) => map::map(r, expr, site)?,
        Prim::Reduce { op, .. } => rows::reduce(r, site, op)?,
        Prim::ArgReduce { axis, largest, last_index, .. } => rows::arg_reduce(r, site, axis, largest, last_index)?,
        Prim::Accumulate { op: Binary::Add, exclusive, reverse } => rows::accumulate(r, site, exclusive, reverse)?,
        Prim::Norm { axis, epsilon, center } => rows::norm(r, site, axis, epsilon, center)?,
        Prim::Softmax { axis, log } => rows::softmax(r, site, axis, log)?,
        Prim::MatMul => product::matmul(r, x, site.inputs[1]),
        Prim::Attention(options) => product::attention(r, site, options),
        Prim::IntMatMul => quantized::int_matmul(r, site)?,
        Prim::BlockMatMul { bits, block, .. } => quantized::block_matmul(r, site, bits, block),
        Prim::IntConv { ref window, groups } => quantized::int_conv(r, site, window, groups)?,
        Prim::DynamicQuantize => return Ok(quantized::dynamic(r, x)),
        Prim::Conv { ref window, groups, .. } => window::conv(r, &site.inputs, window, groups)?,
        Prim::ConvTranspose { .. } => window::conv_transpose(r, site, prim)?,
        Prim::Pool { op, ref kernel, ref window, ceil } if lacks(prim).is_none() => {
            window::pool(r, x, op, &window.sweeps(&r.shape(x)[2..], kernel, ceil)?)?
        }
        Prim::Resize(ref resize) => resize::resize(r, site, resize)?,
        Prim::Recurrent { .. } => return recurrent::layer(r, site, prim),
        _ => bail!("{}", lacks(prim).unwrap_or("WebNN has no such operator")),
    }])
}

/// Why `prim` has no form in WebNN at any shape.
fn lacks(prim: &Prim) -> Option<&'static str> {
    Some(match prim {
        Prim::TopK { .. } => "WebNN has no operator that sorts",
        Prim::GroupedMatMul(_) => "WebNN has no product by chosen experts",
        Prim::LinearAttention { .. } => "WebNN has no linear attention",
        Prim::Accumulate { op, .. } if *op != Binary::Add => "WebNN has running sums, but not running products",
        Prim::ScatterElements { combine: Some(_), .. } | Prim::ScatterNd { combine: Some(_) } => {
            "WebNN's scatters have no reduction"
        }
        Prim::Pool { op: Pooling::MaxWithIndices { .. }, .. } => "WebNN's maxPool2d gives no indices",
        Prim::Recurrent { .. } => return recurrent::lacks(prim),
        _ => return None,
    })
}

/// Why `node` cannot be lowered, as far as that can be told before its shapes are known.
pub fn declines(node: &Node, graph: &Graph, limits: &Rc<Limits>) -> Option<String> {
    if let Some(reason) = lacks(&node.prim) {
        return Some(reason.into());
    }
    let parameters = node.prim.parameters(node.inputs.len());
    let data = node.inputs.iter().enumerate().filter(|(position, _)| !parameters.contains(position));
    for (value, edge) in
        data.map(|(_, input)| (input, "input")).chain(node.outputs.iter().map(|output| (output, "output")))
    {
        if let Err(reason) = limits.check(edge, "", limits.wire(edge, graph.fact(*value).dtype), 1) {
            return Some(reason.to_string());
        }
    }
    // An expression's fate rests on its types, so single numbers can stand in for its inputs.
    let Prim::Map(expr) = &node.prim else { return None };
    let mut r = Recipe::new(limits.clone());
    let types: Vec<DType> = node.inputs.iter().map(|&input| graph.fact(input).dtype).collect();
    let stand_in = |(&input, &dtype): (&Value, &DType)| match graph.constant(input).filter(|tensor| tensor.count() == 1)
    {
        Some(tensor) => r.constant(tensor),
        None => {
            let input = r.push(Source::Input(0), limits.wire("input", dtype), &[]);
            if dtype.is_float() { input } else { r.bounded(input, Bounds::BOOLEAN) }
        }
    };
    let inputs = node.inputs.iter().zip(&types).map(stand_in).collect();
    match map::terms(&mut r, expr, inputs, &types, false) {
        Ok(result) => r.refusals(&[result]).pop().map(|(_, reason)| reason),
        Err(reason) => Some(reason.to_string()),
    }
}
