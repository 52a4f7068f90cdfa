//! Working memory: the buffers that hold nothing between runs. All of a device's sessions share one set, in which a
//! run's largest need takes the first buffer, its second largest the next, and so on.

use super::gpu::Gpu;
use super::memory::{Memory, Pool, TENSOR};
use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use weft_graph::Result;

/// A segment forgets a need after between this many runs without it and twice as many.
const PERIOD: usize = 4;
/// What may be held beyond the needs, on top of a quarter of them. Smaller buffers cost new bind groups.
const SLACK: u64 = 8 << 20;

/// The sizes that a segment's recent runs needed, from the largest.
pub struct Demand {
    pool: Rc<Pool>,
    /// In this period, and in the one before.
    sizes: RefCell<[Vec<u32>; 2]>,
    runs: Cell<usize>,
}

#[derive(Default)]
pub struct Working {
    /// Empty while a run has the buffers. A run that starts meanwhile makes its own.
    idle: RefCell<Vec<Option<Rc<Memory>>>>,
    demands: RefCell<Vec<Weak<Demand>>>,
}

/// The set, while one run has it. After a failure it is dropped, since a new buffer may be invalid.
#[derive(Default)]
pub struct Lease {
    buffers: Vec<Option<Rc<Memory>>>,
    pub has_new: bool,
}

fn raise(peaks: &mut Vec<u32>, sizes: &[u32]) {
    peaks.resize(peaks.len().max(sizes.len()), 0);
    peaks.iter_mut().zip(sizes).for_each(|(peak, &size)| *peak = size.max(*peak));
}

fn total(sizes: &[u32]) -> u64 {
    sizes.iter().copied().map(u64::from).sum()
}

fn held(buffers: &[Option<Rc<Memory>>]) -> u64 {
    buffers.iter().flatten().map(|memory| u64::from(memory.size)).sum()
}

impl Working {
    /// What meets the demands of one session, or of all.
    fn peaks(&self, session: Option<&Pool>) -> Vec<u32> {
        let (mut demands, mut peaks) = (self.demands.borrow_mut(), Vec::new());
        demands.retain(|demand| demand.strong_count() > 0);
        for demand in demands.iter().filter_map(Weak::upgrade) {
            if session.is_none_or(|pool| std::ptr::eq(pool, &*demand.pool)) {
                demand.sizes.borrow().iter().for_each(|sizes| raise(&mut peaks, sizes));
            }
        }
        peaks
    }

    pub fn bytes_for(&self, session: &Pool) -> u64 {
        total(&self.peaks(Some(session)))
    }

    /// Destroys the buffers that are larger than anything needs them to be.
    pub fn trim(&self) {
        let (peaks, mut idle) = (self.peaks(None), self.idle.borrow_mut());
        if peaks.is_empty() || held(&idle) > total(&peaks) / 4 * 5 + SLACK {
            idle.truncate(peaks.len());
            idle.iter_mut().zip(peaks).for_each(|(slot, peak)| drop(slot.take_if(|memory| memory.size > peak)));
        }
    }
}

impl Demand {
    pub fn new(pool: &Rc<Pool>) -> Rc<Demand> {
        let demand = Rc::new(Demand { pool: pool.clone(), sizes: RefCell::default(), runs: Cell::default() });
        pool.gpu.working.demands.borrow_mut().push(Rc::downgrade(&demand));
        demand
    }

    /// Takes the set, and gives a buffer for each of `sizes`.
    pub fn lease(&self, sizes: &[u32]) -> Result<(Lease, Vec<Rc<Memory>>)> {
        let (gpu, order) = (&self.pool.gpu, crate::layout::descending(sizes));
        let is_due = self.runs.replace(self.runs.get().wrapping_add(1)).is_multiple_of(PERIOD);
        let mut periods = self.sizes.borrow_mut();
        let forgotten = is_due.then(|| {
            periods.swap(0, 1);
            std::mem::take(&mut periods[0])
        });
        raise(&mut periods[0], &order.iter().map(|&index| sizes[index]).collect::<Vec<_>>());
        let has_fallen = forgotten.is_some_and(|forgotten| forgotten != periods[0]);
        drop(periods);
        if has_fallen {
            gpu.working.trim();
        }
        let mut lease = Lease { buffers: gpu.working.idle.take(), has_new: false };
        lease.buffers.resize(lease.buffers.len().max(sizes.len()), None);
        let mut given = vec![None; sizes.len()];
        for (slot, index) in lease.buffers.iter_mut().zip(order) {
            if slot.as_ref().is_none_or(|memory| memory.size < sizes[index]) {
                *slot = None;
                (*slot, lease.has_new) = (Some(Memory::new(gpu, sizes[index], TENSOR)?), true);
            }
            given[index].clone_from(slot);
        }
        Ok((lease, given.into_iter().flatten().collect()))
    }
}

impl Drop for Demand {
    fn drop(&mut self) {
        self.pool.gpu.working.trim();
    }
}

impl Lease {
    /// The queue keeps its order, so the next run may start as soon as this one is submitted.
    pub fn end(self, gpu: &Gpu) {
        let mut idle = gpu.working.idle.borrow_mut();
        if held(&self.buffers) >= held(&idle) {
            *idle = self.buffers;
        }
    }
}
