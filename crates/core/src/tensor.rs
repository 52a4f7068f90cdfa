//! A tensor whose data lies outside the wasm: in a JavaScript array, or on a device.

use crate::Exported;
use crate::device::Interop;
use crate::elements::{Bytes, Element};
use crate::fields::{Field, is_record, wrong};
use js_sys::{Array, Function, Object, Promise};
use std::rc::Rc;
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::{JsFuture, future_to_promise};
use web_sys::ImageData;
use weft_engine::Tensor as EngineTensor;
use weft_graph::{DType, DeviceTensor, Result, checked_count, ensure, error, try_filled};

#[wasm_bindgen]
extern "C" {
    /// How tensors enter and leave a run, with no object of ours to free: a `type` and `dims`, and then `data`, a
    /// `location` with a `resource`, the key of a `storage` in wasm memory, or the key of an `output` on a device.
    pub type Record;

    #[wasm_bindgen(method, getter, js_name = "type")]
    pub fn type_name(this: &Record) -> JsValue;
    #[wasm_bindgen(method, getter)]
    pub fn dims(this: &Record) -> JsValue;
    #[wasm_bindgen(method, getter)]
    fn data(this: &Record) -> JsValue;
    #[wasm_bindgen(method, getter)]
    pub fn location(this: &Record) -> Option<String>;
    #[wasm_bindgen(method, getter)]
    pub fn resource(this: &Record) -> JsValue;
    #[wasm_bindgen(method, getter)]
    pub fn storage(this: &Record) -> Option<usize>;
    #[wasm_bindgen(method, getter)]
    pub fn output(this: &Record) -> Option<usize>;
    #[wasm_bindgen(method, setter, js_name = "type")]
    fn set_type_name(this: &Record, name: &JsValue);
    #[wasm_bindgen(method, setter)]
    fn set_dims(this: &Record, dims: &Array);
    #[wasm_bindgen(method, setter)]
    fn set_data(this: &Record, data: &JsValue);
    #[wasm_bindgen(method, setter)]
    pub fn set_storage(this: &Record, key: usize);
    #[wasm_bindgen(method, setter)]
    pub fn set_bytes(this: &Record, bytes: usize);
    #[wasm_bindgen(method, setter)]
    pub fn set_runs(this: &Record, runs: usize);
    #[wasm_bindgen(method, setter)]
    pub fn set_output(this: &Record, key: usize);
}

impl Record {
    pub(crate) fn of(dtype: DType, shape: &[usize]) -> Result<Record> {
        let record: Record = Object::new().unchecked_into();
        record.set_type_name(&Element::of(dtype)?.name);
        record.set_dims(&dims_of(shape));
        Ok(record)
    }
}

fn dims_of(shape: &[usize]) -> Array {
    shape.iter().map(|&length| JsValue::from_f64(length as f64)).collect()
}

const GPU_BUFFER_TYPES: [&str; 9] =
    ["float32", "float16", "int32", "int64", "uint32", "uint8", "bool", "int4", "uint4"];
const ML_TENSOR_TYPES: [&str; 11] =
    ["float32", "float16", "int8", "int32", "int64", "uint8", "uint32", "uint64", "bool", "int4", "uint4"];

#[derive(Clone)]
enum Place {
    /// An array of the right class and length.
    Host(JsValue),
    Device {
        resource: JsValue,
        download: Option<Function>,
    },
}

#[wasm_bindgen]
#[derive(Clone)]
pub struct Tensor {
    element: &'static Element,
    shape: Vec<usize>,
    location: &'static str,
    place: Place,
}

pub(crate) fn shape_of(dims: &JsValue, element: &Element) -> Result<Vec<usize>> {
    let refusal = || wrong(&"dims", dims, &"an array of non-negative integers");
    let length = |dim: JsValue| dim.as_f64().filter(|&dim| dim >= 0.0 && dim.fract() == 0.0).map(|dim| dim as usize);
    let lengths = dims.dyn_ref::<Array>().ok_or_else(refusal)?.iter().map(length);
    let shape = lengths.collect::<Option<Vec<_>>>().ok_or_else(refusal)?;
    checked_count(&shape, element.dtype.width())?;
    Ok(shape)
}

#[wasm_bindgen]
impl Tensor {
    /// Takes `image`'s RGBA bytes; decoding any other source to them is the browser's work.
    #[wasm_bindgen(js_name = fromImage)]
    pub fn from_image(
        #[wasm_bindgen(unchecked_param_type = "Pick<ImageData, 'data' | 'width' | 'height'>")] image: &ImageData,
        options: &JsValue,
    ) -> Exported<Tensor> {
        Ok(crate::image::to_tensor(image, &Field::options(options)?)?)
    }

