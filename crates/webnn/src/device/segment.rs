//! A segment on WebNN: a graph for each recent set of shapes, and one dispatch a run.

use super::bindings::{Resource, set};
use super::build::{GraphCompiler, SharedConstants, name};
use super::context::{Context, Owned};
use super::tensor::MlTensor;
use super::{copy, dispatch};
use crate::limits::natural;
use crate::lower::{Lowered, Output, lower};
use crate::recipe::{Assumption, Bounds, Breach, Operand, Source};
use js_sys::Object;
use std::cell::{OnceCell, RefCell};
use std::rc::Rc;
use weft_graph::{Attempt, DType, Datum, DeviceSegment, Fault, Graph, Identity, LocalFuture, Plans, Tensor, Want};
use weft_graph::{Context as Run, decides_shapes, error};

/// Where graphs cannot share weights each holds a copy, so a large model keeps fewer.
const MAX_CACHED_BYTES: usize = 1 << 30;
const CACHED_GRAPHS: [usize; 2] = [2, 8];
/// A segment moves on once it has needed this many more new graphs than it has reused.
const MAX_EXCESS_BUILDS: usize = 8;

/// An input or an output of a graph.
struct Edge {
    name: String,
    wire: DType,
    shape: Rc<[usize]>,
}

struct Plan {
    /// With the index of the segment's input.
    inputs: Vec<(usize, Edge)>,
    outputs: Vec<Output>,
    /// The computed outputs in order, and then the flags if there are any.
    results: Vec<Edge>,
    assumptions: Vec<Assumption>,
    /// Until it is built.
    lowered: RefCell<Option<Lowered>>,
    graph: OnceCell<Owned>,
}

impl Plan {
    fn new(mut lowered: Lowered) -> Plan {
        let (recipe, results) = (&lowered.recipe, lowered.results());
        let edge = |operand| Edge { name: name(operand), wire: recipe.dtype(operand), shape: recipe.shape(operand) };
        let needed = recipe.needed_by(&results);
        // A graph drops the inputs that reach no output, and then refuses to be given them.
        let input = |step: usize| match recipe.steps[step].source {
            Source::Input(index) if needed[step] => Some((index, edge(Operand(step)))),
            _ => None,
        };
        Plan {
            inputs: (0..needed.len()).filter_map(input).collect(),
            outputs: lowered.outputs.clone(),
            results: results.into_iter().map(edge).collect(),
            assumptions: std::mem::take(&mut lowered.recipe.assumptions),
            lowered: Some(lowered).into(),
            graph: OnceCell::new(),
        }
    }
}

pub struct Segment {
    graph: Graph,
    plans: Plans<Rc<Plan>>,
    /// The constants that several graphs may read.
    weights: Vec<Identity>,
    shared: SharedConstants,
    excess_builds: usize,
    /// Last, so that it outlives what was made on it.
    context: Rc<Context>,
}

/// An input of which only the shape is known.
struct Shaped(Vec<usize>, Option<Tensor>);

impl weft_graph::Operand for Shaped {
    fn shape(&self) -> &[usize] {
        &self.0
    }

    fn host(&self) -> Option<&Tensor> {
        self.1.as_ref()
    }
}

impl Segment {
    pub fn new(graph: Graph, context: Rc<Context>) -> Segment {
        let constants = || graph.facts.iter().filter_map(|fact| fact.constant.as_ref());
        let bytes: usize = constants().map(|tensor| tensor.bytes().len()).sum();
        let plans =
            Plans::new(&graph).keeping((MAX_CACHED_BYTES / bytes.max(1)).clamp(CACHED_GRAPHS[0], CACHED_GRAPHS[1]));
        let weights =
            if fixed_inputs(&graph).is_some() { Vec::new() } else { constants().map(Tensor::identity).collect() };
        Segment { graph, plans, weights, shared: SharedConstants::default(), excess_builds: 0, context }
    }

    /// `key` says which outputs are wanted, and then which inputs need care for being on the device.
    async fn plan(&mut self, inputs: &[Shaped], key: &[bool], run: Run<'_>) -> Attempt<Rc<Plan>> {
        let (graph, limits) = (&self.graph, &self.context.limits);
        let (wanted, on_device) = key.split_at(graph.outputs.len());
        let plan = self.plans.get(graph, inputs, key, run, |specialized| {
            Ok(Rc::new(Plan::new(lower(graph, &specialized, wanted, on_device, limits.clone())?)))
        })?;
        let plan = plan.clone();
        let Some(lowered) = plan.lowered.take().filter(|_| !plan.results.is_empty()) else {
            self.excess_builds = self.excess_builds.saturating_sub(1);
            return Ok(plan);
        };
        match self.build(&lowered).await {
            Ok(graph) => drop(plan.graph.set(graph)),
            Err(fault) => {
                plan.lowered.replace(Some(lowered));
                return Err(fault);
            }
        }
        Ok(plan)
    }

