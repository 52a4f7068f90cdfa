//! Finds the first node whose result on the devices differs from the CPU's.

use crate::control::single;
use crate::program::on_host;
use crate::runner::Runner;
use std::rc::Rc;
use weft_graph::{Backend, Context, DType, Datum, Graph, Node, Origin, Prim, Result, Tensor, Value, Want};

/// How many results one pair of runs fetches. All at once might not fit in memory.
const BATCH: usize = 128;

/// An element differs when it is further from the CPU's than `absolute + relative * m`, where `m` is the largest finite
/// magnitude in the CPU's result.
#[derive(Clone, Copy)]
pub struct Tolerance {
    pub absolute: f64,
    pub relative: f64,
}

pub struct Difference {
    pub origin: Origin,
    /// The backend that ran the node; none for the CPU.
    pub backend: Option<&'static str>,
    pub expected_shape: Vec<usize>,
    pub actual_shape: Vec<usize>,
    /// How many elements differ.
    pub count: usize,
    /// The element that differs most: its flat index, the CPU's value and the device's.
    pub index: usize,
    pub expected: f64,
    pub actual: f64,
}

pub async fn first_difference(
    mut graph: Graph,
    feeds: Vec<Tensor>,
    backends: &[Rc<dyn Backend>],
    tolerance: Tolerance,
    context: Context<'_>,
) -> Result<Option<Difference>> {
    let makers: Vec<usize> =
        graph.nodes.iter().enumerate().flat_map(|(at, node)| vec![at; node.outputs.len()]).collect();
    graph.outputs = graph.nodes.iter().flat_map(|node| &node.outputs).chain(&graph.inputs).copied().collect();
    let graph = Rc::new(graph);
    let source = graph.clone();
    let load_graph = Box::new(move || Box::pin(std::future::ready(Ok(Graph::clone(&source)))) as _);
    let mut devices = Runner::on_devices(Graph::clone(&graph), load_graph, backends, context).await?;
    let mut cpu = Runner::on_cpu(Graph::clone(&graph), context)?;

    for start in (0..makers.len()).step_by(BATCH) {
        let batch = start..makers.len().min(start + BATCH);
        let values = &graph.outputs[batch.clone()];
        let expected = fetch(&mut cpu, &graph, &feeds, values, context).await?;
        let actual = fetch(&mut devices, &graph, &feeds, values, context).await?;
        for ((expected, actual), &maker) in expected.iter().zip(&actual).zip(&makers[batch]) {
            let Some(mut difference) = measure(expected, actual, tolerance) else { continue };
            let node = &graph.nodes[maker];
            difference.origin = context.origins.get(node.origin).cloned().unwrap_or_default();
            let placement = devices.placer.report(context.origins);
            difference.backend = placement.iter().find(|at| *at.origin == difference.origin).and_then(|at| at.backend);
            let inputs = fetch(&mut cpu, &graph, &feeds, &node.inputs, context).await?;
            let Some((body, inputs)) = entered_body(node, inputs)? else { return Ok(Some(difference)) };
            drop((cpu, devices));
            let inner = Box::pin(first_difference(body, inputs, backends, tolerance, context)).await?;
            return Ok(inner.or(Some(difference)));
        }
    }
    Ok(None)
}

/// Each of `values` is a constant or one of the graph's outputs.
async fn fetch(
    runner: &mut Runner,
    graph: &Graph,
    feeds: &[Tensor],
    values: &[Value],
    context: Context<'_>,
) -> Result<Vec<Tensor>> {
    let want = |output| if values.contains(output) { Want::Host } else { Want::Nothing };
    let wants: Vec<Want> = graph.outputs.iter().map(want).collect();
    let outputs = runner.run(feeds.iter().cloned().map(Datum::Host).collect(), &wants, context).await?;
    let pick = |value: &Value| match graph.outputs.iter().position(|output| output == value) {
        Some(position) => Some(outputs[position].clone()),
        None => graph.constant(*value).cloned().map(Datum::Host),
    };
    on_host(values.iter().filter_map(pick).collect()).await
}

/// The branch that an `If` takes or the first turn of a `Loop`, with its inputs.
fn entered_body(node: &Node, mut inputs: Vec<Tensor>) -> Result<Option<(Graph, Vec<Tensor>)>> {
    let body = match &node.prim {
        Prim::If { then, otherwise } => {
            [then, otherwise][usize::from(single(&inputs.remove(0), "the condition")? == 0)]
        }
        Prim::Loop { body, .. } => {
            inputs[0] = Tensor::from_slice(DType::I64, &[], &[0i64])?;
            inputs[1] = Tensor::from_slice(DType::Bool, &[], &[1u8])?;
            body
        }
        _ => return Ok(None),
    };
    Ok(Some((Graph::clone(body), inputs)))
}

fn measure(expected: &Tensor, actual: &Tensor, tolerance: Tolerance) -> Option<Difference> {
    let mut difference = Difference {
        origin: Origin::default(),
        backend: None,
        expected_shape: expected.shape().to_vec(),
        actual_shape: actual.shape().to_vec(),
        count: 0,
        index: 0,
        expected: f64::NAN,
        actual: f64::NAN,
    };
    if expected.shape() != actual.shape() {
        return Some(Difference { count: expected.count(), ..difference });
    }
    let dtype = expected.dtype();
    let indices = || 0..if dtype.is_plain() { expected.count() } else { 0 };
    let magnitudes = indices().map(|index| expected.float_at(index).abs()).filter(|magnitude| magnitude.is_finite());
    let allowed = tolerance.absolute + tolerance.relative * magnitudes.fold(0.0, f64::max);
    let mut worst = -1.0;
    for index in indices() {
        let (a, b) = (expected.float_at(index), actual.float_at(index));
        let error = if a.is_nan() != b.is_nan() { f64::INFINITY } else { (a - b).abs() };
        if if dtype.is_float() { error > allowed } else { expected.int_at(index) != actual.int_at(index) } {
            difference.count += 1;
            if error > worst {
                (worst, difference.index, difference.expected, difference.actual) = (error, index, a, b);
            }
        }
    }
    (difference.count > 0).then_some(difference)
}
