//! A model loaded for a list of devices, with the CPU behind them.

use super::values::Placed;
use super::{Devices, Interop, Task};
use crate::fields::Field;
use crate::monitor::Watch;
use crate::session::describe;
use crate::{Exported, Model, Tensor, options, to_js};
use js_sys::{Array, Function, Promise};
use serde::Serialize;
use std::cell::Cell;
use std::rc::Rc;
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::JsFuture;
use weft_engine::{Destination, Imported, Options, Port, Session, Tolerance};
use weft_graph::{Backend, Datum, Error, Result, ensure, error};

struct Loaded {
    /// Away while there is a task.
    engine: Cell<Option<Box<Session>>>,
    backends: Vec<Rc<dyn Interop>>,
}

#[wasm_bindgen]
pub struct DeviceSession {
    loaded: Rc<Loaded>,
    /// The latest task's.
    watch: Rc<Watch>,
    /// The revision of the engine that was last described.
    described: usize,
}

#[wasm_bindgen]
impl DeviceSession {
    /// The task gives a session. `reread` gives a promise of `[model, ...[location, file]]`, as bytes.
    pub fn create(model: Model, options: &JsValue, devices: &Devices, reread: Function) -> Exported<Task> {
        let options = options::for_engine(&Field::options(options)?)?;
        let (imported, level, backends) = (model.import(&options)?, options.level, devices.0.borrow().clone());
        let reload = Rc::new(move || Box::pin(reimport(reread.clone(), options.clone())) as _);
        Ok(Task::new(async move {
            let lanes: Vec<Rc<dyn Backend>> = backends.iter().map(|backend| backend.clone() as _).collect();
            let engine = Cell::new(Some(Box::new(Session::on_devices(imported, reload, level, &lanes).await?)));
            Ok(DeviceSession { loaded: Rc::new(Loaded { engine, backends }), watch: Rc::default(), described: 0 }
                .into())
        }))
    }

    /// The tensor locations that runs bind directly.
    pub fn locations(&self) -> Vec<String> {
        self.loaded.backends.iter().map(|backend| backend.location().into()).collect()
    }

    /// As `InferenceSession.describe`, or undefined if nothing has moved since the last call.
    pub fn describe(&mut self) -> Exported<JsValue> {
        let engine = self.loaded.take()?;
        let is_new = std::mem::replace(&mut self.described, engine.revision()) != engine.revision();
        let description = if is_new { describe(&engine) } else { Ok(JsValue::UNDEFINED) };
        self.loaded.engine.set(Some(engine));
        description
    }

    /// As `InferenceSession.run`, but there are always targets, and one may be a bare location.
    pub fn run(&mut self, feeds: Array, fetches: Vec<usize>, targets: Array, slice: f64, is_profiled: bool) -> Task {
        self.watch = Rc::new(Watch::new(slice, is_profiled));
        let (loaded, watch) = (self.loaded.clone(), self.watch.clone());
        Task::new(async move {
            let mut engine = loaded.take()?;
            let results = loaded.run(&mut engine, &feeds, &fetches, &targets, &watch).await;
            loaded.engine.set(Some(engine));
            results
        })
    }

    /// The task gives the first node that differs from the CPU, or null.
    #[wasm_bindgen(js_name = findDifference)]
    pub fn find_difference(&mut self, feeds: Array, absolute: f64, relative: f64, slice: f64) -> Task {
        self.watch = Rc::new(Watch::new(slice, false));
        let (loaded, watch) = (self.loaded.clone(), self.watch.clone());
        Task::new(async move {
            let mut engine = loaded.take()?;
            let difference = loaded.compare(&mut engine, &feeds, Tolerance { absolute, relative }, &watch).await;
            loaded.engine.set(Some(engine));
            difference
        })
    }

    /// Makes the task fail at its next pause.
    pub fn cancel(&self) {
        self.watch.is_cancelled.set(true);
    }

    #[wasm_bindgen(js_name = takeSteps)]
    pub fn take_steps(&self) -> Exported<JsValue> {
        to_js(&self.watch.steps.take())
    }
}

fn about<'a>(role: &'a str, port: &'a Port) -> impl Fn(Error) -> Error + 'a {
    move |error| error.within(&format_args!("{role} \"{}\"", port.name))
}

impl Loaded {
    fn take(&self) -> Result<Box<Session>> {
        self.engine.take().ok_or_else(|| error!("the session is in the middle of a run"))
    }

