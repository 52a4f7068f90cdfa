//! Runs the parts of a step on the threads that there are.

/// The threads that may take work, the caller included.
pub fn threads() -> usize {
    1
}

/// Calls `task(index, thread)` once for each index below `tasks`, and returns when all are done. `thread` is below
/// `threads` and distinct among concurrent calls.
pub fn run(tasks: usize, _threads: usize, task: &(dyn Fn(usize, usize) + Sync)) {
    (0..tasks).for_each(|index| task(index, 0));
}
