//! `MLTensor`s: reused by type and shape, and all freed with the context's last session.

use super::bindings::{Resource, descriptor, get, set, settled, shape_of};
use super::context::{Context, Owned};
use crate::limits::natural;
use crate::recipe::{Constant, count};
use js_sys::Uint8Array;
use std::rc::{Rc, Weak};
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::JsFuture;
use weft_graph::{DType, DeviceTensor, LocalFuture, Result, Tensor, ensure, error, try_filled};

/// Enough for all the edges of a large model, at a few shapes.
const MAX_IDLE: usize = 512;
const MAX_IDLE_BYTES: u64 = 256 << 20;

struct Spare {
    tensor: Owned,
    dtype: DType,
    shape: Vec<usize>,
}

impl Spare {
    fn bytes(&self) -> u64 {
        count(&self.shape) as u64 * self.dtype.width() as u64
    }
}

#[derive(Default)]
pub struct Pool {
    /// The oldest is first.
    idle: Vec<Spare>,
    /// By the ticket of the tensor that has it.
    lent: Vec<Option<Spare>>,
    free_tickets: Vec<usize>,
    /// Graphs that copy a tensor of one type and shape, the latest last.
    pub copiers: Vec<(DType, Vec<usize>, Rc<Owned>)>,
}

impl Pool {
    pub fn bytes(&self) -> u64 {
        self.idle.iter().chain(self.lent.iter().flatten()).map(Spare::bytes).sum()
    }

    fn lend(&mut self, spare: Spare) -> usize {
        let ticket = self.free_tickets.pop().unwrap_or_else(|| {
            self.lent.push(None);
            self.lent.len() - 1
        });
        self.lent[ticket] = Some(spare);
        ticket
    }

    fn take_back(&mut self, ticket: usize) {
        self.idle.extend(self.lent[ticket].take());
        self.free_tickets.push(ticket);
        while self.idle.len() > MAX_IDLE || self.idle.iter().map(Spare::bytes).sum::<u64>() > MAX_IDLE_BYTES {
            self.idle.remove(0);
        }
    }
}

pub struct MlTensor {
    pub resource: Resource,
    dtype: DType,
    /// The type that the browser knows it by.
    wire: DType,
    shape: Vec<usize>,
    context: Weak<Context>,
    /// None for a caller's tensor.
    ticket: Option<usize>,
}

impl Drop for MlTensor {
    fn drop(&mut self) {
        if let (Some(ticket), Some(context)) = (self.ticket, self.context.upgrade()) {
            context.pool.borrow_mut().take_back(ticket);
        }
    }
}

impl MlTensor {
    /// Its elements are whatever its last user left.
    pub async fn new(context: &Rc<Context>, dtype: DType, wire: DType, shape: &[usize]) -> Result<MlTensor> {
        let found = context.pool.borrow().idle.iter().rposition(|spare| spare.dtype == wire && spare.shape == shape);
        let spare = match found {
            Some(index) => context.pool.borrow_mut().idle.remove(index),
            None => {
                let descriptor = descriptor(wire, shape);
                ["readable", "writable"].iter().for_each(|usage| set(&descriptor, usage, &JsValue::TRUE));
                let made = context.checked(settled(context.raw.create_tensor(&descriptor)).await);
                let made = made.map_err(|error| error.within(&format_args!("no MLTensor of {wire} {shape:?}")))?;
                Spare { tensor: Owned(made.unchecked_into()), dtype: wire, shape: shape.to_vec() }
            }
        };
        let resource = spare.tensor.0.clone();
        let ticket = Some(context.pool.borrow_mut().lend(spare));
        Ok(MlTensor { resource, dtype, wire, shape: shape.to_vec(), context: Rc::downgrade(context), ticket })
    }

    /// A caller's tensor. Only using it can tell which context it is from.
    pub fn wrap(context: &Rc<Context>, resource: &JsValue, dtype: DType, shape: &[usize]) -> Result<MlTensor> {
        let (wire, own_shape) = (natural(dtype), shape_of(resource));
        let own_type =
            get(resource, "dataType").as_string().ok_or_else(|| error!("its resource is not an MLTensor"))?;
        ensure!(own_type == wire.name(), "the MLTensor has type {own_type}, but {dtype} needs {wire}");
        ensure!(own_shape == shape, "the MLTensor has shape {own_shape:?}, but the tensor's dims are {shape:?}");
        let (resource, context) = (resource.clone().unchecked_into(), Rc::downgrade(context));
        Ok(MlTensor { resource, dtype, wire, shape: own_shape, context, ticket: None })
    }

    pub fn is_on(&self, context: &Rc<Context>) -> bool {
        self.context.as_ptr() == Rc::as_ptr(context)
    }

    pub fn is_writable(&self) -> bool {
        self.ticket.is_some() || get(&self.resource, "writable").is_truthy()
    }

    fn context(&self) -> Result<Rc<Context>> {
        self.context
            .upgrade()
            .ok_or_else(|| error!("the tensor is gone: its WebNN context was lost, or its last session was released"))
    }

    pub fn write(&self, tensor: &Tensor) -> Result<()> {
        let (context, converted) = (
            self.context()?,
            if natural(self.dtype) == self.wire { tensor.clone() } else { Constant::converted(tensor, self.wire)? },
        );
        let packed = (self.wire.bits() < 8).then(|| converted.pack()).transpose()?;
        context.on_tensors(context.raw.write_tensor(&self.resource, packed.as_deref().unwrap_or(converted.bytes())))
    }

    /// Starts the readback at once, so that several can be under way together.
    pub fn read(&self) -> Result<impl Future<Output = Result<Tensor>> + use<>> {
        let (context, dtype, wire, shape) = (self.context()?, self.dtype, self.wire, self.shape.clone());
        let reading = JsFuture::from(context.on_tensors(context.raw.read_tensor(&self.resource))?);
        Ok(async move {
            let bytes = Uint8Array::new(&context.on_tensors(reading.await)?);
            let mut tensor = Tensor::zeros(wire, &shape)?;
            if wire.bits() < 8 {
                let mut packed = try_filled(0, bytes.length() as usize)?;
                bytes.copy_to(&mut packed);
                tensor = Tensor::unpack(wire, &shape, &packed)?;
            } else {
                bytes.copy_to(tensor.bytes_mut());
            }
            Constant::converted(&tensor, dtype)
        })
    }
}

impl DeviceTensor for MlTensor {
    fn dtype(&self) -> DType {
        self.dtype
    }

    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn download(&self) -> LocalFuture<'_, Result<Tensor>> {
        Box::pin(async { self.read()?.await })
    }

    fn disown(&self) {
        if let (Some(ticket), Some(context)) = (self.ticket, self.context.upgrade())
            && let Some(mut spare) = context.pool.borrow_mut().lent[ticket].take()
        {
            spare.tensor.0 = JsValue::UNDEFINED.unchecked_into();
        }
    }
}
