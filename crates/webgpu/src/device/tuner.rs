//! Times a plan's products with other tiles, in the background and on buffers of its own.

use super::gpu::Gpu;
use super::memory::{Memory, READBACK, TENSOR};
use super::timing::Timer;
use crate::plan::Tunable;
use crate::tuning::{Clock, fastest};
use crate::{Plan, Recipe};
use std::rc::{Rc, Weak};
use web_sys::gpu_buffer_usage::{COPY_DST, UNIFORM};
use weft_graph::{LocalFuture, Result};

/// A trial makes its own copy of each buffer, so larger products keep their default.
const MAX_TRIAL_BYTES: u64 = 256 << 20;

/// One product, apart from its plan.
struct Trial {
    gpu: Rc<Gpu>,
    tunable: Box<Tunable>,
    uniforms: Vec<u32>,
    bytes: Vec<u32>,
}

struct Stopwatch<'a> {
    trial: &'a Trial,
    /// Each with its workgroups.
    candidates: Vec<(Recipe, u32)>,
    buffers: Vec<(Rc<Memory>, u32)>,
}

impl Stopwatch<'_> {
    async fn measure(&self, candidate: usize, repeats: u32) -> Result<f64> {
        let (gpu, (recipe, groups)) = (&self.trial.gpu, &self.candidates[candidate]);
        let pipeline = gpu.pipeline(recipe);
        pipeline.ready().await?;
        let sent = gpu.checked(|| {
            let words = [&[0, *groups], &self.trial.uniforms[2..]].concat();
            let uniforms = Memory::new(gpu, 4 * words.len() as u32, UNIFORM | COPY_DST)?;
            uniforms.write(0, bytemuck::cast_slice(&words))?;
            let buffers = self.buffers.iter().map(|(memory, bytes)| (&memory.buffer, *bytes));
            let group = gpu.bind_group(&pipeline, (&uniforms.buffer, 0..words.len()), &mut { buffers })?;
            let (encoder, timer) = (gpu.device.create_command_encoder(), Timer::new(gpu, 1)?);
            let pass = timer.pass(&encoder, 0);
            (0..repeats).try_for_each(|_| gpu.dispatch(&pass, &pipeline, &group, *groups))?;
            pass.end();
            let ((times, bytes), readback) = (timer.resolve(&encoder), Memory::new(gpu, 16, READBACK)?);
            times.copy_to(0, &readback, 0, bytes, &encoder)?;
            gpu.queue.submit(&[encoder.finish()]);
            Ok(readback.map(bytes))
        });
        let mut span = [0u64; 2];
        sent.await?.await?.read(0, bytemuck::cast_slice_mut(&mut span))?;
        Ok(span[1].saturating_sub(span[0]) as f64 / 1e6)
    }
}

impl Clock for Stopwatch<'_> {
    fn time(&self, candidate: usize, repeats: u32) -> LocalFuture<'_, Option<f64>> {
        Box::pin(async move { self.measure(candidate, repeats).await.ok() })
    }
}

impl Trial {
    /// Says whether it found a better tile.
    async fn run(&self) -> Result<bool> {
        let (gpu, Tunable { subject, product }) = (&self.gpu, &*self.tunable);
        let tiles = product.candidates(&gpu.abilities);
        if tiles.len() < 2 {
            return Ok(false);
        }
        let candidate = |&tile| (subject.0.clone().tiled(product.constants(tile)), product.groups(tile) as u32);
        let candidates: Vec<(Recipe, u32)> = tiles.iter().map(candidate).collect();
        // They compile side by side.
        candidates.iter().for_each(|(recipe, _)| drop(gpu.pipeline(recipe)));
        let buffer = |&bytes: &u32| Ok((Memory::new(gpu, bytes, TENSOR)?, bytes));
        let buffers = gpu.checked(|| self.bytes.iter().map(buffer).collect()).await?;
        let best = fastest(tiles.len(), &Stopwatch { trial: self, candidates, buffers }).await;
        if best > 0 {
            gpu.choices.keep(subject.clone(), tiles[best]);
        }
        Ok(best > 0)
    }
}

/// Starts on the products of `plan` that nobody has timed. It stops early once `owner` is gone.
pub fn tune(gpu: &Rc<Gpu>, plan: &Plan, owner: Weak<()>) {
    let mut trials = Vec::new();
    for dispatch in plan.dispatches.iter().filter(|dispatch| dispatch.is_whole()) {
        let shader = &dispatch.shader;
        let Some(tunable) = shader.tunable.take().filter(|tunable| gpu.choices.claim(&tunable.subject)) else {
            continue;
        };
        let report = shader.recipe.has_check().then_some(super::faults::REPORT_BYTES);
        let bytes: Vec<u32> = shader.buffers.iter().map(|&buffer| plan.buffers[buffer].bytes).chain(report).collect();
        if bytes.iter().copied().map(u64::from).sum::<u64>() <= MAX_TRIAL_BYTES {
            let uniforms = plan.uniforms[dispatch.uniforms.clone()].to_vec();
            trials.push(Trial { gpu: gpu.clone(), tunable, uniforms, bytes });
        }
    }
    if trials.is_empty() {
        return;
    }
    let gpu = gpu.clone();
    wasm_bindgen_futures::spawn_local(async move {
        // The caller gets its result first.
        super::gpu::sleep(0).await;
        let mut has_gained = false;
        for trial in trials {
            match owner.strong_count() > 0 && gpu.lost().is_none() {
                // A trial that fails, say for lack of memory, leaves the default.
                true => has_gained |= trial.run().await.unwrap_or(false),
                false => gpu.choices.abandon(&trial.tunable.subject),
            }
        }
        gpu.choices.revision.set(gpu.choices.revision.get() + usize::from(has_gained));
    });
}
