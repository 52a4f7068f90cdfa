//! An `MLContext`, shared by the sessions that ask for the same one, and all that we have made on it.

use super::bindings::{Builder, Ml, MlContext, Resource, Thrown, error_of, get, set, settled};
use super::tensor::Pool;
use crate::Limits;
use js_sys::Object;
use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use wasm_bindgen::prelude::*;
use weft_graph::{Error, Result, ensure, error};

/// What a session asks for. Equal requests share a context.
#[derive(Clone, Default, PartialEq)]
pub struct Request {
    /// The caller's own context, which the rest is then not needed for.
    context: Option<JsValue>,
    gpu_device: Option<JsValue>,
    device_type: Option<String>,
    power_preference: Option<String>,
    threads: Option<f64>,
}

impl Request {
    /// From an entry of `executionProviders`. A name such as `webnn-npu` gives the type of device.
    pub fn new(provider: &JsValue) -> Request {
        let object = |name| Some(get(provider, name)).filter(JsValue::is_object);
        let text = |name| get(provider, name).as_string();
        match (object("context"), object("gpuDevice")) {
            (context @ Some(_), _) => Request { context, ..Request::default() },
            (_, gpu_device @ Some(_)) => Request { gpu_device, ..Request::default() },
            _ => Request {
                device_type: text("deviceType").or_else(|| Some(text("name")?.strip_prefix("webnn-")?.into())),
                power_preference: text("powerPreference").filter(|preference| preference != "default"),
                threads: get(provider, "numThreads").as_f64().filter(|&count| count >= 1.0 && count.fract() == 0.0),
                ..Request::default()
            },
        }
    }

    /// As in onnxruntime-web, the type of device is `cpu` by default. A caller's context may be of any type.
    fn may_accelerate(&self) -> bool {
        self.context.is_some()
            || self.gpu_device.is_some()
            || self.device_type.as_ref().is_some_and(|kind| kind != "cpu")
    }

    async fn grant(&self) -> Result<MlContext> {
        if let Some(context) = &self.context {
            return Ok(context.clone().unchecked_into());
        }
        let ml = get(&get(&js_sys::global(), "navigator"), "ml");
        ensure!(ml.is_object(), "WebNN is not available here: there is no navigator.ml");
        let options = Object::new();
        if let Some(device_type) = &self.device_type {
            // The specification has replaced the first by the second. Browsers know one or the other.
            set(&options, "deviceType", &device_type.into());
            set(&options, "accelerated", &(device_type != "cpu").into());
        }
        self.power_preference.iter().for_each(|preference| set(&options, "powerPreference", &preference.into()));
        self.threads.iter().for_each(|&count| set(&options, "numThreads", &count.into()));
        let made = settled(ml.unchecked_ref::<Ml>().create_context(self.gpu_device.as_ref().unwrap_or(&options))).await;
        Ok(made.map_err(|thrown| error_of(&thrown).within(&"WebNN gave no context"))?.unchecked_into())
    }
}

/// A graph or a tensor, which is destroyed when this is dropped.
pub struct Owned(pub Resource);

impl Drop for Owned {
    fn drop(&mut self) {
        // It throws only where the browser predates `destroy`, and then the collector frees it.
        drop(self.0.destroy());
    }
}

pub struct Context {
    pub raw: MlContext,
    pub limits: Rc<Limits>,
    pub pool: RefCell<Pool>,
    /// Until the browser says otherwise.
    pub has_constant_tensors: Cell<bool>,
    is_lost: Cell<bool>,
    request: Request,
}

thread_local! {
    static OPEN: RefCell<Vec<Weak<Context>>> = RefCell::default();
}

impl Context {
    pub async fn open(request: &Request) -> Result<Rc<Context>> {
        if let Some(open) = Context::find(request) {
            return Ok(open);
        }
        let raw = request.grant().await?;
        let mut limits = raw.limits().map_err(|thrown| error_of(&thrown))?;
        limits.is_accelerated = request.may_accelerate() && get(&raw, "accelerated") != false;
        let (pool, is_lost) = Default::default();
        let context = Rc::new(Context {
            raw,
            limits: Rc::new(limits),
            pool,
            has_constant_tensors: true.into(),
            is_lost,
            request: request.clone(),
        });
        ensure!(!context.probe(), "the MLContext is lost");
        // Another session may have asked for the same meanwhile.
        Ok(Context::find(request).unwrap_or_else(|| {
            OPEN.with_borrow_mut(|open| open.push(Rc::downgrade(&context)));
            context
        }))
    }

    fn find(request: &Request) -> Option<Rc<Context>> {
        OPEN.with_borrow_mut(|open| {
            open.retain(|context| context.strong_count() > 0);
            open.iter().filter_map(Weak::upgrade).find(|context| context.request == *request && !context.probe())
        })
    }

    pub fn request(&self) -> &Request {
        &self.request
    }

    pub fn is_lost(&self) -> bool {
        self.is_lost.get()
    }

    /// Finds out whether the context is lost. Its `lost` promise would tell only later, after the call that failed.
    pub fn probe(&self) -> bool {
        self.is_lost.set(self.is_lost() || Builder::new(&self.raw).is_err());
        self.is_lost()
    }

    /// Turns an exception into an error, and notices if loss is the cause.
    pub fn checked<T>(&self, outcome: Thrown<T>) -> Result<T> {
        outcome.map_err(|thrown| self.explain(&thrown))
    }

    /// The same for a call on tensors whose types and shapes have been checked.
    pub fn on_tensors<T>(&self, outcome: Thrown<T>) -> Result<T> {
        const UNFIT: &str =
            "an MLTensor is destroyed, not readable, or from another context, such as one that was lost";
        outcome.map_err(|thrown| match self.explain(&thrown) {
            error if self.is_lost() || get(&thrown, "name") == "UnknownError" => error,
            error => error.within(&UNFIT),
        })
    }

    fn explain(&self, thrown: &JsValue) -> Error {
        if self.probe() { error!("the WebNN context was lost, and its tensors with it") } else { error_of(thrown) }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        self.pool.take();
        if self.request.context.is_none() {
            drop(Owned(self.raw.clone().unchecked_into()));
        }
    }
}
