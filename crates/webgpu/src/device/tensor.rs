//! A tensor in a `GPUBuffer`, in row-major order.

use super::gpu::Gpu;
use super::memory::{Memory, READBACK, TENSOR};
use crate::layout::count_of;
use crate::support::bytes_of;
use std::rc::Rc;
use weft_graph::{DType, Datum, DeviceTensor, LocalFuture, Operand, Result, Tensor, ensure};

pub struct GpuTensor {
    pub memory: Rc<Memory>,
    dtype: DType,
    shape: Vec<usize>,
}

pub fn bytes(dtype: DType, shape: &[usize]) -> u32 {
    bytes_of(dtype, count_of(shape)).min(u32::MAX.into()) as u32
}

/// The memory of a tensor that the backend holds.
pub fn memory_of(tensor: &Rc<dyn DeviceTensor>) -> Option<&Rc<Memory>> {
    tensor.downcast::<GpuTensor>().map(|tensor| &tensor.memory)
}

impl GpuTensor {
    #[allow(clippy::new_ret_no_self, reason = "it is only ever handled through the trait")]
    pub fn new(memory: Rc<Memory>, dtype: DType, shape: &[usize]) -> Rc<dyn DeviceTensor> {
        Rc::new(GpuTensor { memory, dtype, shape: shape.to_vec() })
    }
}

fn copy(source: &Memory, target: &Memory, bytes: u32) -> Result<()> {
    if source.buffer != target.buffer {
        let encoder = source.gpu.device.create_command_encoder();
        source.copy_to(target, 0, bytes, &encoder)?;
        source.gpu.queue.submit(&[encoder.finish()]);
    }
    Ok(())
}

impl DeviceTensor for GpuTensor {
    fn dtype(&self) -> DType {
        self.dtype
    }

    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn download(&self) -> LocalFuture<'_, Result<Tensor>> {
        Box::pin(async {
            let (gpu, bytes) = (&self.memory.gpu, bytes(self.dtype, &self.shape));
            let mapping = gpu.checked(|| {
                let staging = Memory::new(gpu, bytes, READBACK)?;
                copy(&self.memory, &staging, bytes)?;
                Ok(staging.map(bytes))
            });
            mapping.await?.await?.tensor(0, self.dtype, &self.shape)
        })
    }
}

pub async fn store(gpu: Rc<Gpu>, datum: &Datum, target: Option<Rc<dyn DeviceTensor>>) -> Result<Rc<dyn DeviceTensor>> {
    let (dtype, shape) = (datum.dtype(), datum.shape());
    ensure!(dtype.is_plain(), "a GPUBuffer cannot hold a {dtype}");
    let stored = gpu.checked(|| {
        let target = match target {
            Some(target) => target,
            None => GpuTensor::new(Memory::new(&gpu, bytes(dtype, shape), TENSOR)?, dtype, shape),
        };
        for memory in memory_of(&target).into_iter() {
            match datum {
                Datum::Host(tensor) => memory.upload(tensor)?,
                Datum::Device(held) => {
                    memory_of(held).map_or(Ok(()), |held| copy(held, memory, bytes(dtype, shape)))?
                }
            }
        }
        Ok(target)
    });
    Ok(stored.await?)
}

pub fn export(tensor: &Rc<dyn DeviceTensor>) -> Result<Rc<dyn DeviceTensor>> {
    let source = memory_of(tensor).ok_or_else(|| weft_graph::error!("the tensor is not on a GPU"))?;
    let bytes = bytes(tensor.dtype(), tensor.shape());
    let target = Memory::new(&source.gpu, bytes, TENSOR)?;
    copy(source, &target, bytes)?;
    Ok(GpuTensor::new(target, tensor.dtype(), tensor.shape()))
}
