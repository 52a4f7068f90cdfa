//! The cache of a `GroupQueryAttention` with `sliding_window_cache`, which has a fixed capacity and holds only the latest
//! tokens, in order, from its first row on. When it is full it evicts all but a window of them at once.
//!
//! A step writes its rows after those that are held, in a buffer that is longer by the step, and attends to that.

use crate::families::common::{along, count_to, gather, positions, whole_number};
use crate::families::network::tools::{Size, expand, keep_where, reshape};
use weft_graph::{Binary, Builder, Prim, Result, Value, ensure};

/// The counts of tokens are `[batch, 1, 1, 1]`.
pub struct WindowedCache {
    capacity: Value,
    /// The rows of the step's buffer.
    pub rows: Value,
    /// The position of the token in its first row.
    pub origin: Value,
    /// The rows that this step evicts.
    evicted: Value,
}

impl WindowedCache {
    /// For a step that adds the keys `new` to `past`, and takes each sequence from `firsts` tokens to `ends`.
    pub fn new(b: &mut Builder, window: i64, [past, new]: [Value; 2], [firsts, ends]: [Value; 2]) -> Result<Self> {
        if let Some(rows) = b.fact(past).dim(2).value().filter(|&rows| rows > 0) {
            ensure!(rows >= window, "its cache has {rows} rows, but local_window_size is {window}");
        }
        // Callers that know nothing of windows start with an empty cache, which grows to the least capacity.
        let (given, added) = (b.dim(past, 2)?, b.dim(new, 2)?);
        let capacity = b.binary_scalar(Binary::Max, given, window as f64)?;
        let rows = b.binary(Binary::Add, capacity, added)?;
        let [before, after] = [firsts, ends].map(|tokens| evicted(b, tokens, capacity, window));
        let (before, after) = (before?, after?);
        // If a short cache lacks tokens that it should hold, the new rows are put out of range, which fails the run.
        let held = b.binary(Binary::Sub, firsts, before)?;
        let is_whole = b.binary(Binary::LessOrEqual, held, given)?;
        let origin = keep_where(b, is_whole, before, -f64::from(1 << 29))?;
        Ok(WindowedCache { capacity, rows, origin, evicted: b.binary(Binary::Sub, after, before)? })
    }

    /// The cache that the step leaves, from its `buffer`.
    pub fn present(&self, b: &mut Builder, buffer: Value) -> Result<Value> {
        let (entries, heads, head_count) = (positions(b, buffer, 0)?, positions(b, buffer, 1)?, b.dim(buffer, 1)?);
        let (entries, heads) = (along(b, entries, 2)?, along(b, heads, 1)?);
        let earlier = b.binary(Binary::Mul, entries, head_count)?;
        let matrices = b.binary(Binary::Add, earlier, heads)?;
        let starts = b.binary(Binary::Mul, matrices, self.rows)?;
        let evicted = b.squeeze(self.evicted, &[3])?;
        let kept = run_from(b, evicted, self.capacity, self.rows)?;
        let indices = b.binary(Binary::Add, starts, kept)?;
        let flat = reshape(b, buffer, &[Size::Is(-1), Size::Of(buffer, 3)])?;
        gather(b, flat, indices, 0)
    }

    /// The columns of `bias`, which has one for each position, that belong to the rows of the step's buffer.
    pub fn bias(&self, b: &mut Builder, bias: Value) -> Result<Value> {
        let bias = expand(b, bias, &[Size::Of(self.origin, 0), Size::Is(1), Size::Is(1), Size::Is(1)])?;
        let (length, origin) = (b.dim(bias, 3)?, b.binary_scalar(Binary::Max, self.origin, 0.0)?);
        let columns = run_from(b, origin, self.rows, length)?;
        let columns = expand(b, columns, &[Size::Of(bias, 1), Size::Of(bias, 2), Size::Is(1)])?;
        b.add(Prim::GatherElements { axis: 3 }, &[bias, columns])
    }
}

/// How many of a sequence's first `tokens` have left the cache.
fn evicted(b: &mut Builder, tokens: Value, capacity: Value, window: i64) -> Result<Value> {
    let at_once = b.binary_scalar(Binary::Sub, capacity, (window - 1) as f64)?;
    let excess = b.binary_scalar(Binary::Sub, tokens, window as f64)?;
    let excess = b.binary_scalar(Binary::Max, excess, 0.0)?;
    let times = b.binary(Binary::Div, excess, at_once)?;
    b.binary(Binary::Mul, times, at_once)
}

/// `count` indices from `first` on, along the last axis. Those that would reach `end` stand for nothing, and repeat the
/// last valid one.
fn run_from(b: &mut Builder, first: Value, count: Value, end: Value) -> Result<Value> {
    let count = whole_number(b, count)?;
    let (offsets, last) = (count_to(b, count)?, b.binary_scalar(Binary::Sub, end, 1.0)?);
    let indices = b.binary(Binary::Add, first, offsets)?;
    b.binary(Binary::Min, indices, last)
}
