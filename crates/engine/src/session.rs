//! A loaded model: checks feeds against what it declares, and runs it.

use crate::program::Program;
use weft_cpu::{Weights, Workspace};
use weft_graph::rewrite::{Level, optimize};
use weft_graph::{Context, DType, Graph, Monitor, Origin, Prim, Result, Tensor, ensure};
use weft_onnx::Model;
use weft_ops::{Files, Imported, Port, PortDim, import};

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub level: Level,
    /// Sizes for the inputs' named dimensions.
    pub free_dimensions: Vec<(String, usize)>,
}

pub struct Session {
    program: Program,
    workspace: Workspace,
    origins: Vec<Origin>,
    /// For each origin, whether it has work to do in a run.
    working: Vec<bool>,
    inputs: Vec<Port>,
    /// The type that the graph takes each input in.
    input_types: Vec<DType>,
    outputs: Vec<Port>,
}

impl Session {
    pub fn new(model: Model, files: Files, options: &Options) -> Result<Session> {
        let imported = import(&model, &files, &options.free_dimensions)?;
        drop((model, files));
        Session::from_imported(imported, options.level)
    }

    pub fn from_imported(imported: Imported, level: Level) -> Result<Session> {
        let Imported { graph, origins, inputs, outputs } = imported;
        let graph = optimize(graph, level, &origins)?;
        let mut working = vec![false; origins.len()];
        mark_working(&graph, &mut working);
        let input_types = graph.inputs.iter().map(|&input| graph.fact(input).dtype).collect();
        let program = Program::new(graph, &mut Weights::default(), Context { origins: &origins, monitor: &() })?;
        Ok(Session { program, workspace: Workspace::default(), origins, working, inputs, input_types, outputs })
    }

    pub fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    pub fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    /// The nodes of the model that do work in a run. A fused group shows as its main node.
    pub fn placement(&self) -> Vec<&Origin> {
        self.origins.iter().zip(&self.working).filter(|(_, working)| **working).map(|(origin, _)| origin).collect()
    }

    /// Takes one feed for each input, in order, and gives the outputs that `fetches` index.
    pub async fn run(
        &mut self,
        mut feeds: Vec<Tensor>,
        fetches: &[usize],
        monitor: &dyn Monitor,
    ) -> Result<Vec<Tensor>> {
        ensure!(feeds.len() == self.inputs.len(), "the model takes {} inputs, not {}", self.inputs.len(), feeds.len());
        for ((feed, port), &dtype) in feeds.iter_mut().zip(&self.inputs).zip(&self.input_types) {
            accept(feed, port, dtype)?;
        }
        let mut wanted = vec![false; self.outputs.len()];
        fetches.iter().for_each(|&fetch| wanted[fetch] = true);
        let context = Context { origins: &self.origins, monitor };
        let outputs = self.program.run(feeds, &wanted, &mut self.workspace, context).await?;
        Ok(fetches.iter().map(|&fetch| outputs[fetch].clone()).collect())
    }
}

/// Checks a feed against its input's declaration.
fn accept(feed: &mut Tensor, port: &Port, dtype: DType) -> Result<()> {
    let name = &port.name;
    ensure!(feed.dtype() == dtype, "input \"{name}\" has type {}, but the model expects {dtype}", feed.dtype());
    let Some(declared) = port.shape.as_ref().filter(|_| !dtype.is_container()) else { return Ok(()) };
    // Clients feed a list of one to a scalar, and the incumbent takes it.
    if declared.is_empty() && feed.shape() == [1] {
        *feed = feed.reshaped(&[])?;
    }
    let allows = |(dim, &size): (&PortDim, &usize)| !matches!(dim, PortDim::Fixed(fixed) if *fixed != size);
    let fits = declared.len() == feed.rank() && declared.iter().zip(feed.shape()).all(allows);
    let describe = |dim: &PortDim| match dim {
        PortDim::Fixed(size) => size.to_string(),
        PortDim::Named(name) => name.clone(),
        PortDim::Unknown => "?".into(),
    };
    ensure!(
        fits,
        "input \"{name}\" has shape {:?}, but the model expects [{}]",
        feed.shape(),
        declared.iter().map(describe).collect::<Vec<_>>().join(", ")
    );
    Ok(())
}

/// Marks the origin of every node that is more than shape arithmetic.
fn mark_working(graph: &Graph, working: &mut [bool]) {
    let mut from_shapes: Vec<bool> = graph.facts.iter().map(|fact| fact.constant.is_some()).collect();
    for node in &graph.nodes {
        let is_list = |value: &weft_graph::Value| graph.fact(*value).dims().is_some();
        let is_arithmetic = node.prim == Prim::Shape
            || node.prim.is_foldable()
                && node.inputs.iter().all(|input| from_shapes[input.0])
                && node.outputs.iter().all(is_list);
        node.outputs.iter().for_each(|output| from_shapes[output.0] = is_arithmetic);
        if let Some(flag) = working.get_mut(node.origin) {
            *flag |= !is_arithmetic;
        }
        match &node.prim {
            Prim::If { then, otherwise } => [then, otherwise].into_iter().for_each(|body| mark_working(body, working)),
            Prim::Loop { body, .. } => mark_working(body, working),
            _ => {}
        }
    }
}
