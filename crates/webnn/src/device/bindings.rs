//! WebNN, which web-sys does not have. The 95 operators need no declarations: they are called by name.

use crate::limits::{Limits, Support};
use js_sys::{Array, Object, Promise, Reflect};
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::JsFuture;
use weft_graph::{DType, Error, error};

pub type Thrown<T> = Result<T, JsValue>;

#[wasm_bindgen]
extern "C" {
    pub type Ml;
    #[wasm_bindgen(method, catch, js_name = createContext)]
    pub fn create_context(this: &Ml, options_or_device: &JsValue) -> Thrown<Promise>;

    #[derive(Clone)]
    pub type MlContext;
    #[wasm_bindgen(method, catch, js_name = opSupportLimits)]
    fn op_support_limits(this: &MlContext) -> Thrown<JsValue>;
    #[wasm_bindgen(method, catch, js_name = createTensor)]
    pub fn create_tensor(this: &MlContext, descriptor: &Object) -> Thrown<Promise>;
    #[wasm_bindgen(method, catch, js_name = createConstantTensor)]
    pub fn create_constant_tensor(this: &MlContext, descriptor: &Object, bytes: &[u8]) -> Thrown<Promise>;
    #[wasm_bindgen(method, catch, js_name = writeTensor)]
    pub fn write_tensor(this: &MlContext, tensor: &Resource, bytes: &[u8]) -> Thrown<()>;
    /// The other form writes into a view later, by when wasm's memory may have grown and detached it.
    #[wasm_bindgen(method, catch, js_name = readTensor)]
    pub fn read_tensor(this: &MlContext, tensor: &Resource) -> Thrown<Promise>;
    #[wasm_bindgen(method, catch)]
    pub fn dispatch(this: &MlContext, graph: &Resource, inputs: &Object, outputs: &Object) -> Thrown<()>;

    #[wasm_bindgen(js_name = MLGraphBuilder)]
    pub type Builder;
    #[wasm_bindgen(constructor, catch, js_class = MLGraphBuilder)]
    pub fn new(context: &MlContext) -> Thrown<Builder>;
    #[wasm_bindgen(method, catch, js_class = MLGraphBuilder)]
    pub fn constant(this: &Builder, descriptor: &Object, bytes: &[u8]) -> Thrown<JsValue>;
    #[wasm_bindgen(method, catch, js_class = MLGraphBuilder)]
    pub fn build(this: &Builder, outputs: &Object) -> Thrown<Promise>;

    /// A context, a graph or a tensor.
    #[derive(Clone, PartialEq)]
    pub type Resource;
    #[wasm_bindgen(method, catch)]
    pub fn destroy(this: &Resource) -> Thrown<()>;

    #[wasm_bindgen(js_name = String)]
    fn text_of(value: &JsValue) -> String;
}

impl Builder {
    pub fn call(&self, method: &str, args: &Array) -> Thrown<JsValue> {
        Reflect::apply(get(self, method).unchecked_ref::<js_sys::Function>(), self, args)
    }
}

/// Undefined if there is no such member, or no object.
pub fn get(object: &JsValue, name: &str) -> JsValue {
    Reflect::get(object, &name.into()).unwrap_or_default()
}

pub fn set(object: &Object, name: &str, value: &JsValue) {
    // The objects are our own plain ones, which take any member.
    drop(Reflect::set(object, &name.into(), value));
}

/// The items of an array, and none of anything else.
fn items(list: &JsValue) -> Vec<JsValue> {
    list.dyn_ref().map(Array::to_vec).unwrap_or_default()
}

fn keys(object: &JsValue) -> Vec<String> {
    let keys = if object.is_object() { Object::keys(object.unchecked_ref::<Object>()).into() } else { JsValue::NULL };
    items(&keys).iter().filter_map(JsValue::as_string).collect()
}

pub fn list(sizes: &[usize]) -> JsValue {
    let list = Array::new();
    sizes.iter().for_each(|&size| _ = list.push(&(size as f64).into()));
    list.into()
}

/// The shape of an operand or a tensor.
pub fn shape_of(object: &JsValue) -> Vec<usize> {
    items(&get(object, "shape")).iter().map(|size| size.as_f64().unwrap_or_default() as usize).collect()
}

pub fn descriptor(dtype: DType, shape: &[usize]) -> Object {
    let descriptor = Object::new();
    set(&descriptor, "dataType", &dtype.name().into());
    set(&descriptor, "shape", &list(shape));
    descriptor
}

pub async fn settled(promise: Thrown<Promise>) -> Thrown<JsValue> {
    JsFuture::from(promise?).await
}

/// What the browser said.
pub fn error_of(thrown: &JsValue) -> Error {
    error!("{}", text_of(thrown))
}

impl MlContext {
    pub fn limits(&self) -> Thrown<Limits> {
        let all = self.op_support_limits()?;
        let prefers_channels_last = get(&all, "preferredInputLayout") == "nhwc";
        let mut limits =
            Limits::new(prefers_channels_last, get(&all, "maxTensorByteLength").as_f64().unwrap_or(i32::MAX.into()));
        for op in keys(&all) {
            let entry = get(&all, &op);
            let is_edge = get(&entry, "dataTypes").is_object();
            for operand in if is_edge { vec![String::new()] } else { keys(&entry) } {
                let support = if is_edge { entry.clone() } else { get(&entry, &operand) };
                let names = items(&get(&support, "dataTypes"));
                let types = names.iter().filter_map(|name| DType::from_name(&name.as_string()?)).collect();
                // Early browsers give no ranks, and throw for those that they lack.
                let rank =
                    |end, default| get(&get(&support, "rankRange"), end).as_f64().map_or(default, |rank| rank as usize);
                limits.add(Support { op: op.clone(), operand, types, ranks: [rank("min", 0), rank("max", 8)] });
            }
        }
        Ok(limits)
    }
}
