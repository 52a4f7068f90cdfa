//! A file that is taken in as it downloads. Large weights go straight into the memory of their tensors; the rest stays
//! with JavaScript, because the wasm's memory never shrinks.

use crate::model::File;
use js_sys::Uint8Array;
use std::any::Any;
use std::ops::Range;
use std::rc::Rc;
use wasm_bindgen::prelude::*;
use weft_engine::{DType, Scout, Source, Tensor};

/// Room is made for weights before they arrive, so a file may be believed only this far beyond what it has delivered.
const CREDIT: u64 = 64 << 20;

enum Piece {
    Weights(Tensor),
    Rest(Rc<File>),
}

#[wasm_bindgen]
#[derive(Default)]
pub struct Intake {
    /// Each with its offset.
    pieces: Vec<(u64, Piece)>,
    size: u64,
    /// For a model's own file.
    scout: Option<Scout>,
    /// For external data: where the model says that weights lie, the last first.
    listed: Vec<Range<u64>>,
}

#[wasm_bindgen]
impl Intake {
    #[wasm_bindgen(js_name = forModel)]
    pub fn for_model() -> Intake {
        Intake { scout: Some(Scout::default()), ..Intake::default() }
    }

    pub fn push(&mut self, chunk: &Uint8Array) {
        let (file, start) = (File::new(chunk), self.size);
        let end = start + file.size();
        while self.size < end {
            if let Some((offset, Piece::Weights(tensor))) = self.pieces.last_mut()
                && self.size - *offset < tensor.count() as u64
            {
                let room = &mut tensor.bytes_mut()[(self.size - *offset) as usize..];
                let count = room.len().min((end - self.size) as usize);
                file.read(self.size - start, &mut room[..count]);
                self.size += count as u64;
                continue;
            }
            let weights = self.next_weights(&file, start);
            let until = weights.as_ref().map_or(end, |weights| weights.start);
            // A copy, as a view would keep the whole chunk alive.
            let rest = chunk.slice((self.size - start) as u32, (until - start) as u32);
            self.pieces.push((self.size, Piece::Rest(File::new(&rest))));
            self.size = until;
            let size = weights.map(|weights| weights.end - weights.start).filter(|&size| size <= until + CREDIT);
            let room = size.and_then(|size| Tensor::zeros(DType::U8, &[size.try_into().ok()?]).ok());
            self.pieces.extend(room.map(|tensor| (until, Piece::Weights(tensor))));
        }
    }
}

impl Intake {
    pub(crate) fn for_ranges(mut listed: Vec<Range<u64>>) -> Intake {
        listed.reverse();
        Intake { listed, ..Intake::default() }
    }

    /// The next that start in what is left of `chunk`, or at its end.
    fn next_weights(&mut self, chunk: &Rc<File>, start: u64) -> Option<Range<u64>> {
        if let Some(scout) = &mut self.scout {
            return scout.next(chunk.clone(), start);
        }
        while self.listed.pop_if(|weights| weights.start < self.size).is_some() {}
        self.listed.pop_if(|weights| weights.start <= start + chunk.size())
    }

    fn piece_at(&self, offset: u64) -> Option<usize> {
        self.pieces.partition_point(|&(start, _)| start <= offset).checked_sub(1)
    }
}

impl Source for Intake {
    fn size(&self) -> u64 {
        self.size
    }

    fn read(&self, mut offset: u64, mut into: &mut [u8]) {
        while let Some(index) = self.piece_at(offset).filter(|_| !into.is_empty()) {
            let (start, piece) = &self.pieces[index];
            let end = self.pieces.get(index + 1).map_or(self.size, |&(next, _)| next);
            let (part, rest) = into.split_at_mut((end - offset).min(into.len() as u64) as usize);
            match piece {
                Piece::Weights(tensor) => {
                    part.copy_from_slice(&tensor.bytes()[(offset - start) as usize..][..part.len()])
                }
                Piece::Rest(file) => file.read(offset - start, part),
            }
            (offset, into) = (offset + part.len() as u64, rest);
        }
    }

    fn resident(&self, offset: u64, size: u64) -> Option<&dyn Any> {
        match &self.pieces[self.piece_at(offset)?] {
            (start, Piece::Weights(tensor)) if *start == offset && tensor.count() as u64 == size => Some(tensor),
            _ => None,
        }
    }
}
