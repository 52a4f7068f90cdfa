//! A model loaded for a list of devices, which may be empty, with the CPU behind them.
//!
//! Each method that does work gives its result, or a [`Task`] if it has to wait.

use crate::device::{Devices, Interop};
use crate::fields::Field;
use crate::monitor::Watch;
use crate::{Exported, Model, Task, options, report, to_js, transfer};
use js_sys::{Array, Function};
use std::cell::Cell;
use std::rc::Rc;
use wasm_bindgen::prelude::*;
use weft_engine::{Session, Tolerance};
use weft_graph::{Backend, Result, ensure, error};

struct Loaded {
    /// Away while there is a task.
    engine: Cell<Option<Box<Session>>>,
    backends: Vec<Rc<dyn Interop>>,
}

#[wasm_bindgen]
pub struct InferenceSession {
    loaded: Rc<Loaded>,
    /// The latest task's.
    watch: Rc<Watch>,
    /// The revision of the engine that was last described.
    described: usize,
}

#[wasm_bindgen]
impl InferenceSession {
    /// `reread` gives a promise of the model again, for when a device is lost or declines late.
    pub fn create(model: Model, options: &JsValue, devices: &Devices, reread: Function) -> Exported<JsValue> {
        let options = options::for_engine(&Field::options(options)?)?;
        let (imported, level, backends) = (model.into_imported(&options)?, options.level, devices.backends());
        let reload = Rc::new(move || Box::pin(Model::read_again(reread.clone(), options.clone())) as _);
        Task::start(Box::pin(async move {
            let lanes: Vec<Rc<dyn Backend>> = backends.iter().map(|backend| backend.clone() as _).collect();
            let engine = Cell::new(Some(Box::new(Session::on_devices(imported, reload, level, &lanes).await?)));
            let loaded = Rc::new(Loaded { engine, backends });
            Ok(InferenceSession { loaded, watch: Rc::default(), described: 0 }.into())
        }))
    }

    /// The tensor locations that runs bind directly.
    pub fn locations(&self) -> Vec<String> {
        self.loaded.backends.iter().map(|backend| backend.location().into()).collect()
    }

    #[wasm_bindgen(js_name = deviceBytes)]
    pub fn device_bytes(&self) -> f64 {
        self.loaded.backends.iter().map(|backend| backend.bytes_in_use()).sum::<u64>() as f64
    }

    /// The model's `inputs`, `outputs` and `nodes`, or undefined if no node has moved since the last call.
    pub fn describe(&mut self) -> Exported<JsValue> {
        let engine = self.loaded.take()?;
        let is_new = std::mem::replace(&mut self.described, engine.revision()) != engine.revision();
        let description = if is_new { report::describe(&engine) } else { Ok(JsValue::UNDEFINED) };
        self.loaded.engine.set(Some(engine));
        description
    }

    /// Works for `slice` milliseconds at a time. There is a feed for each input, and a target or null for each fetch,
    /// which is an output's index. If it `keeps` results, a large one names its storage in place of data.
    pub fn run(
        &mut self,
        feeds: Array,
        fetches: Vec<usize>,
        targets: Option<Array>,
        slice: f64,
        is_profiled: bool,
        keeps: bool,
    ) -> Exported<JsValue> {
        self.start(Watch::new(slice, is_profiled), async move |engine, backends, watch| {
            ensure!(fetches.iter().all(|&at| at < engine.outputs().len()), "a fetch is not an output of the model");
            let feeds = transfer::feeds(engine, backends, &feeds).await?;
            let fetches = transfer::Fetches::new(engine, backends, &fetches, targets, keeps)?;
            let results = engine.run_to(feeds, &fetches.destinations, watch).await?;
            Ok(fetches.records(engine.outputs(), results)?.into())
        })
    }

    /// The first node that differs from the CPU, or null.
    #[wasm_bindgen(js_name = findDifference)]
    pub fn find_difference(&mut self, feeds: Array, absolute: f64, relative: f64, slice: f64) -> Exported<JsValue> {
        self.start(Watch::new(slice, false), async move |engine, backends, watch| {
            let feeds = transfer::feeds(engine, backends, &feeds).await?;
            let found = engine.first_difference(feeds, Tolerance { absolute, relative }, watch).await?;
            found.map_or(Ok(JsValue::NULL), |found| report::difference(&found))
        })
    }

    /// Makes the task fail at its next pause. The session can then run again.
    pub fn cancel(&self) {
        self.watch.is_cancelled.set(true);
    }

    /// The steps of the latest run, if it was profiled.
    #[wasm_bindgen(js_name = takeSteps)]
    pub fn take_steps(&self) -> Exported<JsValue> {
        to_js(&self.watch.steps.take())
    }
}

impl InferenceSession {
    fn start(
        &mut self,
        watch: Watch,
        work: impl AsyncFnOnce(&mut Session, &[Rc<dyn Interop>], &Watch) -> Result<JsValue> + 'static,
    ) -> Exported<JsValue> {
        let mut engine = self.loaded.take()?;
        self.watch = Rc::new(watch);
        let (loaded, watch) = (self.loaded.clone(), self.watch.clone());
        Task::start(Box::pin(async move {
            let result = work(&mut engine, &loaded.backends, &watch).await;
            loaded.engine.set(Some(engine));
            result
        }))
    }
}

impl Loaded {
    fn take(&self) -> Result<Box<Session>> {
        self.engine.take().ok_or_else(|| error!("the session is in the middle of a run"))
    }
}
