//! Work that waits for a device. JavaScript polls it, for the reason that `session` gives.

use crate::Exported;
use js_sys::Function;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use wasm_bindgen::prelude::*;
use weft_graph::{LocalFuture, Result};

thread_local! {
    /// A waker must be able to cross threads, and so holds a number in place of its function.
    static ALARMS: RefCell<BTreeMap<u64, Function>> = RefCell::default();
    static LAST_NUMBER: Cell<u64> = Cell::default();
}

struct Alarm(u64);

impl Wake for Alarm {
    fn wake(self: Arc<Alarm>) {
        if let Some(alarm) = ALARMS.with_borrow_mut(|alarms| alarms.remove(&self.0)) {
            // It only resolves a promise, which cannot throw.
            drop(alarm.call0(&JsValue::UNDEFINED));
        }
    }
}

#[wasm_bindgen]
pub struct Task {
    work: LocalFuture<'static, Result<JsValue>>,
    number: u64,
}

impl Task {
    pub(crate) fn new(work: impl Future<Output = Result<JsValue>> + 'static) -> Task {
        LAST_NUMBER.set(LAST_NUMBER.get() + 1);
        Task { work: Box::pin(work), number: LAST_NUMBER.get() }
    }
}

#[wasm_bindgen]
impl Task {
    /// Gives the result, or else undefined, and then calls `alarm` when it is worth asking again.
    pub fn poll(&mut self, alarm: Function) -> Exported<JsValue> {
        ALARMS.with_borrow_mut(|alarms| alarms.insert(self.number, alarm));
        let waker = Waker::from(Arc::new(Alarm(self.number)));
        let Poll::Ready(result) = self.work.as_mut().poll(&mut Context::from_waker(&waker)) else {
            return Ok(JsValue::UNDEFINED);
        };
        ALARMS.with_borrow_mut(|alarms| alarms.remove(&self.number));
        Ok(result?)
    }
}
