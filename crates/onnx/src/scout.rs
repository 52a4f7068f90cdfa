//! Finds the large weights of an `.onnx` file as its bytes go by, so that they can be stored where they will be used.
//!
//! The rest of the reading has to wait: a file gives its inputs and opsets after its weights. What is found here is
//! only a hint, so a file that is corrupt, or of another format, does no harm.

use crate::source::Paged;
use crate::{MAX_NESTING, Source};
use std::ops::Range;
use std::rc::Rc;

/// Smaller weights are not worth storing apart.
pub const LARGE_WEIGHTS: u64 = 16 << 10;

#[derive(Clone, Copy, Default)]
enum Message {
    #[default]
    Model,
    Graph,
    Node,
    Attribute,
    Tensor,
}

#[derive(Default)]
pub struct Scout {
    /// The offset of the next byte to look at.
    at: u64,
    /// The messages that it lies in, each with its end.
    within: Vec<(Message, u64)>,
    key: Option<u64>,
    /// A number that is partly read, and its bits so far.
    number: (u64, u32),
}

impl Scout {
    /// The next weights whose length is given in `chunk`, which lies at `start` in the file. Chunks come in order.
    pub fn next(&mut self, chunk: Rc<dyn Source>, start: u64) -> Option<Range<u64>> {
        let mut pages = Paged::new(chunk);
        while self.at < start + pages.size {
            let byte = pages.at(self.at - start)[0];
            self.at += 1;
            let (number, bits) = std::mem::take(&mut self.number);
            let number = number | u64::from(byte & 0x7f).unbounded_shl(bits);
            if byte >= 0x80 {
                self.number = (number, bits.saturating_add(7));
            } else if let Some(weights) = self.take(number) {
                return Some(weights);
            }
        }
        None
    }

    fn take(&mut self, number: u64) -> Option<Range<u64>> {
        match (self.key.take(), number & 7) {
            (None, 0 | 2) => {
                while self.within.pop_if(|(_, end)| *end < self.at).is_some() {}
                self.key = Some(number);
            }
            (None, 1) => self.at += 8,
            (None, 5) => self.at += 4,
            (None, _) => self.at = u64::MAX,
            (Some(key), _) if key & 7 == 2 => return self.enter(key >> 3, self.at..self.at.saturating_add(number)),
            (Some(_), _) => {}
        }
        None
    }

    fn enter(&mut self, field: u64, payload: Range<u64>) -> Option<Range<u64>> {
        use Message::*;
        self.at = payload.end;
        let inner = match (self.within.last().map_or(Model, |&(message, _)| message), field) {
            _ if payload.end - payload.start < LARGE_WEIGHTS || self.within.len() > 3 * MAX_NESTING => return None,
            (Tensor, 4 | 9) => return Some(payload),
            (Model, 7) | (Attribute, 6) => Graph,
            (Graph, 1) => Node,
            (Node, 5) => Attribute,
            (Graph | Attribute, 5) => Tensor,
            _ => return None,
        };
        self.at = payload.start;
        self.within.push((inner, payload.end));
        None
    }
}
