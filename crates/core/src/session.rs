//! A loaded model.
//!
//! JavaScript drives each run by calls, not through an executor: a short run then needs no promise, and a trap
//! reaches a caller who can report it, where inside an executor's task it would leave a promise hanging for ever.

use crate::fields::Field;
use crate::monitor::Watch;
use crate::tensor::Record;
use crate::{Exported, Model, Tensor, options, resident, to_js};
use js_sys::Array;
use serde::Serialize;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use wasm_bindgen::prelude::*;
use weft_engine::{Placement, Port, PortDim, Session};
use weft_graph::{Datum, Error, Result, Want, ensure, error};

/// Owns the engine while it works, and hands it back with the results.
type Work = Pin<Box<dyn Future<Output = (Box<Session>, Result<Vec<Datum>>)>>>;

struct Run {
    work: Work,
    fetches: Rc<[usize]>,
    targets: Option<Array>,
    keeps: bool,
}

#[wasm_bindgen]
pub struct InferenceSession {
    /// Away while there is a run.
    engine: Option<Box<Session>>,
    run: Option<Run>,
    /// The latest run's.
    watch: Rc<Watch>,
}

#[wasm_bindgen]
impl InferenceSession {
    pub fn create(model: Model, options: &JsValue) -> Exported<InferenceSession> {
        let engine = model.load(&options::for_engine(&Field::options(options)?)?)?;
        Ok(InferenceSession { engine: Some(Box::new(engine)), run: None, watch: Rc::default() })
    }

    /// The metadata of `inputs` and `outputs`, and the `nodes` that do work at run time.
    pub fn describe(&self) -> Exported<JsValue> {
        describe(self.idle_engine()?)
    }

    /// Starts a run, and gives its outputs if it ends within `slice` milliseconds. Otherwise it waits for `resume` or
    /// `cancel`. There is a feed for each input, and a target or null for each fetch, which is an output's index.
    /// If it `keeps` results, a large one names its storage in place of data, and so may a feed.
    pub fn run(
        &mut self,
        feeds: &Array,
        fetches: &[usize],
        targets: Option<Array>,
        slice: f64,
        is_profiled: bool,
        keeps: bool,
    ) -> Exported<Option<Array>> {
        let feeds = copy_feeds(self.idle_engine()?, feeds, fetches)?;
        self.watch = Rc::new(Watch::new(slice, is_profiled));
        let fetches: Rc<[usize]> = fetches.into();
        let (mut engine, watch, wanted) = (self.engine.take().ok_or_else(busy)?, self.watch.clone(), fetches.clone());
        let work = Box::pin(async move {
            let results =
                engine.run_resident(feeds, &wanted, if keeps { Want::Device } else { Want::Host }, &*watch).await;
            (engine, results)
        });
        self.run = Some(Run { work, fetches, targets, keeps });
        self.resume()
    }

    /// Works for another slice.
    pub fn resume(&mut self) -> Exported<Option<Array>> {
        let mut run = self.run.take().ok_or_else(|| error!("there is no run to resume"))?;
        let Poll::Ready((engine, results)) = run.work.as_mut().poll(&mut Context::from_waker(Waker::noop())) else {
            self.run = Some(run);
            return Ok(None);
        };
        let engine = self.engine.insert(engine);
        Ok(Some(copy_results(engine.outputs(), &results?, &run)?))
    }

    /// Ends a waiting run. The session can then run again.
    pub fn cancel(&mut self) {
        self.watch.is_cancelled.set(true);
        while let Ok(None) = self.resume() {}
    }

    /// The steps of the latest run, if it was profiled.
    #[wasm_bindgen(js_name = takeSteps)]
    pub fn take_steps(&self) -> Exported<JsValue> {
        to_js(&self.watch.steps.take())
    }
}

impl InferenceSession {
    fn idle_engine(&self) -> Result<&Session> {
        self.engine.as_deref().ok_or_else(busy)
    }
}

pub(crate) fn describe(engine: &Session) -> Exported<JsValue> {
    let nodes = engine.placements().into_iter().map(|Placement { origin, backend, reason }| Node {
        node: &origin.name,
        op_type: &origin.op_type,
        provider: backend,
        reason,
    });
    to_js(&Description {
        inputs: engine.inputs().iter().map(Metadata::of).collect(),
        outputs: engine.outputs().iter().map(Metadata::of).collect(),
        nodes: nodes.collect(),
    })
}

fn busy() -> Error {
    error!("the session is in the middle of a run")
}

fn copy_feeds(engine: &Session, feeds: &Array, fetches: &[usize]) -> Result<Vec<Datum>> {
    let inputs = engine.inputs();
    ensure!(feeds.length() as usize == inputs.len(), "the model has {} inputs, not {}", inputs.len(), feeds.length());
    ensure!(fetches.iter().all(|&index| index < engine.outputs().len()), "a fetch is not an output of the model");
    let copy = |(port, feed): (&Port, JsValue)| {
        resident::feed(feed.unchecked_ref()).map_err(|error| error.within(&format_args!("input \"{}\"", port.name)))
    };
    inputs.iter().zip(feeds.iter()).map(copy).collect()
}

/// Writes no target unless all are right.
fn copy_results(ports: &[Port], results: &[Datum], run: &Run) -> Result<Array> {
    let mut destinations = Vec::with_capacity(results.len());
    for ((result, &output), position) in results.iter().zip(&*run.fetches).zip(0..) {
        let target = run.targets.as_ref().map(|targets| targets.get(position)).filter(JsValue::is_object);
        if run.keeps && target.is_none() && resident::can_stay(result) {
            destinations.push(None);
            continue;
        }
        let blame = |error: Error| error.within(&format_args!("output \"{}\"", ports[output].name));
        let result = resident::dense(result.clone()).map_err(blame)?;
        let destination = Tensor::destination(&result, target.as_ref().map(JsCast::unchecked_ref::<Record>));
        destinations.push(Some((destination.map_err(blame)?, result)));
    }
    let records = Array::new();
    for (destination, result) in destinations.iter().zip(results) {
        let record = match destination {
            Some((destination, dense)) => destination.copy_out(dense).and_then(|()| destination.to_record()),
            None => resident::keep(result),
        };
        records.push(&record?.into());
    }
    Ok(records)
}

#[derive(Serialize)]
struct Description<'a> {
    inputs: Vec<Metadata<'a>>,
    outputs: Vec<Metadata<'a>>,
    nodes: Vec<Node<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Node<'a> {
    node: &'a str,
    op_type: &'a str,
    provider: Option<&'a str>,
    reason: Option<&'a str>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Metadata<'a> {
    name: &'a str,
    is_tensor: bool,
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    type_name: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    shape: Option<Vec<Dim<'a>>>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Dim<'a> {
    Length(u32),
    Name(&'a str),
}

impl<'a> Metadata<'a> {
    fn of(port: &'a Port) -> Metadata<'a> {
        let dtype = port.dtype.filter(|dtype| !dtype.is_container());
        let dim = |dim: &'a PortDim| match dim {
            PortDim::Fixed(length) => Dim::Length(*length as u32),
            PortDim::Named(name) => Dim::Name(name),
            PortDim::Unknown => Dim::Name(""),
        };
        Metadata {
            name: &port.name,
            is_tensor: dtype.is_some(),
            type_name: dtype.map(|dtype| dtype.name()),
            shape: dtype.map(|_| port.shape.iter().flatten().map(dim).collect()),
        }
    }
}
