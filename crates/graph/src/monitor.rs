//! How the host watches a run: profiling, yielding to the event loop and cancelling.

use crate::{Error, Origin, Result};
use std::pin::Pin;

pub type LocalFuture<'a, T> = Pin<Box<dyn Future<Output = T> + 'a>>;

/// One step of a profiled run. Times are in milliseconds.
pub struct Event<'a> {
    pub origin: &'a Origin,
    pub kernel: &'static str,
    pub flops: f64,
    pub start: f64,
    pub end: f64,
}

pub trait Monitor {
    /// The time in milliseconds. Giving one turns profiling on.
    fn clock(&self) -> Option<f64> {
        None
    }

    fn record(&self, _event: Event) {}

    /// Asked between steps, about once a millisecond of work, and on each turn of a loop. The run waits for the
    /// future, and ends with its error.
    fn pause(&self) -> Option<LocalFuture<'_, Result<()>>> {
        None
    }
}

impl Monitor for () {}

/// What every part of a run needs beside its tensors.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub origins: &'a [Origin],
    pub monitor: &'a dyn Monitor,
}

impl Context<'_> {
    /// Names the node that an error belongs to.
    pub fn blame(&self, origin: usize, error: Error) -> Error {
        match self.origins.get(origin) {
            Some(origin) => error.within(origin),
            None => error,
        }
    }

    /// Records a step that began at `start` and has just ended, if the run is profiled.
    pub fn record(&self, start: Option<f64>, origin: usize, kernel: &'static str, flops: f64) {
        if let (Some(start), Some(origin)) = (start, self.origins.get(origin)) {
            self.monitor.record(Event { origin, kernel, flops, start, end: self.monitor.clock().unwrap_or(start) });
        }
    }

    pub async fn pause(&self) -> Result<()> {
        match self.monitor.pause() {
            Some(pause) => pause.await,
            None => Ok(()),
        }
    }
}
