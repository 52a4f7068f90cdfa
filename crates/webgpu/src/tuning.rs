//! Which tile is fastest on one adapter. The device does the timing; this decides what to time, and remembers.

use crate::shader::Recipe;
use crate::tiling::{Product, Tile};
use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use weft_graph::LocalFuture;

/// A browser rounds a GPU's timestamps to about a tenth of a millisecond, so a trial must last much longer.
const TRIAL_MS: f64 = 1.5;
const MAX_REPEATS: u32 = 256;
/// Another tile must take less than this share of the default's time, or the gain may be noise.
const MARGIN: f64 = 0.95;
/// A page that runs model after model must not remember without end.
const MAX_CHOICES: usize = 4096;

/// How products get their tiles.
#[derive(Clone, Copy, PartialEq)]
pub enum Tuning {
    /// By an estimate.
    Off,
    /// By an estimate at first, and then by what timing finds.
    On,
    /// Each takes the one with this number, counting round, so that tests can reach every tile.
    Forced(usize),
}

/// A shader without its tile, and a class of sizes.
pub type Subject = (Recipe, Product);

pub trait Clock {
    /// The milliseconds that the candidate with this number takes to run so many times. None if it cannot run.
    fn time(&self, candidate: usize, repeats: u32) -> LocalFuture<'_, Option<f64>>;
}

/// The number of the fastest of `count` candidates, of which the first is the default.
pub async fn fastest(count: usize, clock: &dyn Clock) -> usize {
    let mut repeats = 1;
    while let Some(ms) = clock.time(0, repeats).await.filter(|&ms| ms < TRIAL_MS / 2.0 && repeats < MAX_REPEATS) {
        repeats = (repeats * (TRIAL_MS / ms).min(16.0) as u32).min(MAX_REPEATS);
    }
    // They take turns, and each keeps its better time: a GPU speeds up as it warms, and other work interrupts it.
    let mut times = vec![f64::INFINITY; count];
    for candidate in (0..count).chain(0..count) {
        let ms = clock.time(candidate, repeats).await.filter(|&ms| ms > 0.0);
        times[candidate] = times[candidate].min(ms.unwrap_or(f64::INFINITY));
    }
    if times[0].is_infinite() {
        return 0;
    }
    times[0] *= MARGIN;
    (0..count).fold(0, |best, candidate| if times[candidate] < times[best] { candidate } else { best })
}

#[derive(Default)]
pub struct Choices {
    /// None keeps the default: tuning is under way, or found nothing better.
    known: RefCell<HashMap<Subject, Option<Tile>>>,
    /// Changes when plans should be made again.
    pub revision: Cell<usize>,
}

impl Choices {
    pub fn get(&self, subject: &Subject) -> Option<Tile> {
        self.known.borrow().get(subject).copied().flatten()
    }

    /// Whether the caller is the first to take this subject on.
    pub fn claim(&self, subject: &Subject) -> bool {
        let mut known = self.known.borrow_mut();
        known.len() < MAX_CHOICES && !known.contains_key(subject) && known.insert(subject.clone(), None).is_none()
    }

    /// Leaves a claimed subject to whoever meets it next.
    pub fn abandon(&self, subject: &Subject) {
        self.known.borrow_mut().remove(subject);
    }

    pub fn keep(&self, subject: Subject, tile: Tile) {
        self.known.borrow_mut().insert(subject, Some(tile));
    }
}

#[cfg(all(test, not(target_arch = "wasm32")))]
mod tests {
    use super::*;

    /// Rounds as a browser does. A candidate whose time is NaN does not compile.
    struct Scripted {
        each_ms: Vec<f64>,
        /// The reading that other work interrupts.
        interrupted: usize,
        readings: RefCell<Vec<f64>>,
    }

    impl Clock for Scripted {
        fn time(&self, candidate: usize, repeats: u32) -> LocalFuture<'_, Option<f64>> {
            let mut readings = self.readings.borrow_mut();
            let delay = if readings.len() == self.interrupted { 20.0 } else { 0.0 };
            let ms = (self.each_ms[candidate] * f64::from(repeats) * 10.0).floor() / 10.0 + delay;
            readings.push(ms);
            Box::pin(std::future::ready(Some(ms).filter(|ms| !ms.is_nan())))
        }
    }

    fn choose(each_ms: &[f64], interrupted: usize) -> (usize, f64) {
        let clock = Scripted { each_ms: each_ms.into(), interrupted, readings: RefCell::default() };
        (pollster::block_on(fastest(each_ms.len(), &clock)), clock.readings.take().iter().sum())
    }

    #[test]
    fn kernels_far_shorter_than_a_tick_are_told_apart_in_little_time() {
        let (choice, spent) = choose(&[0.010, 0.012, 0.008, 0.009], usize::MAX);
        assert_eq!(choice, 2);
        assert!(spent < 9.0 * 2.0 * TRIAL_MS, "two trials each and one to find their length took {spent} ms");
    }

    #[test]
    fn the_default_stays_unless_another_is_clearly_faster() {
        assert_eq!(choose(&[10.0, 9.8, 11.0], usize::MAX).0, 0);
        assert_eq!(choose(&[10.0, 9.0, 11.0], usize::MAX).0, 1);
    }

    #[test]
    fn one_interruption_changes_nothing() {
        for interrupted in 0..8 {
            assert_eq!(choose(&[2.0, 1.0, 1.5], interrupted).0, 1);
        }
    }

    #[test]
    fn what_cannot_be_timed_is_never_chosen() {
        assert_eq!(choose(&[2.0, f64::NAN, 1.5], usize::MAX).0, 2);
        assert_eq!(choose(&[2.0, 0.0], usize::MAX).0, 0);
        assert_eq!(choose(&[f64::NAN, 1.0], usize::MAX).0, 0);
    }
}
