//! A loaded model: checks feeds against what it declares, runs it, and leaves each result where it was asked for.

use crate::compare::{Difference, Tolerance, first_difference};
use crate::placement::Placement;
use crate::program::on_host;
use crate::runner::Runner;
use std::rc::Rc;
use weft_graph::rewrite::{Level, optimize};
use weft_graph::{Backend, Context, DType, Datum, DeviceTensor, LocalFuture, Monitor, Operand, Origin, Result};
use weft_graph::{Error, Graph, Tensor, Want, ensure};
use weft_onnx::Model;
use weft_ops::{Files, Imported, Port, PortDim, import};

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub level: Level,
    /// Sizes for the inputs' named dimensions.
    pub free_dimensions: Vec<(String, usize)>,
}

/// Imports the model again, from wherever its file is kept.
pub type Reload = Rc<dyn Fn() -> LocalFuture<'static, Result<Imported>>>;

/// Where to leave a result.
#[derive(Clone)]
pub enum Destination {
    Host,
    /// Wherever it is computed, so that a KV cache on the CPU grows in place.
    Anywhere,
    /// In a new tensor of this backend's.
    Device(Rc<dyn Backend>),
    /// In the caller's tensor, which this backend holds.
    Into(Rc<dyn Backend>, Rc<dyn DeviceTensor>),
}

pub struct Session {
    runner: Runner,
    origins: Rc<[Origin]>,
    inputs: Vec<Port>,
    /// The type that the graph takes each input in.
    input_types: Vec<DType>,
    outputs: Vec<Port>,
    /// For a session with devices.
    source: Option<(Reload, Level)>,
}

impl Session {
    /// A session on the CPU alone.
    pub fn new(model: Model, files: Files, options: &Options) -> Result<Session> {
        let imported = import(&model, &files, &options.free_dimensions)?;
        drop((model, files));
        Session::from_imported(imported, options.level)
    }

    pub fn from_imported(imported: Imported, level: Level) -> Result<Session> {
        let (mut session, graph) = Session::unplaced(imported, level)?;
        session.runner = Runner::on_cpu(graph, Context { origins: &session.origins, monitor: &() })?;
        Ok(session)
    }

    /// A session that offers each node to `backends` in order, and runs the rest on the CPU.
    pub async fn on_devices(
        imported: Imported,
        reload: Reload,
        level: Level,
        backends: &[Rc<dyn Backend>],
    ) -> Result<Session> {
        if backends.is_empty() {
            return Session::from_imported(imported, level);
        }
        let (mut session, graph) = Session::unplaced(imported, level)?;
        session.source = Some((reload.clone(), level));
        let load_graph = Box::new(move || Box::pin(load_graph(reload.clone(), level)) as _);
        let context = Context { origins: &session.origins, monitor: &() };
        session.runner = Runner::on_devices(graph, load_graph, backends, context).await?;
        Ok(session)
    }

    fn unplaced(imported: Imported, level: Level) -> Result<(Session, Graph)> {
        let Imported { graph, origins, inputs, outputs } = imported;
        let graph = optimize(graph, level, &origins)?;
        let input_types = graph.inputs.iter().map(|&input| graph.fact(input).dtype).collect();
        let (runner, origins) = (Runner::default(), origins.into());
        Ok((Session { runner, origins, inputs, input_types, outputs, source: None }, graph))
    }

    pub fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    pub fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    /// The nodes of the model that do work in a run. A fused group shows as its main node.
    pub fn placement(&self) -> Vec<&Origin> {
        self.placements().into_iter().map(|placement| placement.origin).collect()
    }

    /// Every node of the model, in order.
    pub fn origins(&self) -> &[Origin] {
        &self.origins
    }

