//! Makes a kernel write its result through the elementwise job that follows it, and drops jobs that nothing needs.

use crate::job::{Buffer, Home, Job, Kernel, bindings};
use crate::layout::Layout;
use crate::lazy::{Action, Instruction, Lazy};
use crate::support::Abilities;
use crate::task::{Fusion, Task};
use std::rc::Rc;

/// Longer expressions would take more time to compile than they save.
const MAX_STEPS: usize = 96;

/// Without `has_outputs`, every task counts as needed.
pub fn fuse(tasks: Vec<Rc<Task>>, buffers: &[Buffer], abilities: &Abilities, has_outputs: bool) -> Vec<Rc<Task>> {
    let is_output = |buffer: &Buffer| !has_outputs || matches!(buffer.home, Home::Output | Home::Cache { .. });
    let mut is_needed: Vec<bool> = buffers.iter().map(is_output).collect();
    let mut tasks: Vec<Option<Rc<Task>>> = tasks.into_iter().map(Some).collect();
    // For each buffer: how many tasks read it, how many write it, and one of those.
    let mut uses = vec![(0, 0, 0); buffers.len()];
    for (index, slot) in tasks.iter_mut().enumerate().rev() {
        *slot = slot.take().filter(|task| is_needed[task.job.target()]);
        let Some(task) = slot else { continue };
        for &source in &task.sources {
            (is_needed[source], uses[source].0) = (true, uses[source].0 + 1);
        }
        let (_, writers, writer) = &mut uses[task.job.target()];
        (*writers, *writer) = (*writers + 1, index);
    }
    for index in 0..tasks.len() {
        let Some(follower) = tasks[index].as_ref().filter(|task| task.job.kernel == Kernel::Map) else { continue };
        let joined =
            follower.sources.iter().zip(follower.fusions.borrow_mut().iter_mut()).find_map(|(&source, known)| {
                let (Home::Scratch(_), (1, 1, writer)) = (&buffers[source].home, uses[source]) else { return None };
                let leader = tasks[writer].as_ref()?;
                known.take_if(|known| !Rc::ptr_eq(&known.leader, leader));
                let fusion = || Fusion {
                    leader: leader.clone(),
                    joined: fused(&leader.job, &follower.job, source, buffers, abilities),
                };
                Some((writer, known.get_or_insert_with(fusion).joined.clone()?))
            });
        // The leader takes the follower's place, by when all that either reads is ready.
        if let Some((leader, joined)) = joined {
            (tasks[leader], tasks[index]) = (None, Some(joined));
        }
    }
    tasks.into_iter().flatten().collect()
}

/// The leader, writing through the follower instead of into `source`.
fn fused(leader: &Job, follower: &Job, source: usize, buffers: &[Buffer], abilities: &Abilities) -> Option<Rc<Task>> {
    let writer = joined(leader.writer(), follower.writer(), source, buffers[source].count)?;
    let others = leader.functions[..leader.functions.len() - 1].iter().flat_map(|other| &other.body.steps);
    let fits = bindings(&mut others.chain(&writer.steps), buffers, abilities.piece) <= abilities.bindings;
    if !fits || writer.steps.len() > MAX_STEPS {
        return None;
    }
    let mut job = leader.clone();
    job.functions.last_mut()?.body = writer;
    Some(Task::new(job))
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
