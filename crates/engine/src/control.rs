//! `If` and `Loop`: the host decides, and each body is a program of its own.

use crate::program::Program;
use std::rc::Rc;
use weft_cpu::{Weights, Workspace};
use weft_graph::{Context, DType, Fact, Graph, Prim, Result, Tensor, checked_count, ensure, error, reference};

pub struct Branches {
    then: Program,
    otherwise: Program,
}

impl Branches {
    pub fn new(then: Rc<Graph>, otherwise: Rc<Graph>, weights: &mut Weights, context: Context) -> Result<Branches> {
        Ok(Branches {
            then: Program::new(Rc::unwrap_or_clone(then), weights, context)?,
            otherwise: Program::new(Rc::unwrap_or_clone(otherwise), weights, context)?,
        })
    }

    /// Which of the node's inputs the `wanted` outputs may need.
    pub fn schedule(&mut self, wanted: &[bool]) -> Vec<bool> {
        let captures = self.then.schedule(wanted).iter().zip(self.otherwise.schedule(wanted));
        [true].into_iter().chain(captures.map(|(a, b)| a | b)).collect()
    }

    pub async fn run(
        &mut self,
        mut inputs: Vec<Tensor>,
        wanted: &[bool],
        origin: usize,
        workspace: &mut Workspace,
        context: Context<'_>,
    ) -> Result<Vec<Tensor>> {
        let condition = single(&inputs.remove(0), "the condition").map_err(|error| context.blame(origin, error))?;
        let branch = if condition != 0 { &mut self.then } else { &mut self.otherwise };
        branch.run(inputs, wanted, workspace, context).await
    }
}

pub struct Repetition {
    body: Program,
    carried: usize,
    /// What is known of one turn's share of each scanned output.
    scanned: Vec<Fact>,
}

impl Repetition {
    pub fn new(body: Rc<Graph>, carried: usize, weights: &mut Weights, context: Context) -> Result<Repetition> {
        let scanned = body.outputs[1 + carried..].iter().map(|&output| body.fact(output).loosened()).collect();
        Ok(Repetition { body: Program::new(Rc::unwrap_or_clone(body), weights, context)?, carried, scanned })
    }

    pub async fn run(
        &mut self,
        mut inputs: Vec<Tensor>,
        origin: usize,
        workspace: &mut Workspace,
        context: Context<'_>,
    ) -> Result<Vec<Tensor>> {
        let blame = |error| context.blame(origin, error);
        let captures = inputs.split_off(2 + self.carried);
        let mut carried = inputs.split_off(2);
        let turns = single(&inputs[0], "the number of turns").map_err(blame)?;
        let mut condition = single(&inputs[1], "the condition").map_err(blame)?;
        let mut scans = vec![Vec::new(); self.scanned.len()];
        let wanted = vec![true; 1 + self.carried + scans.len()];
        let mut turn = 0;
        while turn < turns && condition != 0 {
            context.pause().await?;
            let mut arguments = vec![Tensor::from_slice(DType::I64, &[], &[turn])?];
            arguments.push(Tensor::from_slice(DType::Bool, &[], &[1u8])?);
            arguments.extend(carried.drain(..).chain(captures.iter().cloned()));
            let mut results = self.body.run(arguments, &wanted, workspace, context).await?;
            for (scan, slice) in scans.iter_mut().zip(results.drain(1 + self.carried..)) {
                append(scan, &slice).map_err(blame)?;
            }
            carried = results.split_off(1);
            condition = single(&results[0], "the condition").map_err(blame)?;
            turn += 1;
        }
        for (scan, fact) in scans.into_iter().zip(&self.scanned) {
            carried.push(stack(scan, fact).map_err(blame)?);
        }
        Ok(carried)
    }
}

fn single(tensor: &Tensor, what: &str) -> Result<i64> {
    ensure!(tensor.dtype().is_integer() || tensor.dtype() == DType::Bool, "{what} cannot be {}", tensor.dtype());
    ensure!(tensor.count() == 1, "{what} must have one element, but has shape {:?}", tensor.shape());
    Ok(tensor.int_at(0))
}

/// The most turns whose results a loop may collect. Each is a tensor of its own until the end, and many small
/// allocations could exhaust memory in a place that cannot report it.
const MAX_SCANNED_TURNS: usize = 1 << 22;

fn append(scan: &mut Vec<Tensor>, slice: &Tensor) -> Result<()> {
    ensure!(scan.len() < MAX_SCANNED_TURNS, "a loop collected more turns than the limit of {MAX_SCANNED_TURNS}");
    checked_count(&[scan.len() + 1, slice.count()], slice.dtype().width())?;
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
