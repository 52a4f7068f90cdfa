//! Times each dispatch of a profiled run with timestamp queries, which needs a pass for each.

use super::faults::describe;
use super::gpu::Gpu;
use super::memory::{Mapped, Memory};
use crate::Dispatch;
use std::rc::Rc;
use web_sys::gpu_buffer_usage::{COPY_SRC, QUERY_RESOLVE};
use web_sys::{GpuCommandEncoder, GpuComputePassDescriptor, GpuComputePassEncoder, GpuComputePassTimestampWrites};
use web_sys::{GpuQuerySet, GpuQuerySetDescriptor, GpuQueryType};
use weft_graph::{Context, Event, Result};

/// The most queries in a set.
const SET: u32 = 4096;

pub struct Timer {
    sets: Vec<GpuQuerySet>,
    resolved: Rc<Memory>,
    queries: u32,
}

impl Drop for Timer {
    fn drop(&mut self) {
        self.sets.iter().for_each(GpuQuerySet::destroy);
    }
}

impl Timer {
    pub fn new(gpu: &Rc<Gpu>, dispatches: usize) -> Result<Timer> {
        let queries = 2 * dispatches as u32;
        let set = |first: u32| {
            let descriptor = GpuQuerySetDescriptor::new(SET.min(queries - first), GpuQueryType::Timestamp);
            gpu.device.create_query_set(&descriptor).map_err(describe)
        };
        let sets = (0..queries).step_by(SET as usize).map(set).collect::<Result<_>>()?;
        Ok(Timer { sets, resolved: Memory::new(gpu, 8 * queries, QUERY_RESOLVE | COPY_SRC)?, queries })
    }

    pub fn pass(&self, encoder: &GpuCommandEncoder, dispatch: usize) -> GpuComputePassEncoder {
        let query = 2 * dispatch as u32;
        let writes = GpuComputePassTimestampWrites::new(&self.sets[(query / SET) as usize]);
        writes.set_beginning_of_pass_write_index(query % SET);
        writes.set_end_of_pass_write_index(query % SET + 1);
        let descriptor = GpuComputePassDescriptor::new();
        descriptor.set_timestamp_writes(&writes);
        encoder.begin_compute_pass_with_descriptor(&descriptor)
    }

    /// The buffer that the times will be in, and their bytes.
    pub fn resolve(&self, encoder: &GpuCommandEncoder) -> (Rc<Memory>, u32) {
        for (set, first) in self.sets.iter().zip((0..).step_by(SET as usize)) {
            encoder.resolve_query_set_with_u32(set, 0, SET.min(self.queries - first), &self.resolved.buffer, 8 * first);
        }
        (self.resolved.clone(), 8 * self.queries)
    }
}

/// The GPU's clock is its own, so the first dispatch is put at `start`.
pub fn record(dispatches: &[Dispatch], mapped: &Mapped, offset: u32, start: f64, context: Context) -> Result<()> {
    let mut times = vec![[0u64; 2]; dispatches.len()];
    mapped.read(offset, bytemuck::cast_slice_mut(&mut times))?;
    for (dispatch, span) in dispatches.iter().zip(&times) {
        let [start, end] = span.map(|time| start + time.saturating_sub(times[0][0]) as f64 / 1e6);
        let (kernel, flops) = (dispatch.shader.recipe.name(), dispatch.flops);
        if let Some(origin) = context.origins.get(dispatch.origin) {
            context.monitor.record(Event { origin, kernel, flops, start, end: end.max(start) });
        }
    }
    Ok(())
}
