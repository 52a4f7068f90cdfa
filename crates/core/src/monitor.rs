//! Watches one run: times its steps, and suspends it when it has had its slice of the thread.

use serde::Serialize;
use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::Pin;
use std::task::Poll;
use wasm_bindgen::prelude::*;
use weft_engine::{Event, Monitor, POOL};
use weft_graph::{Result, error};

/// A loop that never ends must not fill the memory with its profile.
const MAX_STEPS: usize = 200_000;

#[wasm_bindgen]
extern "C" {
    #[wasm_bindgen(thread_local_v2, js_name = performance)]
    static PERFORMANCE: web_sys::Performance;
}

fn now() -> f64 {
    PERFORMANCE.with(web_sys::Performance::now)
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ProfileEntry {
    name: String,
    op_type: String,
    kernel: &'static str,
    flops: f64,
    threads: u32,
    start: f64,
    end: f64,
}

#[derive(Default)]
pub struct Watch {
    /// In milliseconds.
    slice: f64,
    /// Set when the engine first asks, so that the shortest runs never read the clock.
    deadline: Cell<Option<f64>>,
    is_profiled: bool,
    pub is_cancelled: Cell<bool>,
    pub steps: RefCell<Vec<ProfileEntry>>,
}

impl Watch {
    pub fn new(slice: f64, is_profiled: bool) -> Watch {
        POOL.take_helper_count();
        Watch { slice, is_profiled, ..Watch::default() }
    }
}

impl Monitor for Watch {
    fn clock(&self) -> Option<f64> {
        self.is_profiled.then(now)
    }

    fn record(&self, Event { origin, kernel, flops, start, end }: Event) {
        let mut steps = self.steps.borrow_mut();
        if self.is_profiled && steps.len() < MAX_STEPS && steps.try_reserve(1).is_ok() {
            let (name, op_type, threads) = (origin.name.clone(), origin.op_type.clone(), 1 + POOL.take_helper_count());
            steps.push(ProfileEntry { name, op_type, kernel, flops, threads, start, end });
        }
    }

    fn pause(&self) -> Option<Pin<Box<dyn Future<Output = Result<()>> + '_>>> {
        let now = now();
        let deadline = self.deadline.take().unwrap_or(now + self.slice);
        if now < deadline {
            self.deadline.set(Some(deadline));
            return None;
        }
        let mut has_waited = false;
        Some(Box::pin(poll_fn(move |context| {
            match (std::mem::replace(&mut has_waited, true), self.is_cancelled.get()) {
                (_, true) => Poll::Ready(Err(error!("the run was cancelled"))),
                (true, _) => Poll::Ready(Ok(())),
                (false, _) => {
                    context.waker().wake_by_ref();
                    Poll::Pending
                }
            }
        })))
    }
}
