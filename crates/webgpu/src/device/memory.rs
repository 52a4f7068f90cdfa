//! Buffers. One that is made here is destroyed when the last reference to it is dropped, and a caller's never is.

use super::faults::describe;
use super::gpu::Gpu;
use crate::Weight;
use js_sys::{Object, Uint8Array, WeakMap};
use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::{Rc, Weak};
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::JsFuture;
use web_sys::gpu_buffer_usage::{COPY_DST, COPY_SRC, MAP_READ, STORAGE};
use web_sys::{GpuBuffer, GpuBufferDescriptor, GpuCommandEncoder, gpu_map_mode};
use weft_graph::{DType, Identity, Result, Tensor, bail, ensure, error, try_filled};

pub const TENSOR: u32 = STORAGE | COPY_SRC | COPY_DST;
pub const READBACK: u32 = MAP_READ | COPY_DST;

// The device of each buffer that was handed to a caller, since a buffer does not say.
thread_local!(static OWNERS: WeakMap = WeakMap::new());

pub struct Memory {
    pub gpu: Rc<Gpu>,
    pub buffer: GpuBuffer,
    is_owned: bool,
}

impl Drop for Memory {
    fn drop(&mut self) {
        if self.is_owned {
            self.buffer.destroy();
        }
    }
}

impl Memory {
    pub fn new(gpu: &Rc<Gpu>, bytes: u32, usage: u32) -> Result<Rc<Memory>> {
        let limit = gpu.abilities.largest_buffer;
        ensure!(bytes <= limit, "a tensor is larger than the device's largest buffer, of {limit} bytes");
        let descriptor = GpuBufferDescriptor::new(bytes.max(1).next_multiple_of(16), usage);
        let buffer = gpu.device.create_buffer(&descriptor).map_err(describe)?;
        Ok(Rc::new(Memory { gpu: gpu.clone(), buffer, is_owned: true }))
    }

    pub fn borrowed(gpu: &Rc<Gpu>, buffer: &JsValue, bytes: u32) -> Result<Rc<Memory>> {
        let size = js_sys::Reflect::get(buffer, &"size".into()).ok().and_then(|size| size.as_f64());
        let (size, buffer) =
            (size.ok_or_else(|| error!("gpuBuffer must be a GPUBuffer"))?, buffer.unchecked_ref::<GpuBuffer>());
        let owner = OWNERS.with(|owners| owners.get(buffer.unchecked_ref::<Object>()));
        if !owner.is_undefined() && owner != ***gpu.device {
            bail!("the tensor lives on a GPU device that was lost, or that is not this session's");
        }
        gpu.check_alive()?;
        ensure!(buffer.usage() & STORAGE != 0, "the GPUBuffer's usage must include STORAGE");
        ensure!(size >= bytes.into(), "the GPUBuffer's size must be at least {bytes} bytes, but is {}", size as u64);
        Ok(Rc::new(Memory { gpu: gpu.clone(), buffer: buffer.clone(), is_owned: false }))
    }

    pub fn handed_over(&self) -> JsValue {
        OWNERS.with(|owners| owners.set(self.buffer.unchecked_ref::<Object>(), &self.gpu.device));
        self.buffer.clone().into()
    }

    /// Writes whole words, the last of them filled up with zeros.
    pub fn write(&self, bytes: &[u8]) -> Result<()> {
        let (words, rest) = bytes.split_at(bytes.len() / 4 * 4);
        let last = [rest, &[0; 3]].concat();
        for (offset, part) in [(0, words), (words.len(), &last[..last.len() / 4 * 4])] {
            let (queue, offset) = (&self.gpu.queue, offset as u32);
            let written = match part {
                [] => continue,
                // Dawn for Node crashes on a view of shared memory.
                _ if cfg!(target_feature = "atomics") => {
                    queue.write_buffer_with_u32_and_u8_array(&self.buffer, offset, &Uint8Array::from(part))
                }
                _ => queue.write_buffer_with_u32_and_u8_slice(&self.buffer, offset, part),
            };
            written.map_err(describe)?;
        }
        Ok(())
    }

    pub fn upload(&self, tensor: &Tensor) -> Result<()> {
        if tensor.dtype().bits() < 8 { self.write(&tensor.pack()?) } else { self.write(tensor.bytes()) }
    }

    pub fn copy_to(&self, target: &Memory, offset: u32, bytes: u32, encoder: &GpuCommandEncoder) -> Result<()> {
        let copy = GpuCommandEncoder::copy_buffer_to_buffer_with_u32_and_u32_and_u32;
        copy(encoder, &self.buffer, 0, &target.buffer, offset, bytes).map_err(describe)
    }

