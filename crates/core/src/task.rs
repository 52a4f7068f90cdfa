//! Work that may have to wait, for a device or for its next slice of the thread.
//!
//! JavaScript drives it by calls, not through an executor: short work then needs no promise, and a trap reaches a
//! caller who can report it, where inside an executor's task it would leave a promise hanging for ever.

use crate::Exported;
use js_sys::Function;
use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};
use wasm_bindgen::prelude::*;
use weft_graph::{LocalFuture, Result};

// A waker must be able to cross threads, so its callback is kept here, by the waker's address.
thread_local!(static CALLBACKS: RefCell<Vec<(*const Alarm, Function)>> = RefCell::default());

#[derive(Default)]
struct Alarm {
    has_rung: AtomicBool,
}

impl Alarm {
    fn take_callback(&self) -> Option<Function> {
        CALLBACKS.with_borrow_mut(|all| Some(all.swap_remove(all.iter().position(|entry| entry.0 == self)?).1))
    }
}

impl Wake for Alarm {
    fn wake(self: Arc<Alarm>) {
        self.has_rung.store(true, Relaxed);
        // It only resolves a promise, which cannot throw.
        drop(self.take_callback().map(|callback| callback.call0(&JsValue::UNDEFINED)));
    }
}

#[wasm_bindgen]
pub struct Task {
    work: LocalFuture<'static, Result<JsValue>>,
    alarm: Arc<Alarm>,
}

impl Task {
    /// Gives the result of `work`, which is never undefined, or a `Task` if it has to wait.
    pub(crate) fn start(work: LocalFuture<'static, Result<JsValue>>) -> Exported<JsValue> {
        let mut task = Task { work, alarm: Arc::default() };
        let result = task.poll()?;
        Ok(if result.is_undefined() { task.into() } else { result })
    }
}

#[wasm_bindgen]
impl Task {
    /// Gives the result, or else undefined.
    pub fn poll(&mut self) -> Exported<JsValue> {
        self.alarm.has_rung.store(false, Relaxed);
        match self.work.as_mut().poll(&mut Context::from_waker(&Waker::from(self.alarm.clone()))) {
            Poll::Ready(result) => Ok(result?),
            Poll::Pending => Ok(JsValue::UNDEFINED),
        }
    }

    /// Has `callback` called when it is worth polling again. False if it is already: the task has had its slice.
    pub fn wait(&self, callback: Function) -> bool {
        let waits = !self.alarm.has_rung.load(Relaxed);
        if waits {
            CALLBACKS.with_borrow_mut(|all| all.push((Arc::as_ptr(&self.alarm), callback)));
        }
        waits
    }
}