    /// The nodes that do work, with where each runs now.
    pub fn placements(&self) -> Vec<Placement<'_>> {
        self.runner.placer.report(&self.origins)
    }

    /// Changes whenever the placements may have.
    pub fn revision(&self) -> usize {
        self.runner.revision
    }

    /// Recovers from a lost device, as the next run would.
    pub async fn revive(&mut self) -> Result<()> {
        self.runner.revive(Context { origins: &self.origins, monitor: &() }).await
    }

    /// Takes one feed for each input, in order, and gives the outputs that `fetches` index.
    pub async fn run(&mut self, feeds: Vec<Tensor>, fetches: &[usize], monitor: &dyn Monitor) -> Result<Vec<Tensor>> {
        let fetches: Vec<_> = fetches.iter().map(|&fetch| (fetch, Destination::Host)).collect();
        on_host(self.run_to(feeds.into_iter().map(Datum::Host).collect(), &fetches, monitor).await?).await
    }

    /// The same with feeds and results that may lie anywhere. Unless a device tensor is shareable, no two results share
    /// it, and none shares it with a feed unless it is the destination.
    pub async fn run_to(
        &mut self,
        feeds: Vec<Datum>,
        fetches: &[(usize, Destination)],
        monitor: &dyn Monitor,
    ) -> Result<Vec<Datum>> {
        let feeds = self.accept(feeds)?;
        let mut wants = vec![Want::Nothing; self.outputs.len()];
        for (fetch, destination) in fetches {
            wants[*fetch] = match destination {
                Destination::Host => Want::Host,
                Destination::Anywhere | Destination::Device(_) => Want::Device,
                Destination::Into(_, target) => Want::Into(target.clone()),
            };
        }
        let targets = wants.iter().filter_map(|want| if let Want::Into(target) = want { Some(target) } else { None });
        let fed = feeds.iter().filter_map(|feed| if let Datum::Device(tensor) = feed { Some(tensor) } else { None });
        let mut taken: Vec<_> = fed.chain(targets).filter(|tensor| !tensor.is_shareable()).cloned().collect();
        let outputs = self.runner.run(feeds, &wants, Context { origins: &self.origins, monitor }).await?;
        let mut results = Vec::with_capacity(fetches.len());
        for (fetch, destination) in fetches {
            let blame = |error: Error| error.within(&format_args!("output \"{}\"", self.outputs[*fetch].name));
            results.push(match (outputs[*fetch].clone(), destination) {
                (result, Destination::Anywhere) | (result @ Datum::Host(_), Destination::Host) => result,
                (result, _) => Box::pin(deliver(result, destination, &mut taken)).await.map_err(blame)?,
            });
        }
        Ok(results)
    }

    /// Runs the model on the devices and on the CPU, and gives the first node whose results differ.
    pub async fn first_difference(
        &self,
        feeds: Vec<Datum>,
        tolerance: Tolerance,
        monitor: &dyn Monitor,
    ) -> Result<Option<Difference>> {
        let feeds = on_host(self.accept(feeds)?).await?;
        let Some((reload, level)) = self.source.clone() else { return Ok(None) };
        let devices = self.runner.placer.devices.iter().filter(|device| device.retired.is_none());
        let backends: Vec<_> = devices.map(|device| device.backend.clone()).collect();
        let context = Context { origins: &self.origins, monitor };
        first_difference(load_graph(reload, level).await?, feeds, &backends, tolerance, context).await
    }

    fn accept(&self, mut feeds: Vec<Datum>) -> Result<Vec<Datum>> {
        ensure!(feeds.len() == self.inputs.len(), "the model takes {} inputs, not {}", self.inputs.len(), feeds.len());
        for ((feed, port), &dtype) in feeds.iter_mut().zip(&self.inputs).zip(&self.input_types) {
            accept(feed, port, dtype)?;
        }
        Ok(feeds)
    }
}

async fn load_graph(reload: Reload, level: Level) -> Result<Graph> {
    let imported = reload().await?;
    optimize(imported.graph, level, &imported.origins)
}

/// Whether `tensor` had no owner yet.
fn claim(tensor: &Rc<dyn DeviceTensor>, taken: &mut Vec<Rc<dyn DeviceTensor>>) -> bool {
    let is_free = !taken.iter().any(|other| Rc::ptr_eq(other, tensor));
    taken.push(tensor.clone());
    is_free
}

/// `taken` holds the device tensors that have an owner already.
async fn deliver(mut result: Datum, destination: &Destination, taken: &mut Vec<Rc<dyn DeviceTensor>>) -> Result<Datum> {
    let (backend, target) = match destination {
        // Nothing can be left on a device that is gone for good.
        Destination::Device(backend) if backend.lost().is_none() => (backend, None),
        Destination::Into(backend, target) => (backend, Some(target)),
        _ => return Ok(Datum::Host(result.into_host().await?)),
    };
    if let Some(target) = target {
        let (dtype, shape) = (result.dtype(), result.shape());
        ensure!(
            target.dtype() == dtype && target.shape() == shape,
            "the preallocated tensor is {} {:?}, but the result is {dtype} {shape:?}",
            target.dtype(),
            target.shape()
        );
    }
    if let Datum::Device(tensor) = &result {
        if !backend.holds(&**tensor) {
            result = Datum::Host(result.into_host().await?);
        } else if target
            .map_or_else(|| tensor.is_shareable() || claim(tensor, taken), |target| Rc::ptr_eq(target, tensor))
        {
            return Ok(result);
        }
    }
    Ok(Datum::Device(backend.store(&result, target.cloned()).await?))
}

/// Checks a feed against its input's declaration.
fn accept(feed: &mut Datum, port: &Port, dtype: DType) -> Result<()> {
    let name = &port.name;
    ensure!(feed.dtype() == dtype, "input \"{name}\" has type {}, but the model expects {dtype}", feed.dtype());
    let Some(declared) = port.shape.as_ref().filter(|_| !dtype.is_container()) else { return Ok(()) };
    // Clients feed a list of one to a scalar, and the incumbent takes it.
    if declared.is_empty()
        && feed.shape() == [1]
        && let Datum::Host(tensor) = feed
    {
        *tensor = tensor.reshaped(&[])?;
    }
    let allows = |(dim, &size): (&PortDim, &usize)| !matches!(dim, PortDim::Fixed(fixed) if *fixed != size);
    let fits = declared.len() == feed.shape().len() && declared.iter().zip(feed.shape()).all(allows);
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
