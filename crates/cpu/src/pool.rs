//! Runs the parts of a step on the threads that there are.
//!
//! A page's main thread may not block, so the caller never does: it takes tasks like any helper, and spins only while
//! the last ones finish. A helper that is late, asleep or was never started therefore costs speed and nothing else.
//!
//! A helper that is killed cannot say so, and a spinning caller hears no events. So the caller waits only for a time.

use std::hint::spin_loop;
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize};
use std::thread;

/// One for each bit of a mask.
pub const MAX_THREADS: usize = 64;
/// A few tenths of a millisecond, which bridges the small steps between two shared ones. Waking takes 50 µs.
const SPINS_BEFORE_SLEEP: usize = 400_000;
/// A helper is taken for dead after this long, and [`MAX_SLOWDOWN`] times as long as the caller worked on the step.
const MIN_PATIENCE_MS: f64 = 5000.0;
/// Allows for a longer task, on a slower core, in a compiler's first tier.
const MAX_SLOWDOWN: f64 = 100.0;
/// A longer gap between two readings of the clock means that the process was suspended, and its helpers with it.
const MAX_TICK_MS: f64 = 100.0;

/// The pool that sessions share.
pub static POOL: Pool = Pool::new();

type Task<'a> = &'a (dyn Fn(usize, usize) + Sync);

/// The tasks that nobody has taken, and how many threads may take them, in one word so that a claim is one exchange.
#[derive(Clone, Copy)]
struct Offer {
    first: usize,
    end: usize,
    threads: usize,
}

impl Offer {
    const MAX_TASKS: usize = 0xfff;

    fn from_word(word: u32) -> Offer {
        let word = word as usize;
        Offer { first: word & Offer::MAX_TASKS, end: word >> 12 & Offer::MAX_TASKS, threads: word >> 24 }
    }

    fn word(self) -> u32 {
        (self.first | self.end << 12 | self.threads << 24) as u32
    }

    fn is_open_to(self, thread: usize) -> bool {
        self.first < self.end && thread < self.threads
    }
}

pub struct Pool {
    threads: AtomicUsize,
    is_in_use: AtomicBool,
    /// Points to the caller's `Task` while there is an offer or a helper is working.
    task: AtomicPtr<()>,
    offer: AtomicU32,
    /// A bit for each helper, from before it claims a task until after it has finished.
    working: AtomicU64,
    is_broken: AtomicBool,
    have_worked: AtomicU64,
    asleep: [AtomicU32; MAX_THREADS],
    clock: OnceLock<fn() -> f64>,
}

impl Pool {
    const fn new() -> Pool {
        Pool {
            threads: AtomicUsize::new(1),
            is_in_use: AtomicBool::new(false),
            task: AtomicPtr::new(null_mut()),
            offer: AtomicU32::new(0),
            working: AtomicU64::new(0),
            is_broken: AtomicBool::new(false),
            have_worked: AtomicU64::new(0),
            asleep: [const { AtomicU32::new(0) }; MAX_THREADS],
            clock: OnceLock::new(),
        }
    }

    /// The threads that may take work, the caller included.
    pub fn threads(&self) -> usize {
        self.threads.load(SeqCst)
    }

    pub fn set_threads(&self, threads: usize) {
        self.threads.store(threads.clamp(1, MAX_THREADS), SeqCst);
    }

    /// For a platform whose threads can be killed, and where giving up is a trap, which frees nothing that a late helper
    /// might still use. Without a clock the caller waits for ever. `clock` gives milliseconds.
    #[cfg(any(test, panic = "abort"))]
    pub fn set_clock(&self, clock: fn() -> f64) {
        _ = self.clock.set(clock);
    }

    fn now(&self) -> f64 {
        self.clock.get().map_or(0.0, |clock| clock())
    }

    /// How many helpers have done a task since this was last asked.
    pub fn take_helper_count(&self) -> u32 {
        self.have_worked.swap(0, SeqCst).count_ones()
    }

    /// Calls `task(index, thread)` once for each index below `tasks`, and returns when all are done. `thread` is below
    /// `threads` and distinct among concurrent calls.
    pub(crate) fn run(&self, tasks: usize, threads: usize, task: Task) {
        let threads = threads.min(self.threads());
        // A trap leaves the pool in use for good, and the sessions that outlive it then work alone.
        if threads == 1 || !(2..=Offer::MAX_TASKS).contains(&tasks) || self.is_in_use.swap(true, SeqCst) {
            return (0..tasks).for_each(|index| task(index, 0));
        }
        self.task.store((&raw const task).cast_mut().cast(), SeqCst);
        // The first task is kept back, so that the caller's own time says how long one may take.
        self.offer.store(Offer { first: 1, end: tasks, threads }.word(), SeqCst);
        self.asleep[1..threads].iter().for_each(wake);

        let finishing = Finishing { pool: self, start: self.now() };
        task(0, 0);
        while let Some(index) = self.claim(0) {
            task(index, 0);
        }
        drop(finishing);
        assert!(!self.is_broken.load(SeqCst), "a helper thread failed or was killed");
        self.is_in_use.store(false, SeqCst);
    }