    /// Host data is copied before any wait, since the caller may refill it. Device tensors are wrapped after, for the
    /// device that the run will use.
    async fn feeds(&self, engine: &mut Session, feeds: &Array) -> Result<Vec<Datum>> {
        let feeds: Vec<Placed> = feeds.iter().map(JsCast::unchecked_into).collect();
        let mut copies = Vec::new();
        for (feed, port) in feeds.iter().zip(engine.inputs()) {
            copies.push(feed.is_on_host().then(|| feed.feed(&[])).transpose().map_err(about("input", port))?);
        }
        engine.revive().await?;
        let complete = |((copy, feed), port): ((Option<Datum>, &Placed), &Port)| {
            copy.map_or_else(|| feed.feed(&self.backends).map_err(about("input", port)), Ok)
        };
        copies.into_iter().zip(&feeds).zip(engine.inputs()).map(complete).collect()
    }

    async fn run(
        &self,
        engine: &mut Session,
        feeds: &Array,
        fetches: &[usize],
        targets: &Array,
        watch: &Watch,
    ) -> Result<JsValue> {
        ensure!(fetches.iter().all(|&index| index < engine.outputs().len()), "a fetch is not an output of the model");
        let feeds = self.feeds(engine, feeds).await?;
        let target = |target: JsValue| target.is_object().then(|| target.unchecked_into());
        let targets: Vec<Option<Placed>> = targets.iter().map(target).collect();
        let mut wanted = Vec::new();
        for (&fetch, target) in fetches.iter().zip(&targets) {
            let destination =
                target.as_ref().map_or(Ok(Destination::Host), |target| target.destination(&self.backends));
            wanted.push((fetch, destination.map_err(about("output", &engine.outputs()[fetch]))?));
        }
        let results = engine.run_anywhere(feeds, &wanted, watch).await?;

        // No array is written, and no device tensor handed over, unless all are right.
        let mut arrays = Vec::new();
        for ((result, target), &fetch) in results.iter().zip(&targets).zip(fetches) {
            let Datum::Host(result) = result else { continue };
            let target = target.as_ref().filter(|target| target.is_on_host()).map(|target| &**target);
            arrays.push(Tensor::destination(result, target).map_err(about("output", &engine.outputs()[fetch]))?);
        }
        let (records, mut arrays) = (Array::new(), arrays.iter());
        for (result, target) in results.into_iter().zip(targets) {
            match (result, target) {
                (Datum::Device(tensor), Some(target)) => records.push(&target.answer(tensor, &self.backends)?.into()),
                (result, _) => {
                    let array = arrays.next().ok_or_else(|| error!("a result was left on a device"))?;
                    array.copy_out(&result.into_host().await?)?;
                    records.push(&array.to_record()?.into())
                }
            };
        }
        Ok(records.into())
    }

    async fn compare(&self, engine: &mut Session, feeds: &Array, limits: Tolerance, watch: &Watch) -> Result<JsValue> {
        let feeds = self.feeds(engine, feeds).await?;
        let Some(found) = engine.first_difference(feeds, limits, watch).await? else { return Ok(JsValue::NULL) };
        let report = Report {
            node: &found.origin.name,
            op_type: &found.origin.op_type,
            provider: found.backend.unwrap_or("wasm"),
            dims: &found.actual_shape,
            expected_dims: &found.expected_shape,
            count: found.count,
            index: found.index,
            expected: found.expected,
            actual: found.actual,
            error: (found.actual - found.expected).abs(),
        };
        serde_wasm_bindgen::to_value(&report).map_err(|error| error!("{error}"))
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report<'a> {
    node: &'a str,
    op_type: &'a str,
    provider: &'a str,
    dims: &'a [usize],
    expected_dims: &'a [usize],
    count: usize,
    index: usize,
    expected: f64,
    actual: f64,
    error: f64,
}

async fn reimport(reread: Function, options: Options) -> Result<Imported> {
    let failure = |cause: JsValue| error!("the model could not be read again: {}", crate::fields::text_of(&cause));
    let promise: Promise = reread.call0(&JsValue::UNDEFINED).map_err(failure)?.unchecked_into();
    let files: Array = JsFuture::from(promise).await.map_err(failure)?.unchecked_into();
    let mut model = Model::read(files.shift().unchecked_ref())?;
    for file in files.iter().map(Array::unchecked_from_js) {
        let file: Array = file;
        model.add_file(file.get(0).as_string().unwrap_or_default(), file.get(1).unchecked_ref());
    }
    model.import(&options)
}
