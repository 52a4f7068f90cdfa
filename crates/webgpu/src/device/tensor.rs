//! A tensor in a `GPUBuffer`: in row-major order, or a KV cache with spare capacity.
//!
//! Caches are values, though they share a buffer: each is a prefix of it, nothing is written below the longest, and only
//! the longest may append in place. Any other copies. Beyond the longest, the buffer has the zeros that it was made with.

use super::memory::{Memory, Pool, READBACK, TENSOR};
use crate::Room;
use crate::layout::count_of;
use crate::support::bytes_of;
use std::cell::Cell;
use std::rc::{Rc, Weak};
use weft_graph::{DType, Datum, DeviceTensor, LocalFuture, Operand, Result, Tensor, ensure, error};

/// The buffer of an output that was dropped, for the next run to write again.
pub type Spare = Cell<Option<Rc<Memory>>>;

#[derive(Clone)]
pub struct Cache {
    room: Room,
    /// The length of the longest cache that the buffer has held.
    longest: Rc<Cell<usize>>,
}

pub struct GpuTensor {
    pub memory: Rc<Memory>,
    dtype: DType,
    shape: Vec<usize>,
    pub cache: Option<Cache>,
    /// Where the buffer goes when this is dropped.
    pub spare: Cell<Weak<Spare>>,
}

impl Drop for GpuTensor {
    fn drop(&mut self) {
        self.spare.take().upgrade().inspect(|spare| spare.set(Some(self.memory.clone())));
    }
}

pub fn bytes(dtype: DType, shape: &[usize]) -> u32 {
    bytes_of(dtype, count_of(shape)).min(u32::MAX.into()) as u32
}

/// A tensor that the backend holds.
pub fn held(tensor: &Rc<dyn DeviceTensor>) -> Result<&GpuTensor> {
    tensor.downcast().ok_or_else(|| error!("a tensor is not on the GPU"))
}

/// How many rows a tensor has if it is cut as for `room`, the bytes of each, and how far apart they are in that room.
fn rows(dtype: DType, shape: &[usize], room: Option<Room>) -> (u32, u32, u32) {
    let Some(room) = room else { return (1, bytes(dtype, shape), 0) };
    let stride = bytes(dtype, &room.around(shape)[room.axis..]);
    (count_of(&shape[..room.axis]) as u32, bytes(dtype, &shape[room.axis..]), stride)
}

impl GpuTensor {
    pub fn new(memory: Rc<Memory>, dtype: DType, shape: &[usize]) -> GpuTensor {
        GpuTensor { memory, dtype, shape: shape.to_vec(), cache: None, spare: Cell::default() }
    }

    /// `past` made `length` long, for the caller to fill in the rest.
    pub fn extended(past: &Datum, room: Room, length: usize, pool: &Pool) -> Result<GpuTensor> {
        let (dtype, mut shape) = (past.dtype(), past.shape().to_vec());
        let start = std::mem::replace(&mut shape[room.axis], length);
        let extended = |memory, cache| GpuTensor { memory, dtype, shape: shape.clone(), cache, spare: Cell::default() };
        if let Datum::Device(past) = past
            && let GpuTensor { memory, cache: Some(cache), .. } = held(past)?
            && (cache.room, cache.longest.get()) == (room, start)
        {
            cache.longest.set(length);
            return Ok(extended(memory.clone(), Some(cache.clone())));
        }
        let memory = pool.memory(bytes(dtype, &room.around(&shape)), TENSOR)?;
        match past {
            _ if start == 0 => {}
            Datum::Device(past) => held(past)?.copy_to(&memory, Some(room))?,
            Datum::Host(past) => {
                let (_, bytes, stride) = rows(dtype, past.shape(), Some(room));
                let mut rows = past.bytes().chunks(bytes as usize).zip(0..);
                rows.try_for_each(|(row, index)| memory.write(index * stride, row))?;
            }
        }
        Ok(extended(memory, Some(Cache { room, longest: Rc::new(Cell::new(length)) })))
    }

    /// Copies the elements into `target`, which has that room or else is dense.
    pub fn copy_to(&self, target: &Memory, room: Option<Room>) -> Result<()> {
        let (gpu, own) = (&self.memory.gpu, self.cache.as_ref().map(|cache| cache.room));
        if own.zip(room).is_some_and(|(own, room)| own.axis != room.axis) {
            return self.dense_copy()?.copy_to(target, room);
        } else if self.memory.buffer == target.buffer {
            return Ok(());
        }
        let (count, bytes, _) = rows(self.dtype, &self.shape, own.or(room));
        let [from, to] = [own, room].map(|room| room.map_or(bytes, |_| rows(self.dtype, &self.shape, room).2));
        let encoder = gpu.device.create_command_encoder();
        (0..count).try_for_each(|row| self.memory.copy_to(row * from, target, row * to, bytes, &encoder))?;
        gpu.queue.submit(&[encoder.finish()]);
        Ok(())
    }

    fn dense_copy(&self) -> Result<GpuTensor> {
        let memory = self.memory.sibling(bytes(self.dtype, &self.shape))?;
        self.copy_to(&memory, None)?;
        Ok(GpuTensor::new(memory, self.dtype, &self.shape))
    }
}

impl DeviceTensor for GpuTensor {
    fn dtype(&self) -> DType {
        self.dtype
    }

    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn is_shareable(&self) -> bool {
        !self.memory.is_exposed.get()
    }

    fn disown(&self) {
        self.spare.take();
        self.memory.is_owned.set(false);
    }

    fn download(&self) -> LocalFuture<'_, Result<Tensor>> {
        Box::pin(async {
            let (gpu, bytes) = (&self.memory.gpu, bytes(self.dtype, &self.shape));
            let mapping = gpu.checked(|| {
                let staging = Memory::new(gpu, bytes, READBACK)?;
                self.copy_to(&staging, None)?;
                Ok(staging.map(bytes))
            });
            mapping.await?.await?.tensor(0, self.dtype, &self.shape)
        })
    }
}

pub fn export(tensor: &Rc<dyn DeviceTensor>) -> Result<Rc<dyn DeviceTensor>> {
    let source = held(tensor)?;
    let is_alone = source.cache.is_none() && Rc::strong_count(tensor) == 1;
    let exported = if is_alone { tensor.clone() } else { Rc::new(source.dense_copy()?) };
    let GpuTensor { memory, spare, .. } = held(&exported)?;
    spare.take();
    memory.is_exposed.set(true);
    Ok(exported)
}

pub async fn store(
    pool: Rc<Pool>,
    datum: &Datum,
    target: Option<Rc<dyn DeviceTensor>>,
) -> Result<Rc<dyn DeviceTensor>> {
    let (dtype, shape) = (datum.dtype(), datum.shape());
    ensure!(dtype.is_plain(), "a GPUBuffer cannot hold a {dtype}");
    let stored = pool.gpu.checked(|| {
        let target = match target {
            Some(target) => target,
            None => Rc::new(GpuTensor::new(pool.memory(bytes(dtype, shape), TENSOR)?, dtype, shape)),
        };
        let GpuTensor { memory, cache, .. } = held(&target)?;
        ensure!(cache.is_none(), "a KV cache cannot be written over");
        match datum {
            Datum::Host(tensor) => memory.upload(tensor)?,
            Datum::Device(source) => held(source)?.copy_to(memory, None)?,
        }
        Ok(target)
    });
    Ok(stored.await?)
}
