//! Keeps a graph running on its backends: when one declines late or loses its device, reads the graph again, places it
//! afresh and repeats the run. That is why no backend need keep its weights in the host's memory.

use crate::placement::Placer;
use crate::program::{Loader, Program, Shared};
use std::rc::Rc;
use weft_graph::{Backend, Context, Datum, Graph, LocalFuture, Result, Want, error, pin_lazy_constants};

/// Each placing reads the whole model, so a backend that declines this often in one run gets no more work.
const MAX_REFUSALS: usize = 12;
/// The same for a device that is lost again on the same run.
const MAX_LOSSES: usize = 2;

pub type LoadGraph = Box<dyn Fn() -> LocalFuture<'static, Result<Graph>>>;

#[derive(Default)]
pub struct Runner {
    pub placer: Placer,
    /// None while the graph has to be placed again.
    program: Option<Program>,
    shared: Shared,
    load_graph: Option<LoadGraph>,
    /// Counts the placings.
    pub revision: usize,
}

/// Failures in one call.
#[derive(Default)]
struct Retries {
    refusals: usize,
    losses: usize,
}

impl Runner {
    pub fn on_cpu(graph: Graph, context: Context) -> Result<Runner> {
        let mut runner = Runner::default();
        runner.place(graph, context)?;
        Ok(runner)
    }

    pub async fn on_devices(
        graph: Graph,
        load_graph: LoadGraph,
        backends: &[Rc<dyn Backend>],
        context: Context<'_>,
    ) -> Result<Runner> {
        let mut runner = Runner { placer: Placer::new(backends), load_graph: Some(load_graph), ..Runner::default() };
        runner.settle(Some(graph), &mut Retries::default(), context).await?;
        Ok(runner)
    }

    /// Replaces any device that was lost since the last run.
    pub async fn revive(&mut self, context: Context<'_>) -> Result<()> {
        self.settle(None, &mut Retries::default(), context).await
    }

    pub async fn run(&mut self, feeds: Vec<Datum>, wants: &[Want], context: Context<'_>) -> Result<Vec<Datum>> {
        match &mut self.program {
            Some(program) if self.load_graph.is_none() => program.run(feeds, wants, &mut self.shared, context).await,
            _ => Box::pin(self.run_with_retries(feeds, wants, context)).await,
        }
    }

    async fn run_with_retries(
        &mut self,
        feeds: Vec<Datum>,
        wants: &[Want],
        context: Context<'_>,
    ) -> Result<Vec<Datum>> {
        let mut retries = Retries::default();
        loop {
            self.settle(None, &mut retries, context).await?;
            let program = self.program.as_mut().ok_or_else(|| error!("the model is not loaded"))?;
            match program.run(feeds.clone(), wants, &mut self.shared, context).await {
                Err(_) if self.has_failure() => {}
                outcome => return outcome,
            }
        }
    }

    fn has_failure(&self) -> bool {
        let mut devices = self.placer.devices.iter();
        !self.shared.refusals.is_empty() || devices.any(|one| one.retired.is_none() && one.backend.lost().is_some())
    }

    /// Places the graph until no backend objects.
    async fn settle(&mut self, mut graph: Option<Graph>, retries: &mut Retries, context: Context<'_>) -> Result<()> {
        loop {
            if self.has_failure() {
                self.program = None;
                self.apply_failures(retries).await;
            }
            let (None, Some(load_graph)) = (&self.program, &self.load_graph) else { return Ok(()) };
            let graph = match graph.take() {
                Some(graph) => graph,
                None => load_graph().await?,
            };
            if let Err(error) = self.load(graph, context).await {
                self.program = None;
                if !self.has_failure() {
                    return Err(error);
                }
            }
        }
    }

    async fn apply_failures(&mut self, retries: &mut Retries) {
        retries.refusals += usize::from(!self.shared.refusals.is_empty());
        for refusal in self.shared.refusals.drain(..) {
            let device = &mut self.placer.devices[refusal.lane];
            if device.backend.lost().is_some() {
                continue;
            }
            let reason: Rc<str> = refusal.reason.into();
            device.refusals.extend(refusal.origins.iter().map(|&origin| (origin, reason.clone())));
            if retries.refusals >= MAX_REFUSALS {
                device.retired =
                    Some(format!("it declined one part of the model after another, last because {reason}"));
            }
        }
        for device in self.placer.devices.iter_mut().filter(|device| device.retired.is_none()) {
            let Some(why) = device.backend.lost() else { continue };
            retries.losses += 1;
            if retries.losses > MAX_LOSSES {
                device.retired = Some(format!("the device was lost again and again ({why})"));
            } else if let Err(error) = device.backend.recover().await {
                device.retired = Some(format!("the device was lost ({why}), and {error}"));
            }
        }
    }

    fn place(&mut self, graph: Graph, context: Context) -> Result<()> {
        self.placer.forget();
        self.revision += 1;
        let (placer, refusals) = (&mut self.placer, &mut self.shared.refusals);
        let program = Program::new(graph, &mut Loader { placer, weights: Default::default(), refusals }, context)?;
        pin_lazy_constants()?;
        self.program = Some(program);
        Ok(())
    }

    async fn load(&mut self, graph: Graph, context: Context<'_>) -> Result<()> {
        self.place(graph, context)?;
        let mut offloads = Vec::new();
        self.program.iter_mut().for_each(|program| program.offloads(&mut offloads));
        for offload in offloads {
            offload.prepare(&mut self.shared.refusals, context).await?;
        }
        Ok(())
    }
}
