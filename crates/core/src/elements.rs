//! The element types that JavaScript can hold, and their arrays.
//!
//! Names are kept as JavaScript strings and compared there, so that a run neither decodes nor encodes any.

use crate::fields::{class_of, wrong};
use js_sys::{Array, Function, Reflect, Uint8Array};
use wasm_bindgen::prelude::*;
use weft_graph::{DType, Result, error};

/// A type, the class of its data, and another class that is accepted. The commonest come first.
const TABLE: [(DType, &str, Option<&str>); 15] = [
    (DType::F32, "Float32Array", None),
    (DType::I64, "BigInt64Array", None),
    (DType::F16, "Uint16Array", Some("Float16Array")),
    (DType::I32, "Int32Array", None),
    (DType::Bool, "Uint8Array", None),
    (DType::U8, "Uint8Array", Some("Uint8ClampedArray")),
    (DType::I8, "Int8Array", None),
    (DType::F64, "Float64Array", None),
    (DType::I16, "Int16Array", None),
    (DType::U16, "Uint16Array", None),
    (DType::U32, "Uint32Array", None),
    (DType::U64, "BigUint64Array", None),
    (DType::I4, "Uint8Array", Some("Int8Array")),
    (DType::U4, "Uint8Array", None),
    (DType::String, "Array", None),
];

#[wasm_bindgen]
extern "C" {
    /// Any typed array.
    type View;

    #[wasm_bindgen(method, getter)]
    fn buffer(this: &View) -> JsValue;
    #[wasm_bindgen(method, getter, js_name = byteOffset)]
    fn byte_offset(this: &View) -> f64;
    #[wasm_bindgen(method, getter, js_name = byteLength)]
    fn byte_length(this: &View) -> f64;
    #[wasm_bindgen(method, getter)]
    fn length(this: &View) -> f64;

    /// A typed array's memory. Offsets are doubles, since a file of weights may be longer than wasm's addresses.
    #[wasm_bindgen(js_name = Uint8Array)]
    pub type Bytes;

    #[wasm_bindgen(constructor, js_class = Uint8Array)]
    fn new(buffer: &JsValue, offset: f64, length: f64) -> Bytes;
    #[wasm_bindgen(method, js_class = Uint8Array)]
    fn subarray(this: &Bytes, start: f64, end: f64) -> Uint8Array;
    #[wasm_bindgen(method, js_class = Uint8Array)]
    fn set(this: &Bytes, source: &[u8], offset: f64);
}

impl Bytes {
    /// `array` must be a typed array.
    pub fn of(array: &JsValue) -> Bytes {
        let view: &View = array.unchecked_ref();
        match view.byte_length() {
            // The buffer may be detached, and then cannot be viewed.
            0.0 => Uint8Array::new_with_length(0).unchecked_into(),
            length => Bytes::new(&view.buffer(), view.byte_offset(), length),
        }
    }

    /// Drops to 0 when the caller gives the buffer away.
    pub fn size(&self) -> u64 {
        self.unchecked_ref::<View>().byte_length() as u64
    }

    pub fn read(&self, offset: u64, into: &mut [u8]) {
        self.subarray(offset as f64, (offset + into.len() as u64) as f64).copy_to(into);
    }

    pub fn write(&self, offset: usize, bytes: &[u8]) {
        self.set(bytes, offset as f64);
    }
}

pub struct Element {
    pub dtype: DType,
    pub name: JsValue,
    class: Function,
    class_names: Vec<JsValue>,
}

fn all() -> &'static [Element] {
    fn element((dtype, class, alias): (DType, &str, Option<&str>)) -> Element {
        let class_names: Vec<JsValue> = [Some(class), alias].into_iter().flatten().map(JsValue::from).collect();
        let class = Reflect::get(&js_sys::global(), &class_names[0]).unwrap_or_default().unchecked_into();
        Element { dtype, name: dtype.name().into(), class, class_names }
    }
    thread_local!(static ALL: &'static [Element] = Vec::leak(TABLE.into_iter().map(element).collect()));
    ALL.with(|all| *all)
}

impl Element {
    pub fn named(name: &JsValue) -> Result<&'static Element> {
        all().iter().find(|element| element.name == *name).ok_or_else(|| {
            let names: Vec<_> = TABLE.iter().map(|row| row.0.name()).collect();
            wrong(&"type", name, &format_args!("one of {}", names.join(", ")))
        })
    }

    pub fn of(dtype: DType) -> Result<&'static Element> {
        let element = all().iter().find(|element| element.dtype == dtype);
        element.ok_or_else(|| error!("a Tensor cannot hold its type, {dtype}; convert it inside the model"))
    }

    /// The length of the array that holds `count` elements: four-bit types keep two in a byte.
    pub fn length_for(&self, count: usize) -> usize {
        if self.dtype.bits() == 4 { count.div_ceil(2) } else { count }
    }

    pub fn new_array(&self, count: usize) -> Result<JsValue> {
        let length = Array::of1(&JsValue::from_f64(self.length_for(count) as f64));
        let array = Reflect::construct(&self.class, &length);
        array.map_err(|_| error!("out of memory for {count} elements of {}", self.dtype))
    }

    /// Checks that `data` is this type's array, and holds as many elements as `shape`.
    pub fn check_array(&self, data: &JsValue, shape: &[usize]) -> Result<()> {
        let is_strings = self.dtype == DType::String;
        if !if is_strings { data.is_array() } else { self.class_names.contains(&class_of(data)) } {
            let names: Vec<_> = self.class_names.iter().filter_map(JsValue::as_string).collect();
            let name = format_args!("the data of a {} tensor", self.dtype);
            return Err(wrong(&name, data, &format_args!("of class {}", names.join(" or "))));
        }
        let (needed, length) = (self.length_for(shape.iter().product()), data.unchecked_ref::<View>().length());
        if needed as f64 == length {
            return Ok(());
        }
        Err(error!(
            "a tensor of {} with dims {shape:?} needs data of length {needed}, not {}.",
            self.dtype, length as u64
        ))
    }
}