    /// Gives helpers no more work, ever, and waits for what they have. A trap runs no destructor, so this must follow
    /// one before anything is freed. Helpers can then be terminated.
    pub fn close(&self) {
        self.is_in_use.store(true, SeqCst);
        self.withdraw(self.now());
    }

    /// Ends the offer, and waits for the helpers that are working on a step that began at `start`.
    fn withdraw(&self, start: f64) {
        self.offer.store(0, SeqCst);
        let is_done = || spin_until(|| self.working.load(SeqCst) == 0);
        if is_done() {
            return;
        }
        let mut then = self.now();
        let mut patience = MIN_PATIENCE_MS + MAX_SLOWDOWN * (then - start).max(0.0);
        while !is_done() {
            if patience < 0.0 {
                self.is_broken.store(true, SeqCst);
                return self.working.store(0, SeqCst);
            }
            let now = self.now();
            patience -= (now - then).clamp(0.0, MAX_TICK_MS);
            then = now;
        }
    }

    /// Takes tasks until none has come for a while. Each helper has its own `thread`, from 1. It is then to sleep for as
    /// long as the word that this returns is 1.
    ///
    /// The sleeping is JavaScript's, because Node 20's baseline compiler loses a local across `memory.atomic.wait32`.
    pub fn help(&self, thread: usize) -> &AtomicU32 {
        assert!(thread > 0);
        let is_wanted = || Offer::from_word(self.offer.load(SeqCst)).is_open_to(thread);
        while spin_until(is_wanted) {
            self.work(thread);
        }
        // Either the caller sees this mark, or the check after it sees the caller's offer.
        self.asleep[thread].store(1, SeqCst);
        if is_wanted() {
            self.asleep[thread].store(0, SeqCst);
        }
        &self.asleep[thread]
    }

    /// For a helper that has trapped: if it had a task, the caller is to stop waiting for it, and fail.
    pub fn abandon_task(&self, thread: usize) {
        if self.working.load(SeqCst) & 1 << thread != 0 {
            self.is_broken.store(true, SeqCst);
            self.working.fetch_and(!(1 << thread), SeqCst);
        }
    }

    /// The caller takes tasks from the front and helpers from the back, so each tends to find its data in its cache.
    fn claim(&self, thread: usize) -> Option<usize> {
        let without_one = |word| {
            let offer = Offer::from_word(word);
            let (front, back) = if thread == 0 { (1, 0) } else { (0, 1) };
            offer
                .is_open_to(thread)
                .then(|| Offer { first: offer.first + front, end: offer.end - back, ..offer }.word())
        };
        let offer = Offer::from_word(self.offer.fetch_update(SeqCst, SeqCst, without_one).ok()?);
        Some(if thread == 0 { offer.first } else { offer.end - 1 })
    }

    fn work(&self, thread: usize) {
        self.working.fetch_or(1 << thread, SeqCst);
        let _working = Working { pool: self, thread };
        while let Some(index) = self.claim(thread) {
            // SAFETY: `run` stored the pointer before it made the offer, and stays while this helper's bit is set. If it
            // traps first, its stack frame is never popped.
            let task = unsafe { *self.task.load(SeqCst).cast::<Task>() };
            self.have_worked.fetch_or(1 << thread, SeqCst);
            task(index, thread);
        }
    }
}

/// Whether `condition` came to hold within a few tenths of a millisecond.
fn spin_until(condition: impl Fn() -> bool) -> bool {
    (0..SPINS_BEFORE_SLEEP).inspect(|_| spin_loop()).any(|_| condition())
}

fn wake(is_asleep: &AtomicU32) {
    if is_asleep.swap(0, SeqCst) == 1 {
        // SAFETY: the pointer is to a live, aligned word.
        #[cfg(target_feature = "atomics")]
        unsafe {
            std::arch::wasm32::memory_atomic_notify(is_asleep.as_ptr().cast(), 1)
        };
    }
}

/// Clears a helper's bit, even if it unwinds.
struct Working<'a> {
    pool: &'a Pool,
    thread: usize,
}

impl Drop for Working<'_> {
    fn drop(&mut self) {
        if cfg!(panic = "unwind") && thread::panicking() {
            return self.pool.abandon_task(self.thread);
        }
        self.pool.working.fetch_and(!(1 << self.thread), SeqCst);
    }
}

/// Waits for the helpers, even if the caller unwinds, since they borrow from its stack.
struct Finishing<'a> {
    pool: &'a Pool,
    start: f64,
}