    /// Starts mapping at once.
    pub fn map(self: Rc<Memory>, bytes: u32) -> impl Future<Output = Result<Mapped>> {
        let mapping = JsFuture::from(self.buffer.map_async_with_u32_and_u32(gpu_map_mode::READ, 0, bytes));
        async move {
            if let Err(thrown) = mapping.await {
                self.gpu.await_news().await;
                self.gpu.check_alive()?;
                return Err(describe(thrown));
            }
            let range = self.buffer.get_mapped_range_with_u32_and_u32(0, bytes).map_err(describe)?;
            Ok(Mapped { bytes: Uint8Array::new(&range), memory: self })
        }
    }
}

pub struct Mapped {
    memory: Rc<Memory>,
    bytes: Uint8Array,
}

impl Drop for Mapped {
    fn drop(&mut self) {
        self.memory.buffer.unmap();
    }
}

impl Mapped {
    pub fn read(&self, offset: u32, into: &mut [u8]) -> Result<()> {
        let range = self.bytes.subarray(offset, offset + into.len() as u32);
        ensure!(range.length() as usize == into.len(), "a result was unmapped before it was read");
        range.copy_to(into);
        Ok(())
    }

    pub fn tensor(&self, offset: u32, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        if dtype.bits() < 8 {
            let mut packed = try_filled(0, shape.iter().product::<usize>().div_ceil(8 / dtype.bits()))?;
            self.read(offset, &mut packed)?;
            return Tensor::unpack(dtype, shape, &packed);
        }
        let mut tensor = Tensor::zeros(dtype, shape)?;
        self.read(offset, tensor.bytes_mut())?;
        if dtype == DType::Bool {
            tensor.bytes_mut().iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        Ok(tensor)
    }
}

/// What a pooled buffer is for. Buffers in different roles are never the same.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Role {
    Scratch(usize),
    Input(usize),
    Output(usize),
    Report,
    Readback,
}

#[derive(PartialEq, Eq, Hash)]
enum Key {
    Pooled(Role, u32),
    Uploaded(Identity, Vec<usize>),
}

/// The buffers that a session's plans share. Those run one at a time, and hold the buffers that they use.
pub struct Pool {
    pub gpu: Rc<Gpu>,
    /// Whether an earlier device of the session's crashed.
    pub is_cautious: bool,
    pub has_crashed_in_run: Cell<bool>,
    known: RefCell<HashMap<Key, Weak<Memory>>>,
}

impl Pool {
    pub fn new(gpu: Rc<Gpu>, is_cautious: bool) -> Rc<Pool> {
        Rc::new(Pool { gpu, is_cautious, has_crashed_in_run: Cell::default(), known: RefCell::default() })
    }

    fn find(&self, key: Key, make: &mut dyn FnMut() -> Result<Rc<Memory>>) -> Result<Rc<Memory>> {
        let mut known = self.known.borrow_mut();
        if let Some(memory) = known.get(&key).and_then(Weak::upgrade) {
            return Ok(memory);
        } else if known.len() == known.capacity() {
            known.retain(|_, memory| memory.strong_count() > 0);
        }
        let memory = make()?;
        known.insert(key, Rc::downgrade(&memory));
        Ok(memory)
    }

    pub fn take(&self, role: Role, bytes: u32) -> Result<Rc<Memory>> {
        let class = self.gpu.abilities.size_class(bytes).max(bytes);
        let usage = if role == Role::Readback { READBACK } else { TENSOR };
        self.find(Key::Pooled(role, class), &mut || Memory::new(&self.gpu, class, usage))
    }

    /// Uploads a constant once, however many segments and plans read it.
    pub fn constant(&self, tensor: &Tensor, weight: Option<&Weight>) -> Result<Rc<Memory>> {
        let weight = weight.filter(|weight| !weight.order.is_sorted());
        let form = weight.map(|weight| [tensor.shape(), &weight.order].concat()).unwrap_or_default();
        self.find(Key::Uploaded(tensor.identity(), form), &mut || {
            let memory = Memory::new(&self.gpu, super::tensor::bytes(tensor.dtype(), tensor.shape()), TENSOR)?;
            memory.upload(&weight.map_or(Ok(tensor.clone()), |weight| weight.arrange(tensor.clone()))?)?;
            Ok(memory)
        })
    }

    pub fn bytes(&self) -> u64 {
        self.known.borrow().values().filter_map(Weak::upgrade).map(|memory| memory.buffer.size() as u64).sum()
    }

    /// After a failure, any of the buffers may be invalid.
    pub fn forget(&self) {
        self.known.borrow_mut().clear();
    }
}