    /// Wraps `buffer`, which is neither copied nor detached. Without `dims` the tensor has one dimension.
    #[wasm_bindgen(js_name = fromPinnedBuffer)]
    pub fn from_pinned_buffer(type_name: &JsValue, buffer: &JsValue, dims: &JsValue) -> Exported<Tensor> {
        let element = Element::named(type_name)?;
        if element.dtype == DType::String {
            return Err(wrong(&"a pinned buffer's type", type_name, &"numeric").into());
        }
        let shape = if dims.is_undefined() {
            let length =
                Field { name: "buffer".into(), value: buffer.clone() }.get("length").integer(0..=u32::MAX / 2)?;
            vec![length.unwrap_or(0) * 8 / element.dtype.bits().min(8)]
        } else {
            shape_of(dims, element)?
        };
        Ok(Tensor { location: "cpu-pinned", ..Tensor::on_host(element, shape, buffer.clone())? })
    }

    #[wasm_bindgen(js_name = fromGpuBuffer)]
    pub fn from_gpu_buffer(buffer: &JsValue, options: &JsValue) -> Exported<Tensor> {
        Ok(Tensor::from_resource("gpu-buffer", buffer, options)?)
    }

    #[wasm_bindgen(js_name = fromMLTensor)]
    pub fn from_ml_tensor(resource: &JsValue, options: &JsValue) -> Exported<Tensor> {
        Ok(Tensor::from_resource("ml-tensor", resource, options)?)
    }

    /// Takes `dims` as the other device factories do. WebGL cannot be asked for a texture's size, to check it.
    #[wasm_bindgen(js_name = fromTexture)]
    pub fn from_texture(texture: &JsValue, options: &JsValue) -> Exported<Tensor> {
        Ok(Tensor::from_resource("texture", texture, options)?)
    }

    #[wasm_bindgen(getter, js_name = "type")]
    pub fn type_name(&self) -> JsValue {
        self.element.name.clone()
    }

    #[wasm_bindgen(getter)]
    pub fn dims(&self) -> Array {
        dims_of(&self.shape)
    }

    #[wasm_bindgen(getter)]
    pub fn location(&self) -> String {
        self.location.into()
    }

    #[wasm_bindgen(getter)]
    pub fn data(&self) -> Exported<JsValue> {
        Ok(self.array()?.clone())
    }

    /// The data, downloaded afresh if it is on a device.
    #[wasm_bindgen(js_name = getData)]
    pub fn get_data(&self) -> Promise {
        future_to_promise(self.clone().download())
    }
}

impl Tensor {
    fn on_host(element: &'static Element, shape: Vec<usize>, data: JsValue) -> Result<Tensor> {
        element.check_array(&data, &shape)?;
        Ok(Tensor { element, shape, location: "cpu", place: Place::Host(data) })
    }

    fn from_resource(location: &str, resource: &JsValue, options: &JsValue) -> Result<Tensor> {
        let (location, types): (_, &[_]) = match location {
            "gpu-buffer" => ("gpu-buffer", &GPU_BUFFER_TYPES),
            "ml-tensor" => ("ml-tensor", &ML_TENSOR_TYPES),
            _ => ("texture", &["float32"]),
        };
        if !is_record(resource) {
            return Err(wrong(&format_args!("the resource of a {location} tensor"), resource, &"an object"));
        }
        let options = Field::options(options)?;
        let element = Element::named(&options.get("dataType").choice(types)?.unwrap_or("float32").into())?;
        let shape = shape_of(&options.get("dims").value, element)?;
        let place = Place::Device { resource: resource.clone(), download: options.get("download").function()? };
        let tensor = Tensor { element, shape, location, place };
        let named = |name: &str| Field { name: name.into(), value: resource.clone() };
        match location {
            "gpu-buffer" => tensor.check_gpu_buffer(&named("gpuBuffer"))?,
            "ml-tensor" => tensor.check_ml_tensor(&named("mlTensor"))?,
            _ => {}
        }
        Ok(tensor)
    }

    /// A new array of zeros.
    pub(crate) fn allocate(dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let element = Element::of(dtype)?;
        let place = Place::Host(element.new_array(checked_count(shape, dtype.width())?)?);
        Ok(Tensor { element, shape: shape.to_vec(), location: "cpu", place })
    }

    fn count(&self) -> usize {
        self.shape.iter().product()
    }

    fn check_gpu_buffer(&self, buffer: &Field) -> Result<()> {
        let needed = self.element.length_for(self.count()) * self.element.dtype.width();
        let size = buffer.get("size");
        let allowed = format!("at least {needed} bytes for {} {:?}", self.element.dtype, self.shape);
        size.check(size.value.as_f64().is_some_and(|size| size >= needed as f64), &allowed)
    }

