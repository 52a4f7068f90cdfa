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

// The number of each buffer that a caller gave.
thread_local!(static NUMBERS: WeakMap = WeakMap::new());
thread_local!(static LAST_NUMBER: Cell<u64> = const { Cell::new(0) });

fn next_number() -> u64 {
    LAST_NUMBER.replace(LAST_NUMBER.get() + 1)
}

/// The bytes that one session has made and not yet destroyed.
type Account = Rc<Cell<u64>>;

pub struct Memory {
    pub gpu: Rc<Gpu>,
    pub buffer: GpuBuffer,
    /// Tells buffers apart without a call of JavaScript.
    pub number: u64,
    /// Of a caller's buffer, only the bytes of its tensor.
    pub size: u32,
    pub usage: u32,
    /// Whether a caller has the `GPUBuffer`, and may write to it.
    pub is_exposed: Cell<bool>,
    pub is_owned: Cell<bool>,
    account: Option<Account>,
}

impl Drop for Memory {
    fn drop(&mut self) {
        if self.is_owned.get() {
            self.buffer.destroy();
        }
        self.account.iter().for_each(|account| account.set(account.get() - u64::from(self.size)));
    }
}

impl Memory {
    fn charged(gpu: &Rc<Gpu>, bytes: u32, usage: u32, account: Option<Account>) -> Result<Rc<Memory>> {
        ensure!(bytes <= gpu.abilities.largest_buffer, "{}", gpu.abilities.too_large());
        let size = bytes.max(1).next_multiple_of(16);
        let buffer = gpu.device.create_buffer(&GpuBufferDescriptor::new(size, usage)).map_err(describe)?;
        account.iter().for_each(|account| account.set(account.get() + u64::from(size)));
        let (is_exposed, is_owned) = (Cell::new(false), Cell::new(true));
        Ok(Rc::new(Memory {
            gpu: gpu.clone(),
            buffer,
            number: next_number(),
            size,
            usage,
            is_exposed,
            is_owned,
            account,
        }))
    }

    pub fn new(gpu: &Rc<Gpu>, bytes: u32, usage: u32) -> Result<Rc<Memory>> {
        Memory::charged(gpu, bytes, usage, None)
    }

    /// A new buffer of the same session's.
    pub fn sibling(&self, bytes: u32) -> Result<Rc<Memory>> {
        Memory::charged(&self.gpu, bytes, TENSOR, self.account.clone())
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
        let usage = buffer.usage();
        ensure!(usage & STORAGE != 0, "the GPUBuffer's usage must include STORAGE");
        ensure!(size >= bytes.into(), "the GPUBuffer's size must be at least {bytes} bytes, but is {}", size as u64);
        let number = NUMBERS.with(|numbers| {
            let key = buffer.unchecked_ref::<Object>();
            let number = numbers.get(key).as_f64().unwrap_or_else(|| next_number() as f64);
            numbers.set(key, &number.into());
            number as u64
        });
        let (gpu, buffer, is_exposed, is_owned) = (gpu.clone(), buffer.clone(), Cell::new(true), Cell::new(false));
        Ok(Rc::new(Memory { gpu, buffer, number, size: bytes, usage, is_exposed, is_owned, account: None }))
    }

    /// How much to bind for a tensor of `bytes`: all that takes no more bindings, so that a longer one can use the same.
    pub fn binding_size(&self, bytes: u32) -> u32 {
        self.size.min(bytes.next_multiple_of(self.gpu.abilities.piece))
    }

    pub fn handed_over(&self) -> JsValue {
        OWNERS.with(|owners| owners.set(self.buffer.unchecked_ref::<Object>(), &self.gpu.device));
        self.buffer.clone().into()
    }

    /// Writes whole words, the last of them filled up with zeros.
    pub fn write(&self, start: u32, bytes: &[u8]) -> Result<()> {
        let (words, rest) = bytes.split_at(bytes.len() / 4 * 4);
        let last = [rest, &[0; 3]].concat();
        for (offset, part) in [(0, words), (words.len(), &last[..last.len() / 4 * 4])] {
            let (queue, offset) = (&self.gpu.queue, start + offset as u32);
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
        if tensor.dtype().bits() < 8 { self.write(0, &tensor.pack()?) } else { self.write(0, tensor.bytes()) }
    }

    pub fn copy_to(&self, from: u32, target: &Memory, to: u32, bytes: u32, encoder: &GpuCommandEncoder) -> Result<()> {
        let copy = GpuCommandEncoder::copy_buffer_to_buffer_with_u32_and_u32_and_u32;
        copy(encoder, &self.buffer, from, &target.buffer, to, bytes).map_err(describe)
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

/// A constant's elements, and its shape and order if it is transposed.
type Key = (Identity, Vec<usize>);

/// What a session's segments share: the device, the constants on it, and the count of their bytes.
pub struct Pool {
    pub gpu: Rc<Gpu>,
    /// Whether an earlier device of the session's crashed.
    pub is_cautious: bool,
    pub has_crashed_in_run: Cell<bool>,
    known: RefCell<HashMap<Key, Weak<Memory>>>,
    account: Account,
}

impl Pool {
    pub fn new(gpu: Rc<Gpu>, is_cautious: bool) -> Rc<Pool> {
        Rc::new(Pool {
            gpu,
            is_cautious,
            has_crashed_in_run: Cell::default(),
            known: RefCell::default(),
            account: Rc::default(),
        })
    }

    pub fn memory(&self, bytes: u32, usage: u32) -> Result<Rc<Memory>> {
        Memory::charged(&self.gpu, bytes, usage, Some(self.account.clone()))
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

    /// Uploads a constant once, however many segments and plans read it.
    pub fn constant(&self, tensor: &Tensor, weight: Option<&Weight>) -> Result<Rc<Memory>> {
        let weight = weight.filter(|weight| !weight.order.is_sorted());
        let form = weight.map(|weight| [tensor.shape(), &weight.order].concat()).unwrap_or_default();
        self.find((tensor.identity(), form), &mut || {
            let memory = self.memory(super::tensor::bytes(tensor.dtype(), tensor.shape()), TENSOR)?;
            memory.upload(&weight.map_or_else(|| tensor.loaded(), |weight| weight.arrange(tensor.clone()))?)?;
            Ok(memory)
        })
    }

    pub fn bytes(&self) -> u64 {
        self.account.get() + self.gpu.working.bytes_for(self)
    }

    /// After a failure, any of the buffers may be invalid.
    pub fn forget(&self) {
        self.known.borrow_mut().clear();
    }
}
