//! Results that stay in wasm memory until they are read, so that one which is only fed back is never copied.
//!
//! There is one entry for each storage, however many results share it. JavaScript counts those, and frees the entry.

use crate::Exported;
use crate::elements::{Bytes, Element};
use crate::tensor::{Record, shape_of};
use std::cell::RefCell;
use std::rc::Rc;
use wasm_bindgen::prelude::*;
use weft_engine::Cache;
use weft_graph::hash::HashMap;
use weft_graph::{DType, Datum, Operand, Result, error};

/// A smaller result is copied at once, which costs less than keeping track of it.
const MIN_RESIDENT_BYTES: usize = 8192;
/// Shorter runs of a cache are gathered first, since each copy out is a call to JavaScript.
const MIN_DIRECT_RUN: usize = 1024;

thread_local!(static STORAGES: RefCell<HashMap<usize, Datum>> = RefCell::default());

fn byte_size(dtype: DType, shape: &[usize]) -> usize {
    shape.iter().product::<usize>() * dtype.width()
}

fn find(key: usize) -> Result<Datum> {
    STORAGES.with_borrow(|all| all.get(&key).cloned()).ok_or_else(|| error!("the result is no longer in memory"))
}

/// Whether `result` is worth keeping, and JavaScript's array would hold the same bytes.
pub(crate) fn can_stay(result: &Datum) -> bool {
    let dtype = result.dtype();
    let is_bytes = dtype.is_plain() && dtype.bits() >= 8;
    is_bytes && byte_size(dtype, result.shape()) >= MIN_RESIDENT_BYTES && Element::of(dtype).is_ok()
}

/// The record of a result whose `bytes` are equal shares from the start of each of its storage's `runs`.
pub(crate) fn keep(result: &Datum) -> Result<Record> {
    let (key, runs) = match (result.host(), Cache::of(result)) {
        (Some(tensor), _) => (tensor.bytes().as_ptr().addr(), 1),
        (_, Some(cache)) => (cache.address(), cache.run_count()),
        _ => return Err(error!("the result is on a device")),
    };
    let record = Record::of(result.dtype(), result.shape())?;
    record.set_storage(key);
    record.set_bytes(byte_size(result.dtype(), result.shape()));
    record.set_runs(runs);
    STORAGES.with_borrow_mut(|all| all.insert(key, result.clone()));
    Ok(record)
}

/// The result that `record` describes, in the storage `key`.
pub(crate) fn feed(key: usize, record: &Record) -> Result<Datum> {
    let element = Element::named(&record.type_name())?;
    let (stored, shape) = (find(key)?, shape_of(&record.dims(), element)?);
    Ok(match Cache::of(&stored) {
        Some(cache) => Datum::Device(Rc::new(cache.prefix(byte_size(element.dtype, &shape))?)),
        None => Datum::Host(dense(stored)?.reinterpreted(element.dtype, &shape)?),
    })
}

pub(crate) fn dense(result: Datum) -> Result<weft_graph::Tensor> {
    match result {
        Datum::Host(tensor) => Ok(tensor),
        _ => Cache::of(&result).ok_or_else(|| error!("the result is on a device"))?.to_tensor(),
    }
}

/// A copy of the storage's result that has this many bytes.
#[wasm_bindgen(js_name = readStorage, unchecked_return_type = "Uint8Array")]
pub fn read_storage(key: usize, bytes: usize) -> Exported<JsValue> {
    let (stored, array) = (find(key)?, Element::of(DType::U8)?.new_array(bytes)?);
    let target = Bytes::of(&array);
    match Cache::of(&stored).map(|cache| cache.prefix(bytes)).transpose()? {
        Some(cache) if bytes / cache.run_count() >= MIN_DIRECT_RUN => {
            cache.for_each_run(|at, run| target.write(at, run))
        }
        Some(cache) => target.write(0, cache.to_tensor()?.bytes()),
        None => target.write(0, dense(stored)?.bytes()),
    }
    Ok(array)
}

#[wasm_bindgen(js_name = freeStorage)]
pub fn free_storage(key: usize) {
    STORAGES.with_borrow_mut(|all| all.remove(&key));
}