    fn check_ml_tensor(&self, resource: &Field) -> Result<()> {
        let dtype = self.element.dtype;
        // WebNN has no booleans.
        resource.get("dataType").choice(&[if dtype == DType::Bool { "uint8" } else { dtype.name() }])?;
        let shape = resource.get("shape");
        let count = shape_of(&shape.value, self.element).map(|shape| shape.iter().product());
        shape.check(count == Ok(self.count()), &format!("as large as the dims, {:?}", self.shape))
    }

    pub(crate) fn array(&self) -> Result<&JsValue> {
        match &self.place {
            Place::Host(data) => Ok(data),
            Place::Device { .. } => Err(error!("the data is not on the CPU but at {}.", self.location)),
        }
    }

    async fn download(self) -> std::result::Result<JsValue, JsValue> {
        let download = match self.place {
            Place::Host(data) => return Ok(data),
            Place::Device { download, .. } => download.ok_or_else(|| {
                JsError::from(error!("The {} tensor was made without a download function.", self.location))
            })?,
        };
        let data = JsFuture::from(Promise::resolve(&download.call0(&JsValue::UNDEFINED)?)).await?;
        self.element.check_array(&data, &self.shape).map_err(|error| JsError::from(error.within(&"The download")))?;
        Ok(data)
    }

    pub(crate) fn is_on_host(&self) -> bool {
        matches!(self.place, Place::Host(_))
    }

    /// The tensor as `backend` reads and writes it.
    pub(crate) fn bind(&self, backend: &dyn Interop) -> Result<Rc<dyn DeviceTensor>> {
        let Place::Device { resource, .. } = &self.place else { return Err(error!("the tensor is on no device")) };
        backend.wrap(resource, self.element.dtype, &self.shape)
    }

    /// A record with a location is also its factory's options.
    pub(crate) fn from_record(record: &Record) -> Result<Tensor> {
        if let Some(location) = record.location() {
            return Tensor::from_resource(&location, &record.resource(), record);
        }
        let element = Element::named(&record.type_name())?;
        Tensor::on_host(element, shape_of(&record.dims(), element)?, record.data())
    }

    /// Where `result` is to go: into the caller's `target`, or into a new array if that brings none.
    pub(crate) fn destination(result: &EngineTensor, target: Option<&Record>) -> Result<Tensor> {
        let (dtype, shape) = (result.dtype(), result.shape());
        let Some(target) = target else { return Tensor::allocate(dtype, shape) };
        let element = Element::named(&target.type_name())?;
        let dims = shape_of(&target.dims(), element)?;
        ensure!(
            element.dtype == dtype && dims == shape,
            "the preallocated tensor is {} {dims:?}, but the result is {dtype} {shape:?}",
            element.dtype
        );
        let data = target.data();
        if data.is_undefined() { Tensor::allocate(dtype, shape) } else { Tensor::on_host(element, dims, data) }
    }

    pub(crate) fn to_record(&self) -> Result<Record> {
        let record = Record::of(self.element.dtype, &self.shape)?;
        record.set_data(self.array()?);
        Ok(record)
    }

    /// The one copy into wasm memory.
    pub(crate) fn copy_in(&self) -> Result<EngineTensor> {
        let (dtype, data) = (self.element.dtype, self.array()?);
        if dtype.bits() == 4 {
            let mut packed = try_filled(0, self.element.length_for(self.count()))?;
            Bytes::of(data).read(0, &mut packed);
            return EngineTensor::unpack(dtype, &self.shape, &packed);
        }
        let mut tensor = EngineTensor::zeros(dtype, &self.shape)?;
        if dtype == DType::String {
            for (string, item) in tensor.strings_mut().iter_mut().zip(data.unchecked_ref::<Array>().iter()) {
                *string = item.as_string().ok_or_else(|| wrong(&"each element", &item, &"a string"))?;
            }
            return Ok(tensor);
        }
        Bytes::of(data).read(0, tensor.bytes_mut());
        if dtype == DType::Bool {
            // Kernels count on true being 1.
            tensor.bytes_mut().iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        Ok(tensor)
    }

    /// The one copy out of it. `result` has this tensor's type and shape.
    pub(crate) fn copy_out(&self, result: &EngineTensor) -> Result<()> {
        let data = self.array()?;
        match result.dtype() {
            DType::String => {
                for (string, index) in result.strings().iter().zip(0..) {
                    data.unchecked_ref::<Array>().set(index, string.into());
                }
            }
            DType::I4 | DType::U4 => Bytes::of(data).write(0, &result.pack()?),
            _ => Bytes::of(data).write(0, result.bytes()),
        }
        Ok(())
    }
}
