//! Shares a step among threads, by giving each a range of its output.
//!
//! The ranges depend only on the step and the number of threads, so results never vary from run to run.

use crate::plan::Io;
use crate::pool::POOL;
use std::ops::Range;

/// Less work than this, in floating-point operations, takes about as long as handing it to another thread.
const MIN_SHARED_WORK: f64 = 6e5;
/// More parts than threads let a thread that is held up fall behind without delaying the others.
const MAX_PARTS_A_THREAD: usize = 4;

#[cfg(test)]
thread_local! {
    /// Lets tests cut steps that are too small to be worth it.
    pub static FORCED_THREADS: std::cell::Cell<Option<usize>> = const { std::cell::Cell::new(None) };
}

/// What a kernel gets to compute some of its output.
pub struct Part<'a> {
    pub reads: &'a [&'a [u8]],
    /// The elements of the step's output that `output` holds.
    pub range: Range<usize>,
    pub output: &'a mut [u8],
    pub scratch: &'a mut [f32],
}

impl Part<'_> {
    /// The range, in items of `size` elements.
    pub fn items(&self, size: usize) -> Range<usize> {
        self.range.start / size..self.range.end / size
    }
}

pub type PartKernel = dyn Fn(Part) + Sync;

/// How finely an output may be cut.
#[derive(Clone, Copy)]
pub struct Grain {
    /// Parts start at multiples of this many elements, and the last takes what is left over.
    pub unit: usize,
    /// Parts of fewer units repeat some work, so they are made only to give every thread one.
    pub efficient_units: usize,
}

pub struct Split {
    pub threads: usize,
    count: usize,
    parts: usize,
    part_size: usize,
}

impl Split {
    /// For `count` elements that take `work` floating-point operations.
    pub fn new(count: usize, grain: Grain, work: f64) -> Split {
        let units = (count / grain.unit).max(1);
        let threads = if work < MIN_SHARED_WORK { 1 } else { POOL.threads() };
        #[cfg(test)]
        let threads = FORCED_THREADS.get().unwrap_or(threads);
        let threads = threads.min(units).max(1);
        let each =
            if threads == 1 { 1 } else { (units / threads / grain.efficient_units).clamp(1, MAX_PARTS_A_THREAD) };
        let part_units = units.div_ceil(threads * each);
        Split { threads, count, parts: units.div_ceil(part_units), part_size: part_units * grain.unit }
    }

    /// `io.scratch` is an equal share for each thread.
    pub fn run(&self, io: Io, kernel: &PartKernel) {
        let Io { reads, output, scratch } = io;
        if self.threads == 1 {
            return kernel(Part { reads, range: 0..self.count, output, scratch });
        }
        let (width, share) = (output.len() / self.count, scratch.len() / self.threads);
        let (output, scratch) = (Shared(output.as_mut_ptr()), Shared(scratch.as_mut_ptr()));
        POOL.run(self.parts, self.threads, &|index, thread| {
            let start = index * self.part_size;
            let range = start..if index + 1 == self.parts { self.count } else { start + self.part_size };
            assert!(thread < self.threads);
            // SAFETY: both lie within slices that this call holds exclusively until every task is done. Each index runs
            // once, so output ranges are disjoint, and no two running tasks have one thread number.
            let (output, scratch) = unsafe {
                (output.slice(range.start * width, range.len() * width), scratch.slice(thread * share, share))
            };
            kernel(Part { reads, range, output, scratch });
        });
    }
}

/// Memory that threads write different parts of.
struct Shared<T>(*mut T);

// SAFETY: the pointer is used only through `slice`, whose callers keep their parts disjoint.
unsafe impl<T: Send> Sync for Shared<T> {}

impl<T> Shared<T> {
    /// # Safety
    /// The range must be within the memory, and nothing else may use it while the result lives.
    #[expect(clippy::mut_from_ref)]
    unsafe fn slice(&self, start: usize, length: usize) -> &mut [T] {
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts_mut(self.0.add(start), length) }
    }
}
