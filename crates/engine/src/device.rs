//! A segment on a device, with what the engine must know of it: which inputs it needs where, and what it holds.

use crate::program::Need;
use std::rc::Rc;
use weft_graph::{Attempt, Backend, Context, DType, Datum, DeviceSegment, Fact, Fault, Graph, Result, Want};
use weft_graph::{decides_shapes, error};

/// Nodes that a backend took and then declined.
pub struct Refusal {
    pub lane: usize,
    pub origins: Vec<usize>,
    pub reason: String,
}

pub struct Offload {
    pub backend: Rc<dyn Backend>,
    lane: usize,
    /// None if compiling was declined.
    segment: Option<Box<dyn DeviceSegment>>,
    /// The graph without its weights.
    outline: Graph,
}

impl Offload {
    pub fn new(
        graph: Graph,
        lane: usize,
        backend: Rc<dyn Backend>,
        refusals: &mut Vec<Refusal>,
        context: Context,
    ) -> Result<Offload> {
        let outline = Graph {
            facts: vec![Fact::new(DType::U8, None); graph.facts.len()],
            nodes: graph.nodes.clone(),
            inputs: graph.inputs.clone(),
            outputs: graph.outputs.clone(),
        };
        let mut offload = Offload { backend, lane, segment: None, outline };
        offload.segment = offload.settle(offload.backend.compile(graph, context), refusals)?;
        Ok(offload)
    }

    pub async fn prepare(&mut self, refusals: &mut Vec<Refusal>, context: Context<'_>) -> Result<()> {
        let Some(segment) = &mut self.segment else { return Ok(()) };
        let attempt = segment.prepare(context).await;
        self.settle(attempt, refusals).map(drop)
    }

    pub fn needs(&self, wanted: &[bool]) -> Vec<Need> {
        let needed = self.outline.needed_by(&self.outline.wanted_outputs(wanted));
        let decides = decides_shapes(&self.outline);
        let need = |input: usize| match (needed[input], decides[input]) {
            (false, _) => Need::Nothing,
            (true, false) => Need::Anywhere,
            (true, true) => Need::Host,
        };
        self.outline.inputs.iter().map(|input| need(input.0)).collect()
    }

    pub async fn run(
        &mut self,
        inputs: &[Datum],
        wants: &[Want],
        refusals: &mut Vec<Refusal>,
        context: Context<'_>,
    ) -> Result<Vec<Option<Datum>>> {
        let declined = || error!("a backend declined part of the model");
        let attempt = self.segment.as_mut().ok_or_else(declined)?.run(inputs, wants, context).await;
        self.settle(attempt, refusals)?.ok_or_else(declined)
    }

    /// Gives nothing if the segment declined, which is then among the `refusals`.
    fn settle<T>(&self, attempt: Attempt<T>, refusals: &mut Vec<Refusal>) -> Result<Option<T>> {
        match attempt {
            Ok(result) => Ok(Some(result)),
            Err(Fault::Failed(error)) => Err(error),
            Err(Fault::DeclinedEach(reasons)) => {
                let refusal = |(origin, reason)| Refusal { lane: self.lane, origins: vec![origin], reason };
                refusals.extend(reasons.into_iter().map(refusal));
                Ok(None)
            }
            Err(Fault::Declined { mut origins, reason }) => {
                if origins.is_empty() {
                    origins.extend(self.outline.nodes.iter().map(|node| node.origin));
                }
                refusals.push(Refusal { lane: self.lane, origins, reason });
                Ok(None)
            }
        }
    }
}