    async fn build(&mut self, lowered: &Lowered) -> Attempt<Owned> {
        let (recipe, results) = (&lowered.recipe, lowered.results());
        let refusals = recipe.refusals(&results);
        if !refusals.is_empty() {
            return Err(Fault::DeclinedEach(refusals));
        }
        self.excess_builds += 1;
        if self.excess_builds > MAX_EXCESS_BUILDS {
            let reason = "its shapes change on most runs, and WebNN would compile a graph for each".into();
            return Err(Fault::Declined { origins: Vec::new(), reason });
        }
        let needed = recipe.needed_by(&results);
        if let Some(first) = recipe.first_overweight(&needed) {
            // All that follows goes too, or the model would cross over at every later product.
            let origins = self.graph.nodes.iter().map(|node| node.origin).skip_while(|&origin| origin != first);
            let reason = "the graph has more quantised weights than Chromium's WebNN can build".into();
            return Err(Fault::Declined { origins: origins.collect(), reason });
        }
        self.shared.extend(&self.context, recipe, &needed, &self.weights).await?;
        let is_work =
            |&step: &usize| needed[step] && matches!(recipe.steps[step].source, Source::Call(_) | Source::Item(..));
        let steps: Vec<usize> = (0..needed.len()).filter(is_work).collect();
        let compiler = GraphCompiler { context: &self.context, recipe, shared: &self.shared };
        match compiler.build(&steps, &results).await {
            Ok(graph) => Ok(graph),
            Err(error) => Err(Fault::DeclinedEach(compiler.culprits(&steps, error.to_string()).await)),
        }
    }

    async fn execute(&mut self, inputs: &[Datum], wants: &[Want], run: Run<'_>) -> Attempt<Vec<Option<Datum>>> {
        use weft_graph::Operand;
        run.pause().await?;
        // Floats are read the same way from anywhere, and so need no second graph.
        let on_device = inputs.iter().map(|input| input.host().is_none() && !input.dtype().is_float());
        let key: Vec<bool> = wants.iter().map(Want::is_wanted).chain(on_device).collect();
        let shaped: Vec<Shaped> =
            inputs.iter().map(|input| Shaped(input.shape().to_vec(), input.host().cloned())).collect();
        let plan = self.plan(&shaped, &key, run).await?;
        for assumption in &plan.assumptions {
            if let Some(tensor) = assumption.witness.ok().and_then(|input| inputs[input].host()) {
                let Bounds(low, high) = Bounds::of_elements(tensor);
                if let Some(stray) = [low, high].into_iter().find(|&end| !Bounds(end, end).within(assumption.bounds)) {
                    return Err(fault(assumption, Some(stray), run));
                }
            }
        }
        let start = run.monitor.clock();
        let results = self.dispatch(&plan, inputs, wants, run).await?;
        run.record(start, self.graph.nodes.first().map_or(0, |node| node.origin), "webnn graph", 0.0);
        Ok(results)
    }

