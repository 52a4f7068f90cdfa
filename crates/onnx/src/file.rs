//! What both readers need of a file: checked access, and bounds on the depth and size of what they build from it.

use std::rc::Rc;

use crate::source::Paged;
use crate::{Bytes, Error, Result, Source};

/// How deep subgraphs may nest within the main graph, and sequence and optional types within each other.
pub const MAX_NESTING: usize = 32;
/// The memory that nodes, names and attributes may take, weights aside: about a million nodes.
pub const MAX_STRUCTURE_BYTES: u64 = 512 << 20;
/// No honest encoding is this much smaller than what it describes. FlatBuffers offsets can share a table, which
/// would otherwise let a tiny file describe an enormous graph.
const MAX_EXPANSION: u64 = 256;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Nesting {
    Graphs,
    Types,
}

pub(crate) struct File {
    pub pages: Paged,
    /// By [`Nesting`].
    depths: [usize; 2],
    spent: u64,
}

impl File {
    pub fn new(source: Rc<dyn Source>) -> File {
        File { pages: Paged::new(source), depths: [0; 2], spent: 0 }
    }

    pub fn size(&self) -> u64 {
        self.pages.size
    }

    pub fn check(&self, offset: u64, count: u64) -> Result<()> {
        let end = offset.saturating_add(count);
        if end > self.size() {
            return Err(self.truncated(end));
        }
        Ok(())
    }

    fn truncated(&self, needed: u64) -> Error {
        Error(format!("the model file is truncated or corrupt: it has {} bytes and needs {needed}", self.size()))
    }

    pub fn array<const N: usize>(&mut self, offset: u64) -> Result<[u8; N]> {
        self.check(offset, N as u64)?;
        let mut bytes = [0; N];
        self.pages.read(offset, &mut bytes);
        Ok(bytes)
    }

    /// Notes a range without reading it.
    pub fn range(&self, offset: u64, count: u64) -> Result<Bytes> {
        Bytes::range(&self.pages.source, offset, count).ok_or_else(|| self.truncated(offset.saturating_add(count)))
    }

    pub fn append(&mut self, offset: u64, count: u64, to: &mut Vec<u8>) -> Result<()> {
        self.check(offset, count)?;
        self.spend(count)?;
        let start = to.len();
        to.try_reserve(count as usize)?;
        to.resize(start + count as usize, 0);
        self.pages.read(offset, &mut to[start..]);
        Ok(())
    }

    /// Bytes that are not UTF-8 become `\xNN`, so that names in a legacy encoding stay distinct.
    pub fn text(&mut self, offset: u64, count: u64) -> Result<String> {
        let mut bytes = Vec::new();
        self.append(offset, count, &mut bytes)?;
        String::from_utf8(bytes).or_else(|error| {
            self.spend(count * 4)?;
            Ok(error.as_bytes().escape_ascii().to_string())
        })
    }

    pub fn push<T>(&mut self, list: &mut Vec<T>, item: T) -> Result<()> {
        self.spend(size_of::<T>() as u64)?;
        list.try_reserve(1)?;
        list.push(item);
        Ok(())
    }

    fn spend(&mut self, bytes: u64) -> Result<()> {
        self.spent += bytes;
        let limit = MAX_STRUCTURE_BYTES.min(self.size().saturating_mul(MAX_EXPANSION));
        if self.spent > limit {
            return Err(Error(format!("the model's graph is too large: weights aside, the limit is {limit} bytes")));
        }
        Ok(())
    }

    pub fn descend(&mut self, nesting: Nesting) -> Result<()> {
        self.depths[nesting as usize] += 1;
        // The outermost graph is no subgraph.
        if self.depths[nesting as usize] > MAX_NESTING + usize::from(nesting == Nesting::Graphs) {
            return Err(Error(format!("the model nests too deeply: the nesting limit is {MAX_NESTING}")));
        }
        Ok(())
    }

    pub fn ascend(&mut self, nesting: Nesting) {
        self.depths[nesting as usize] -= 1;
    }
}

pub(crate) fn corrupt(offset: u64, cause: &str) -> Error {
    Error(format!("the file is corrupt or not an ONNX model: {cause} at byte {offset}"))
}
