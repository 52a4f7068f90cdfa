//! Results that stay on their device. One gets a resource of its own only when the caller asks for that, so one that is
//! only fed back is never copied.

use super::Exporter;
use crate::tensor::Record;
use crate::{Exported, Task, Tensor};
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use wasm_bindgen::prelude::*;
use weft_graph::hash::HashMap;
use weft_graph::{DeviceTensor, Result, error};

type Output = (Rc<dyn DeviceTensor>, Exporter);

thread_local! {
    static OUTPUTS: RefCell<HashMap<usize, Output>> = RefCell::default();
    static LAST_KEY: Cell<usize> = Cell::default();
}

fn entry(key: usize) -> Result<Output> {
    OUTPUTS.with_borrow(|all| all.get(&key).cloned()).ok_or_else(|| error!("the tensor is disposed"))
}

pub(crate) fn find(key: usize) -> Result<Rc<dyn DeviceTensor>> {
    Ok(entry(key)?.0)
}

pub(crate) fn keep(tensor: Rc<dyn DeviceTensor>, exporter: Exporter) -> Result<Record> {
    let (record, key) = (Record::of(tensor.dtype(), tensor.shape())?, LAST_KEY.get().wrapping_add(1));
    LAST_KEY.set(key);
    record.set_output(key);
    OUTPUTS.with_borrow_mut(|all| all.insert(key, (tensor, exporter)));
    Ok(record)
}

/// The output's `GPUBuffer` or `MLTensor`, which is dense and from now on the caller's to write.
#[wasm_bindgen(js_name = exportOutput)]
pub fn export_output(key: usize) -> Exported<JsValue> {
    let (tensor, exporter) = entry(key)?;
    // Out of the table, a tensor that shares nothing needs no copy.
    OUTPUTS.with_borrow_mut(|all| all.remove(&key));
    let (tensor, resource) = match exporter(&tensor) {
        Ok((own, resource)) => (own, Ok(resource)),
        Err(error) => (tensor, Err(error)),
    };
    OUTPUTS.with_borrow_mut(|all| all.insert(key, (tensor, exporter)));
    Ok(resource?)
}

/// A record with the output's data, or a task that gives one.
#[wasm_bindgen(js_name = downloadOutput)]
pub fn download_output(key: usize) -> Exported<JsValue> {
    let tensor = find(key)?;
    Task::start(Box::pin(async move {
        let result = tensor.download().await?;
        let array = Tensor::destination(&result, None)?;
        array.copy_out(&result)?;
        Ok(array.to_record()?.into())
    }))
}

/// If the caller `may_hold` the exported resource, that is not destroyed but left to the collector.
#[wasm_bindgen(js_name = freeOutput)]
pub fn free_output(key: usize, may_hold: bool) {
    if let Some((tensor, _)) = OUTPUTS.with_borrow_mut(|all| all.remove(&key)).filter(|_| may_hold) {
        tensor.disown();
    }
}
