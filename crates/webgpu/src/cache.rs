//! KV caches that grow in place: which nodes append to one, and how it lies in a buffer with spare capacity.

use crate::layout::{Layout, count_of};
use weft_graph::{DType, Graph, PadMode, Prim, Value, decides_shapes};

/// A cache is moved by one copy command for each of its rows.
const MAX_ROWS: u64 = 4096;
/// A short cache grows by up to this many positions at a time, if they take no more than `MAX_STEP_BYTES`.
const MAX_STEP: u64 = 128;
const MAX_STEP_BYTES: u64 = 1 << 20;

/// A node that makes an output by lengthening an input, whose elements nothing else reads. Graphs spell that as
/// `Concat(past, new)`, or as a `Pad` that a `ScatterNd` fills.
#[derive(Clone, Copy, PartialEq)]
pub struct Growth {
    pub(crate) node: usize,
    /// The node that pads, if `node` scatters.
    pub pad: Option<usize>,
    pub input: usize,
    pub output: usize,
}

pub fn find_growths(graph: &Graph) -> Vec<Growth> {
    let (mut reads, decides, producers) = (graph.use_counts(), decides_shapes(graph), graph.producers());
    graph.nodes.iter().filter(|node| node.prim == Prim::Shape).for_each(|node| reads[node.inputs[0].0] -= 1);
    let is_private = |value: Value| reads[value.0] == 1 && !decides[value.0];
    let growth = |(output, result): (usize, &Value)| {
        let node = producers[result.0]?;
        let first = *graph.nodes[node].inputs.first()?;
        let (past, pad) = match graph.nodes[node].prim {
            Prim::Concat { axis } if graph.fact(first).dim(axis).size().is_none() => (first, None),
            Prim::ScatterNd { combine: None } if is_private(first) => {
                let pad = producers[first.0].filter(|&pad| graph.nodes[pad].prim == Prim::Pad(PadMode::Constant))?;
                (graph.nodes[pad].inputs[0], Some(pad))
            }
            _ => return None,
        };
        let input = graph.inputs.iter().position(|&input| input == past)?;
        (is_private(past) && graph.fact(past).sizes().is_none()).then_some(Growth { node, pad, input, output })
    };
    graph.outputs.iter().enumerate().filter_map(growth).collect()
}

/// A dense buffer that has `capacity` positions along one axis, of which a cache uses the first. So the cache lies in
/// rows, one for each index of the axes before that one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Room {
    pub axis: usize,
    pub capacity: usize,
}

impl Room {
    /// None unless the rows are few and of whole words, as copies need. The capacity depends on the shape alone, so
    /// that shapes decide a plan's strides.
    pub(crate) fn of(dtype: DType, shape: &[usize], axis: usize) -> Option<Room> {
        let (rows, bits) = (count_of(&shape[..axis]), count_of(&shape[axis + 1..]) * dtype.bits() as u64);
        if rows > MAX_ROWS || dtype.bits() < 8 || !bits.is_multiple_of(32) || shape.contains(&0) {
            return None;
        }
        // Steps of up to a quarter make growth take amortised constant time.
        let length = shape[axis] as u64;
        let step = (8 * MAX_STEP_BYTES / (rows * bits)).clamp(1, MAX_STEP).max(length / 4);
        Some(Room { axis, capacity: usize::try_from(length.next_multiple_of(1 << step.ilog2())).ok()? })
    }

    /// The buffer's own shape.
    pub fn around(self, shape: &[usize]) -> Vec<usize> {
        let mut stored = shape.to_vec();
        stored[self.axis] = self.capacity;
        stored
    }

    pub(crate) fn layout(self, shape: &[usize]) -> Layout {
        let stride = count_of(&self.around(shape)[self.axis..]) as i64;
        let sizes = [&shape[..self.axis], &shape[self.axis..]].map(|sizes| count_of(sizes) as usize);
        Layout::strided(0, &sizes, &[stride, 1])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn capacity_is_tight_and_holds_until_it_is_passed() {
        for (width, spare) in [(64, 127), (1 << 14, 1), (1 << 16, 0)] {
            let capacity = |length| Room::of(DType::F32, &[8, length, width], 1).unwrap().capacity;
            for length in 1..5000 {
                let room = capacity(length);
                assert!((length..=length + spare.max(length / 4)).contains(&room));
                assert_eq!(capacity(length + 1) == room, length < room);
            }
        }
    }
}
