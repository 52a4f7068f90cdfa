//! Gives short-lived buffers places in one block of memory, reusing each place once its buffer is dead.

use std::ops::Range;
use weft_graph::{MAX_TENSOR_BYTES, Result, ensure};

/// A cache line, so that no two buffers share one.
const ALIGNMENT: usize = 64;
/// Bounds the search, so that placing a buffer takes constant time. Real models have a few dozen gaps at most.
const MAX_GAPS: usize = 256;

#[derive(Default)]
pub struct Arena {
    /// Free ranges, in order, with none touching.
    gaps: Vec<Range<usize>>,
    pub size: usize,
}

impl Arena {
    /// The tightest gap that fits, or else new room at the end.
    pub fn take(&mut self, bytes: usize) -> Result<Range<usize>> {
        let needed = bytes.next_multiple_of(ALIGNMENT);
        let fitting = self.gaps.iter_mut().filter(|gap| gap.len() >= needed);
        let start = if let Some(gap) = fitting.min_by_key(|gap| gap.len()) {
            gap.start += needed;
            gap.start - needed
        } else {
            let start = self.gaps.pop_if(|gap| gap.end == self.size).map_or(self.size, |gap| gap.start);
            self.size = start + needed;
            start
        };
        ensure!(
            self.size <= MAX_TENSOR_BYTES,
            "the run's working memory is too large: the limit is {MAX_TENSOR_BYTES} bytes"
        );
        self.gaps.retain(|gap| !gap.is_empty());
        Ok(start..start + bytes)
    }

    pub fn give_back(&mut self, taken: &Range<usize>) {
        let mut freed = taken.start..taken.end.next_multiple_of(ALIGNMENT);
        if freed.is_empty() {
            return;
        }
        let mut place = self.gaps.partition_point(|gap| gap.start < freed.start);
        if self.gaps.get(place).is_some_and(|next| next.start == freed.end) {
            freed.end = self.gaps.remove(place).end;
        }
        if place > 0 && self.gaps[place - 1].end == freed.start {
            place -= 1;
            freed.start = self.gaps.remove(place).start;
        }
        self.gaps.insert(place, freed);
        if self.gaps.len() > MAX_GAPS {
            let smallest = (0..self.gaps.len()).min_by_key(|&index| self.gaps[index].len());
            self.gaps.remove(smallest.unwrap_or(0));
        }
    }
}

#[test]
fn live_buffers_never_overlap_and_dead_ones_are_reused() {
    let mut random = fastrand::Rng::with_seed(1);
    let (mut arena, mut live) = (Arena::default(), Vec::<Range<usize>>::new());
    for _ in 0..2000 {
        let taken = arena.take(random.usize(0..1000)).unwrap();
        assert!(
            taken.is_empty()
                || live.iter().all(|held| held.is_empty() || held.end <= taken.start || taken.end <= held.start)
        );
        live.push(taken);
        if live.len() > 8 {
            arena.give_back(&live.swap_remove(random.usize(0..live.len())));
        }
    }
    assert!(arena.size < 16 * 1024);
}
