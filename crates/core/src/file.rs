//! A file that stays in JavaScript's memory, in chunks: the wasm's never shrinks, and is smaller than some models.

use crate::elements::Bytes;
use crate::fields::Field;
use js_sys::{Array, Function};
use std::cell::Cell;
use std::rc::Rc;
use wasm_bindgen::prelude::*;
use weft_engine::Source;

struct Chunk {
    start: u64,
    end: u64,
    bytes: Bytes,
    is_expendable: Cell<bool>,
}

impl Drop for Chunk {
    /// A model loads within one call, so the collector would free its file only once all the weights were there twice.
    fn drop(&mut self) {
        if self.is_expendable.get() {
            let buffer = Field { name: String::new(), value: self.bytes.clone() }.get("buffer");
            if let Some(transfer) = buffer.get("transfer").value.dyn_ref::<Function>() {
                drop(transfer.call1(&buffer.value, &0.into()));
            }
        }
    }
}

pub(crate) struct File(Vec<Rc<Chunk>>);

impl File {
    pub fn new(chunks: &Array) -> Rc<File> {
        let mut end = 0;
        let chunk = |array: JsValue| {
            let (bytes, start) = (Bytes::of(&array), end);
            end += bytes.size();
            Rc::new(Chunk { start, end, bytes, is_expendable: Cell::new(false) })
        };
        Rc::new(File(chunks.iter().map(chunk).collect()))
    }

    pub fn is_attached(&self) -> bool {
        self.0.iter().all(|chunk| chunk.bytes.size() == chunk.end - chunk.start)
    }

    /// Lets each chunk's buffer be freed as soon as nothing is left to read from it.
    pub fn expend(&self) {
        self.0.iter().for_each(|chunk| chunk.is_expendable.set(true));
    }

    fn spanning(&self, offset: u64, size: u64) -> impl Iterator<Item = &Rc<Chunk>> {
        let first = self.0.partition_point(|chunk| chunk.end <= offset);
        self.0[first..].iter().take_while(move |chunk| chunk.start < offset + size)
    }
}

impl Source for File {
    fn size(&self) -> u64 {
        self.0.last().map_or(0, |chunk| chunk.end)
    }

    fn read(&self, offset: u64, into: &mut [u8]) {
        let end = offset + into.len() as u64;
        for chunk in self.spanning(offset, end - offset) {
            let (from, to) = (chunk.start.max(offset), chunk.end.min(end));
            chunk.bytes.read(from - chunk.start, &mut into[(from - offset) as usize..(to - offset) as usize]);
        }
    }

    fn narrowed(&self, offset: u64, size: u64) -> Option<Rc<dyn Source>> {
        Some(Rc::new(File(self.spanning(offset, size).cloned().collect())))
    }
}
