//! `If` and `Loop`: the host decides, and each body is a program of its own.

use crate::program::{Loader, Need, Program, Shared};
use std::iter::repeat_n;
use std::rc::Rc;
use weft_graph::{Context, DType, Datum, Fact, Graph, Prim, Result, Tensor, Want};
use weft_graph::{checked_count, ensure, error, reference};

pub struct Branches {
    /// For a true condition, and for a false one.
    pub programs: [Program; 2],
}

impl Branches {
    pub fn new(then: Rc<Graph>, otherwise: Rc<Graph>, loader: &mut Loader, context: Context) -> Result<Branches> {
        let mut load = |body| Program::new(Rc::unwrap_or_clone(body), loader, context);
        Ok(Branches { programs: [load(then)?, load(otherwise)?] })
    }

    /// What the wanted outputs may need of each of the node's inputs.
    pub fn schedule(&mut self, wants: &[Want]) -> Vec<Need> {
        let [then, otherwise] = &mut self.programs;
        let captures = then.schedule(wants).iter().zip(otherwise.schedule(wants));
        [Need::Host].into_iter().chain(captures.map(|(a, b)| *a.max(b))).collect()
    }

    pub async fn run(
        &mut self,
        mut inputs: Vec<Datum>,
        wants: &[Want],
        origin: usize,
        shared: &mut Shared,
        context: Context<'_>,
    ) -> Result<Vec<Datum>> {
        let condition = inputs.remove(0).into_host().await?;
        let condition = single(&condition, "the condition").map_err(|error| context.blame(origin, error))?;
        self.programs[usize::from(condition == 0)].run(inputs, wants, shared, context).await
    }
}

pub struct Repetition {
    pub body: Program,
    carried: usize,
    /// What is known of one turn's share of each scanned output.
    scanned: Vec<Fact>,
    /// Carried values stay on their device from turn to turn.
    wants: Vec<Want>,
    /// Whether the body never ends the loop early, so that its number of turns is known before the first.
    is_counted: bool,
}

fn keeps_going(body: &Graph) -> bool {
    let (producers, mut condition) = (body.producers(), body.outputs[0]);
    while let Some(node) = producers[condition.0].map(|at| &body.nodes[at]).filter(|node| node.prim.is_reshape()) {
        condition = node.inputs[0];
    }
    condition == body.inputs[1] || body.fact(condition).scalar().is_some_and(|known| known != 0.0)
}

impl Repetition {
    pub fn new(body: Rc<Graph>, carried: usize, loader: &mut Loader, context: Context) -> Result<Repetition> {
        let scanned: Vec<Fact> = body.outputs[1 + carried..].iter().map(|&slice| body.fact(slice).loosened()).collect();
        let wants = [(Want::Host, 1), (Want::Device, carried), (Want::Host, scanned.len())];
        let wants = wants.into_iter().flat_map(|(want, count)| repeat_n(want, count)).collect();
        let is_counted = keeps_going(&body);
        let body = Program::new(Rc::unwrap_or_clone(body), loader, context)?;
        Ok(Repetition { body, carried, scanned, wants, is_counted })
    }

    /// What the loop needs of each of its inputs.
    pub fn schedule(&mut self) -> Vec<Need> {
        let rest = self.body.schedule(&self.wants)[2..].iter().map(|&need| need.max(Need::Anywhere));
        [Need::Host; 2].into_iter().chain(rest).collect()
    }

    pub async fn run(
        &mut self,
        mut inputs: Vec<Datum>,
        origin: usize,
        shared: &mut Shared,
        context: Context<'_>,
    ) -> Result<Vec<Datum>> {
        let blame = |error| context.blame(origin, error);
        let captures = inputs.split_off(2 + self.carried);
        let mut carried = inputs.split_off(2);
        let turns = single(&inputs.remove(0).into_host().await?, "the number of turns").map_err(blame)?;
        let mut condition = single(&inputs.remove(0).into_host().await?, "the condition").map_err(blame)?;
        let mut scans = vec![Vec::new(); self.scanned.len()];
        let mut turn = 0;
        while turn < turns && condition != 0 {
            context.pause().await?;
            let mut arguments = vec![Datum::Host(Tensor::from_slice(DType::I64, &[], &[turn])?)];
            arguments.push(Datum::Host(Tensor::from_slice(DType::Bool, &[], &[1u8])?));
            arguments.extend(carried.drain(..).chain(captures.iter().cloned()));
            let mut results = self.body.run(arguments, &self.wants, shared, context).await?;
            for (scan, slice) in scans.iter_mut().zip(results.drain(1 + self.carried..)) {
                let fewest = if self.is_counted { turns } else { turn + 1 };
                append(scan, &slice.into_host().await?, fewest).map_err(blame)?;
            }
            carried = results.split_off(1);
            condition = single(&results.remove(0).into_host().await?, "the condition").map_err(blame)?;
            turn += 1;
        }
        for (scan, fact) in scans.into_iter().zip(&self.scanned) {
            carried.push(Datum::Host(stack(scan, fact).map_err(blame)?));
        }
        Ok(carried)
    }
}

pub fn single(tensor: &Tensor, what: &str) -> Result<i64> {
    ensure!(tensor.dtype().is_integer() || tensor.dtype() == DType::Bool, "{what} cannot be {}", tensor.dtype());
    ensure!(tensor.count() == 1, "{what} must have one element, but has shape {:?}", tensor.shape());
    Ok(tensor.int_at(0))
}

/// The most turns whose results a loop may collect. Each is a tensor of its own until the end, and many small
/// allocations could exhaust memory in a place that cannot report it.
const MAX_SCANNED_TURNS: usize = 1 << 22;

/// Refuses as soon as the `fewest` turns that the loop can take are too many.
fn append(scan: &mut Vec<Tensor>, slice: &Tensor, fewest: i64) -> Result<()> {
    ensure!(fewest <= MAX_SCANNED_TURNS as i64, "a loop collects more turns than the limit of {MAX_SCANNED_TURNS}");
    checked_count(&[fewest as usize, slice.count()], slice.dtype().width())?;
    scan.try_reserve(1).map_err(|_| error!("out of memory"))?;
    scan.push(slice.reshaped(&[&[1], slice.shape()].concat())?);
    Ok(())
}

fn stack(scan: Vec<Tensor>, slice: &Fact) -> Result<Tensor> {
    if scan.is_empty() {
        let sizes = slice.shape.iter().flatten().map(|dim| dim.size().unwrap_or(0));
        return Tensor::zeros(slice.dtype, &[0].into_iter().chain(sizes).collect::<Vec<_>>());
    }
    Ok(reference::evaluate(&Prim::Concat { axis: 0 }, scan)?.remove(0))
}
