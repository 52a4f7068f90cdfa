//! What lowering each node did, so that the next plan can repeat it without the work. When a KV cache grows by a token,
//! only the nodes that its length reaches are lowered again. The others keep their tasks, and with them their shaders.

use super::Lowering;
use crate::job::{Buffer, Home};
use crate::lazy::Lazy;
use crate::task::Task;
use std::mem::discriminant;
use std::rc::Rc;
use weft_graph::{Node, Value};

/// A change to a buffer that may be an earlier node's.
#[derive(Clone, Copy, PartialEq)]
pub enum Mark {
    Shared,
    Exported,
}

/// Everything that one node added to the lowering.
#[derive(Default)]
pub struct Record {
    pub buffers: Vec<Buffer>,
    pub marks: Vec<(usize, Mark)>,
    pub tasks: Vec<Rc<Task>>,
    pub values: Vec<(Value, Rc<Lazy>)>,
    /// The buffer of each result that is an output.
    pub homes: Vec<(Value, usize)>,
    pub last_rounded: Option<(Value, Rc<Lazy>)>,
}

/// The previous plan's records, one for each live node.
#[derive(Default)]
pub struct History {
    pub live: Vec<bool>,
    pub records: Vec<Record>,
}

/// How the lowering so far differs from the previous one.
pub struct Drift {
    /// Once this is set, nothing more is replayed.
    pub has_diverged: bool,
    /// For each value, whether its fact or its expression differs.
    pub values: Vec<bool>,
    /// The buffers whose size or kind differs.
    pub buffers: Vec<bool>,
}

impl Drift {
    pub fn spares(&self, node: &Node) -> bool {
        !self.has_diverged && !node.inputs.iter().chain(&node.outputs).any(|value| self.values[value.0])
    }

    /// Takes note of a node that was lowered again.
    pub fn compare(&mut self, old: &Record, new: &Record) {
        let defined = |(value, _): &(Value, Rc<Lazy>)| *value;
        self.has_diverged |= old.buffers.len() != new.buffers.len()
            || old.marks != new.marks
            || old.last_rounded != new.last_rounded
            || !old.values.iter().map(defined).eq(new.values.iter().map(defined));
        if self.has_diverged {
            return;
        }
        let form = |buffer: &Buffer| (discriminant(&buffer.home), buffer.count, buffer.bytes, buffer.is_shared);
        self.buffers.extend(old.buffers.iter().zip(&new.buffers).map(|(old, new)| form(old) != form(new)));
        for ((value, old), (_, new)) in old.values.iter().zip(&new.values) {
            self.values[value.0] |= old != new || new.loads().any(|access| self.buffers[access.buffer]);
        }
    }
}

impl Lowering<'_> {
    pub fn replay(&mut self, record: &Record) {
        self.buffers.extend_from_slice(&record.buffers);
        record.marks.iter().for_each(|&(buffer, mark)| self.buffers[buffer].mark(mark));
        record.values.iter().for_each(|(value, lazy)| self.values[value.0] = Some(lazy.clone()));
        self.last_rounded.clone_from(&record.last_rounded);
    }

    pub fn define(&mut self, value: Value, lazy: Lazy) {
        let lazy = Rc::new(lazy);
        self.values[value.0] = Some(lazy.clone());
        self.record.values.push((value, lazy));
    }

    pub fn mark(&mut self, x: &Lazy, mark: Mark) {
        for access in x.loads() {
            self.buffers[access.buffer].mark(mark);
            self.record.marks.push((access.buffer, mark));
        }
    }
}

impl Buffer {
    fn mark(&mut self, mark: Mark) {
        self.is_shared = true;
        if mark == Mark::Exported {
            self.home = Home::Output;
        }
    }
}
