//! Feeds, preallocated outputs and results that may lie on a device.

use super::{Interop, Task};
use crate::Tensor;
use crate::elements::Element;
use crate::tensor::{Record, shape_of};
use js_sys::Object;
use std::mem::ManuallyDrop;
use std::rc::Rc;
use wasm_bindgen::prelude::*;
use weft_engine::Destination;
use weft_graph::{Datum, DeviceTensor, Result, error};

#[wasm_bindgen]
extern "C" {
    /// A record that may have a `location` and a `resource` in place of data.
    #[wasm_bindgen(extends = Record)]
    pub type Placed;

    #[wasm_bindgen(method, getter)]
    fn location(this: &Placed) -> Option<String>;
    #[wasm_bindgen(method, getter)]
    fn resource(this: &Placed) -> JsValue;
    #[wasm_bindgen(method, setter)]
    fn set_resource(this: &Placed, resource: &JsValue);
    #[wasm_bindgen(method, setter)]
    fn set_handle(this: &Placed, handle: DeviceOutput);
}

/// A result that stays on its device until it is disposed of. Collecting this handle frees nothing, as the caller may
/// have kept the resource alone.
#[wasm_bindgen]
pub struct DeviceOutput(ManuallyDrop<Rc<dyn DeviceTensor>>);

#[wasm_bindgen]
impl DeviceOutput {
    /// The task gives a record with data.
    pub fn download(&self) -> Task {
        let tensor = Rc::clone(&self.0);
        Task::new(async move {
            let result = tensor.download().await?;
            let array = Tensor::destination(&result, None)?;
            array.copy_out(&result)?;
            Ok(array.to_record()?.into())
        })
    }

    pub fn dispose(self) {
        drop(ManuallyDrop::into_inner(self.0));
    }
}

impl Placed {
    /// The backend that the record's location belongs to; none for plain memory.
    fn backend<'a>(&self, backends: &'a [Rc<dyn Interop>]) -> Result<Option<&'a Rc<dyn Interop>>> {
        let Some(location) = self.location() else { return Ok(None) };
        let backend = backends.iter().find(|backend| backend.location() == location);
        backend.map(Some).ok_or_else(|| error!("no execution provider of the session works with a {location}"))
    }

    fn wrap(&self, backend: &dyn Interop, is_target: bool) -> Result<Rc<dyn DeviceTensor>> {
        let element = Element::named(&self.type_name())?;
        backend.wrap(&self.resource(), element.dtype, &shape_of(&self.dims(), element)?, is_target)
    }

    pub fn feed(&self, backends: &[Rc<dyn Interop>]) -> Result<Datum> {
        Ok(match self.backend(backends)? {
            Some(backend) => Datum::Device(self.wrap(&**backend, false)?),
            None => Datum::Host(Tensor::from_record(self)?.copy_in()?),
        })
    }

    /// A location with no resource asks for a new tensor there.
    pub fn destination(&self, backends: &[Rc<dyn Interop>]) -> Result<Destination> {
        Ok(match self.backend(backends)? {
            None => Destination::Host,
            Some(backend) if self.resource().is_undefined() => Destination::Device(backend.clone()),
            Some(backend) => Destination::Into(backend.clone(), self.wrap(&**backend, true)?),
        })
    }

    /// The record of a result that was left where this one asked.
    pub fn answer(&self, tensor: Rc<dyn DeviceTensor>, backends: &[Rc<dyn Interop>]) -> Result<Placed> {
        let record: Placed = Object::new().unchecked_into();
        if let Some(backend) = self.backend(backends)?.filter(|_| self.resource().is_undefined()) {
            record.set_type_name(&Element::of(tensor.dtype())?.name);
            record.set_dims(&tensor.shape().iter().map(|&length| JsValue::from_f64(length as f64)).collect());
            record.set_resource(&backend.resource(&*tensor));
            record.set_handle(DeviceOutput(ManuallyDrop::new(tensor)));
        }
        Ok(record)
    }

    pub fn is_on_host(&self) -> bool {
        self.location().is_none()
    }
}
