//! Makes a kernel write its result through the elementwise job that follows it, and drops jobs that nothing needs.

use crate::job::{Buffer, Home, Job, Kernel, bindings};
use crate::layout::Layout;
use crate::lazy::{Action, Instruction, Lazy};
use crate::support::Abilities;

/// Longer expressions would take more time to compile than they save.
const MAX_STEPS: usize = 96;

pub fn fuse(jobs: Vec<Job>, buffers: &[Buffer], abilities: &Abilities) -> Vec<Job> {
    let mut jobs = needed(jobs, buffers);
    let (mut readers, mut writers) = (vec![Vec::new(); buffers.len()], vec![Vec::new(); buffers.len()]);
    for (index, job) in jobs.iter().enumerate().filter_map(|(index, job)| Some((index, job.as_ref()?))) {
        writers[job.target()].push(index);
        for source in job.sources() {
            if readers[source].last() != Some(&index) {
                readers[source].push(index);
            }
        }
    }
    for index in 0..jobs.len() {
        let Some(follower) = jobs[index].as_ref().filter(|job| job.kernel == Kernel::Map) else { continue };
        let is_private = |&source: &usize| {
            matches!(buffers[source].home, Home::Scratch(_)) && readers[source].len() == 1 && writers[source].len() == 1
        };
        let joined = follower.sources().filter(is_private).find_map(|source| {
            let leader = jobs[writers[source][0]].as_ref()?;
            let writer = joined(leader.writer(), follower.writer(), source, buffers[source].count)?;
            let others = leader.functions[..leader.functions.len() - 1].iter().flat_map(|other| &other.body.steps);
            let fits = bindings(&mut others.chain(&writer.steps), buffers, abilities.piece) <= abilities.bindings;
            (fits && writer.steps.len() <= MAX_STEPS).then_some((writers[source][0], writer))
        });
        // The leader takes the follower's place, by when all that either reads is ready.
        let Some((leader, writer)) = joined else { continue };
        jobs[index] = jobs[leader].take();
        if let Some(put) = jobs[index].as_mut().and_then(|job| job.functions.last_mut()) {
            put.body = writer;
        }
    }
    jobs.into_iter().flatten().collect()
}

fn needed(jobs: Vec<Job>, buffers: &[Buffer]) -> Vec<Option<Job>> {
    let mut is_needed: Vec<bool> = buffers.iter().map(|buffer| matches!(buffer.home, Home::Output(_))).collect();
    let mut jobs: Vec<Option<Job>> = jobs.into_iter().map(Some).collect();
    for slot in jobs.iter_mut().rev() {
        *slot = slot.take().filter(|job| is_needed[job.target()]);
        slot.iter().flat_map(Job::sources).for_each(|source| is_needed[source] = true);
    }
    jobs
}

/// One expression for both writers, if the leader fills `buffer` in order and the follower reads each element once.
fn joined(leader: &Lazy, follower: &Lazy, buffer: usize, count: u64) -> Option<Lazy> {
    let is_whole =
        |step: &Instruction| step.access().is_some_and(|at| at.indices.is_empty() && at.layout == Layout::dense(count));
    let (store, computed) = leader.steps.split_last().filter(|(store, _)| is_whole(store))?;
    let Action::Store(_, value) = store.action else { return None };
    let follower = follower.in_order_of(&follower.loads().find(|load| load.buffer == buffer)?.layout)?;
    let is_result = |step: &Instruction| step.access().is_some_and(|access| access.buffer == buffer);
    let reads_once = |step: &Instruction| is_whole(step) && step.dtype == store.dtype;
    if follower.count() != count || !follower.steps.iter().filter(|step| is_result(step)).all(reads_once) {
        return None;
    }
    let mut writer = Lazy { shape: leader.shape.clone(), steps: computed.to_vec() };
    writer.append_with(&follower.steps, &|step| is_result(step).then_some(value));
    Some(writer)
}