impl Drop for Finishing<'_> {
    fn drop(&mut self) {
        self.pool.withdraw(self.start);
    }
}

#[cfg(all(test, not(target_arch = "wasm32")))]
mod tests {
    use super::*;
    use std::cell::Cell;

    fn pool_with(helpers: &[usize], threads: usize) -> &'static Pool {
        let pool = &*Box::leak(Box::new(Pool::new()));
        pool.set_threads(threads);
        for &number in helpers {
            thread::spawn(move || {
                loop {
                    let is_asleep = pool.help(number);
                    while is_asleep.load(SeqCst) == 1 {
                        thread::sleep(std::time::Duration::from_millis(1));
                    }
                }
            });
        }
        pool
    }

    /// Runs two tasks that each wait for the other to start, and so need two threads.
    fn meet(pool: &Pool, then: impl Fn(usize) + Sync) {
        let barrier = std::sync::Barrier::new(2);
        pool.run(2, 2, &|_, thread| {
            barrier.wait();
            then(thread);
        });
    }

    #[test]
    fn each_task_runs_once_on_an_allowed_thread_though_a_helper_is_missing() {
        let (pool, mut random) = (pool_with(&[1, 3], 4), fastrand::Rng::with_seed(1));
        for _ in 0..300 {
            let (tasks, threads) = (random.usize(0..40), random.usize(1..=4));
            let runs: Vec<_> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
            let is_busy: Vec<_> = (0..threads).map(|_| AtomicBool::new(false)).collect();
            pool.run(tasks, threads, &|index, thread| {
                assert!(!is_busy[thread].swap(true, SeqCst));
                runs[index].fetch_add(1, SeqCst);
                is_busy[thread].store(false, SeqCst);
            });
            assert!(runs.iter().all(|count| count.load(SeqCst) == 1));
        }
    }

    #[test]
    fn an_idle_helper_sleeps_and_work_wakes_it() {
        let pool = pool_with(&[1], 2);
        for _ in 0..3 {
            while pool.asleep[1].load(SeqCst) == 0 {
                thread::yield_now();
            }
            meet(pool, drop);
            assert_eq!(pool.take_helper_count(), 1);
        }
    }

    #[test]
    fn a_failed_helper_fails_the_step_and_later_steps_run_alone() {
        let pool = pool_with(&[1], 2);
        assert!(std::panic::catch_unwind(|| meet(pool, |thread| assert_eq!(thread, 0))).is_err());
        let runs = AtomicUsize::new(0);
        pool.run(5, 2, &|_, _| _ = runs.fetch_add(1, SeqCst));
        assert_eq!(runs.into_inner(), 5);
    }

    thread_local! {
        static READINGS: Cell<u32> = const { Cell::new(0) };
    }

    /// Runs a step on a pool whose helper died with a task, and gives how often the caller read the clock.
    fn readings_until_failure(clock: fn() -> f64) -> u32 {
        let pool = pool_with(&[], 2);
        pool.set_clock(clock);
        pool.working.store(1 << 1, SeqCst);
        assert!(std::panic::catch_unwind(|| pool.run(2, 2, &|_, _| {})).is_err());
        pool.close();
        READINGS.take()
    }

    fn next_reading() -> f64 {
        READINGS.replace(READINGS.get() + 1).into()
    }

    #[test]
    fn a_killed_helper_fails_the_step_later_if_that_was_long_and_no_sooner_for_a_suspension() {
        // The step takes no time, and then each reading comes after an hour's suspension.
        assert_eq!(readings_until_failure(|| (next_reading() - 1.0).max(0.0) * 3.6e6), 54);
        // The step takes 10 ms.
        assert_eq!(readings_until_failure(|| (next_reading() * 100.0 - 90.0).max(0.0)), 64);
    }

    #[test]
    fn a_helper_that_fails_without_a_task_fails_no_step() {
        let pool = pool_with(&[1], 3);
        pool.abandon_task(2);
        meet(pool, drop);
    }

    #[test]
    fn closing_in_the_middle_of_a_step_waits_for_started_tasks_and_starts_no_more() {
        let pool = pool_with(&[1], 2);
        let (started, finished) = (AtomicUsize::new(0), AtomicUsize::new(0));
        pool.run(9, 2, &|_, thread| {
            if thread == 0 {
                while started.load(SeqCst) == 0 {
                    thread::yield_now();
                }
                pool.close();
                return assert_eq!(finished.load(SeqCst), 1);
            }
            started.fetch_add(1, SeqCst);
            while pool.offer.load(SeqCst) != 0 {
                thread::yield_now();
            }
            finished.fetch_add(1, SeqCst);
        });
        assert_eq!(started.into_inner(), 1);
    }
}