    async fn dispatch(
        &self,
        plan: &Plan,
        inputs: &[Datum],
        wants: &[Want],
        run: Run<'_>,
    ) -> Attempt<Vec<Option<Datum>>> {
        let context = &self.context;
        let (named_inputs, named_outputs) = (Object::new(), Object::new());
        // No tensor may be bound twice.
        let mut bound: Vec<Resource> = Vec::new();
        let mut staged = Vec::new();
        for (index, edge) in &plan.inputs {
            let input = &inputs[*index];
            let resource = match resource_of(input).filter(|resource| !bound.contains(resource)) {
                Some(resource) => resource.clone(),
                None => {
                    let tensor = MlTensor::new(context, input.dtype(), edge.wire, &edge.shape).await?;
                    copy(context, input, &tensor).await?;
                    let resource = tensor.resource.clone();
                    staged.push(tensor);
                    resource
                }
            };
            set(&named_inputs, &edge.name, &resource);
            bound.push(resource);
        }
        // A target that is also a feed, even one that this graph does not read, must not change under later segments.
        bound.extend(inputs.iter().filter_map(resource_of).cloned());

        let computed = plan.outputs.iter().enumerate().filter(|(_, output)| matches!(output, Output::Computed(_)));
        let mut uses = computed.map(|(index, _)| (self.graph.fact(self.graph.outputs[index]).dtype, &wants[index]));
        let mut results: Vec<(Datum, bool)> = Vec::new();
        for edge in &plan.results {
            let (dtype, want) = uses.next().unwrap_or((edge.wire, &Want::Host));
            let can_stay = edge.wire == natural(dtype);
            let fits = |target: &Datum| {
                let is_free = resource_of(target).is_some_and(|resource| !bound.contains(resource));
                can_stay && is_free && target.dtype() == dtype && *weft_graph::Operand::shape(target) == *edge.shape
            };
            let target = if let Want::Into(target) = want { Some(Datum::Device(target.clone())) } else { None };
            let result = match target.filter(fits) {
                Some(target) => target,
                None => Datum::Device(Rc::new(MlTensor::new(context, dtype, edge.wire, &edge.shape).await?)),
            };
            if let Some(resource) = resource_of(&result) {
                set(&named_outputs, &edge.name, resource);
                bound.push(resource.clone());
            }
            results.push((result, can_stay && !matches!(want, Want::Host)));
        }
        if let Some(graph) = plan.graph.get() {
            dispatch(context, graph, &named_inputs, &named_outputs)?;
        }

        let mut readings = Vec::new();
        for (result, stays) in &results {
            readings.push(tensor_of(result).filter(|_| !stays).map(MlTensor::read).transpose()?);
        }
        let mut data = Vec::new();
        for ((result, _), reading) in results.into_iter().zip(readings) {
            data.push(if let Some(reading) = reading { Datum::Host(reading.await?) } else { result });
        }
        let flagged = plan.assumptions.iter().filter(|assumption| assumption.witness.is_err());
        if let Some(Datum::Host(flags)) = data.last()
            && let Some((assumption, _)) = flagged.zip(0..).find(|&(_, at)| flags.int_at(at) != 0)
        {
            return Err(fault(assumption, None, run));
        }
        let mut data = data.into_iter();
        let datum = |output: &Output| match output {
            Output::Unwanted => None,
            Output::Known(tensor) => Some(Datum::Host(tensor.clone())),
            Output::Computed(_) => data.next(),
        };
        Ok(plan.outputs.iter().map(datum).collect())
    }
}

pub fn tensor_of(datum: &Datum) -> Option<&MlTensor> {
    if let Datum::Device(tensor) = datum { tensor.downcast() } else { None }
}

fn resource_of(datum: &Datum) -> Option<&Resource> {
    tensor_of(datum).map(|tensor| &tensor.resource)
}

fn fault(assumption: &Assumption, stray: Option<f64>, run: Run) -> Fault {
    let error = match (assumption.breach, stray) {
        (Breach::Unsupported(reason), _) => {
            return Fault::Declined { origins: vec![assumption.origin], reason: reason.into() };
        }
        (Breach::DivisionByZero, _) => error!("integer division by zero"),
        (Breach::Index(size), Some(index)) => {
            error!("index {} is out of range for an axis of size {size}", index as i64)
        }
        (Breach::Index(size), None) => error!("an index is out of range for an axis of size {size}"),
    };
    Fault::Failed(run.blame(assumption.origin, error))
}

/// The inputs of a segment that only ever needs one graph.
fn fixed_inputs(graph: &Graph) -> Option<Vec<Shaped>> {
    let decides = decides_shapes(graph);
    graph
        .inputs
        .iter()
        .map(|&input| Some(Shaped(graph.fact(input).sizes().filter(|_| !decides[input.0])?, None)))
        .collect()
}

impl DeviceSegment for Segment {
    fn prepare<'a>(&'a mut self, run: Run<'a>) -> LocalFuture<'a, Attempt<()>> {
        Box::pin(async move {
            let Some(inputs) = fixed_inputs(&self.graph) else { return Ok(()) };
            let key = [vec![true; self.graph.outputs.len()], vec![false; inputs.len()]].concat();
            match self.plan(&inputs, &key, run).await {
                // The fault is for a run to report, and this may be a branch that no run takes.
                Ok(_) | Err(Fault::Failed(_)) => Ok(()),
                Err(declined) => Err(declined),
            }
        })
    }

    fn run<'a>(
        &'a mut self,
        inputs: &'a [Datum],
        wants: &'a [Want],
        run: Run<'a>,
    ) -> LocalFuture<'a, Attempt<Vec<Option<Datum>>>> {
        Box::pin(self.execute(inputs, wants, run))
    }
}
