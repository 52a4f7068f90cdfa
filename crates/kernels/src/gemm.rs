//! The inner loops of every matrix product and convolution: rows read in place, times packed panels of columns.
//!
//! Everything counts in 32-bit words. A word of a row is one float, two 16-bit integers or four bytes, and is spread
//! over a vector whose lanes are four columns.

mod microkernel;

pub use crate::arithmetic::Arithmetic;
use crate::extent;
use crate::simd::{HAS_BYTE_DOT, Vector};
use microkernel::{
    DotI8, DotI16, Float, Microkernel, Panel, STREAMS, ShortSums, SplitI8, Widened, one_row, short, tall,
};
use std::hint::black_box;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

/// Columns in a wide and in a narrow panel. x86 has fifteen vector registers, and one more halves the speed. They hold
/// 6 by 8 floats, which reach 95% of the multiply-add limit, or 3 by 12 of anything.
const WIDE: usize = 12;
const NARROW: usize = 8;
/// Rows in a tall tile. On Arm, 6 by 12 takes 22 of the 32 registers: that is chosen by the count, and not measured.
const TALL: usize = 6;
/// A row's columns can be cut at multiples of this, if no piece is shorter, and keep their panels.
pub const COLUMN_GROUP: usize = 2 * WIDE;
/// Blocks of rows should be multiples of this, which suits every tile.
pub const ROW_GROUP: usize = 12;
/// From this many rows, pairs widen each panel once and not in every tile, if it fits this many vectors of the stack.
const WIDENING_ROWS: usize = 2 * ROW_GROUP;
const WIDENED_VECTORS: usize = 4096;
/// The most rows in one block.
pub const MAX_BLOCK: usize = 20 * ROW_GROUP;

/// How columns are cut into panels.
#[derive(Clone, Copy, Debug)]
pub struct Panels {
    vectors: usize,
}

impl Panels {
    pub fn new(columns: usize) -> Panels {
        Panels { vectors: columns.div_ceil(4).max(2) }
    }

    /// Columns with the padding of the last panel.
    pub fn padded_columns(self) -> usize {
        4 * self.vectors
    }

    /// The first column, width and number of each kind of panel: the faster kind, then what makes up the remainder.
    pub fn kinds(self, arithmetic: Arithmetic) -> [(usize, usize, usize); 2] {
        let (usual, other, others) = match arithmetic == Arithmetic::Float && !has_many_registers() {
            true => (NARROW, WIDE, self.vectors % 2),
            false => (WIDE, NARROW, [0, 2, 1][self.vectors % 3]),
        };
        let end = self.padded_columns() - others * other;
        [(0, usual, end / usual), (end, other, others)]
    }
}

/// The left side of a product. Row `r` is the `depth` words at `starts[r] + tap`, for each tap in turn.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    pub words: &'a [f32],
    pub starts: &'a [usize],
    pub taps: &'a [usize],
    pub depth: usize,
}

impl<'a> Rows<'a> {
    /// Rows that are each one run of words.
    pub fn plain(words: &'a [f32], starts: &'a [usize], depth: usize) -> Rows<'a> {
        Rows { words, starts, taps: &[0], depth }
    }
}

/// The right side of a product.
#[derive(Clone, Copy)]
pub struct Columns<'a> {
    pub arithmetic: Arithmetic,
    pub packed: &'a [u8],
    pub count: usize,
    /// What each column's sums start from; empty for zero.
    pub initial: &'a [f32],
    /// Whether bytes are multiplied by the split dot product, which is exact for all of them.
    pub is_split: bool,
}

impl<'a> Columns<'a> {
    pub fn floats(packed: &'a [u8], count: usize) -> Columns<'a> {
        Columns { arithmetic: Arithmetic::Float, packed, count, initial: &[], is_split: false }
    }
}

fn furthest(offsets: &[usize]) -> u64 {
    offsets.iter().copied().max().unwrap_or(0) as u64
}

/// Writes `rows` times `columns` to rows of `output` that are `stride` words apart.
pub fn multiply(rows: Rows, columns: Columns, output: &mut [f32], stride: usize) {
    assert!(extent([rows.starts.len() - 1, stride]).saturating_add(columns.count) <= output.len());
    let depth = extent([rows.taps.len(), rows.depth]);
    let (mut columns, mut output) = (columns, output);
    // The columns that are left over must be none or a group, to keep their panels.
    let (step, count) = (STREAMS * NARROW, columns.count);
    let done = if count.is_multiple_of(step) { count } else { count.saturating_sub(COLUMN_GROUP) / step * step };
    if let (&[start], &[tap], Arithmetic::Float, 1..) = (rows.starts, rows.taps, columns.arithmetic, done)
        && !has_many_registers()
    {
        one_row(&rows.words[start + tap..][..depth], columns.packed, columns.initial, &mut output[..done]);
        if done == count {
            return;
        }
        let (packed, initial) = (&columns.packed[4 * done * depth..], columns.initial.get(done..).unwrap_or_default());
        (columns, output) = (Columns { initial, ..Columns::floats(packed, count - done) }, &mut output[done..]);
    }
    // SAFETY: the assertion covers every row of the output.
    unsafe { each_panel(rows, columns, [0, depth], output, stride, &[]) };
}

/// Adds `rows` times float `columns` to the rows of `output` that start at `targets`. The columns are `depth` words
/// deep, and the rows meet those from `skipped` on.
pub fn multiply_add(rows: Rows, columns: Columns, [skipped, depth]: [usize; 2], output: &mut [f32], targets: &[usize]) {
    assert!(columns.arithmetic == Arithmetic::Float && targets.len() == rows.starts.len());
    assert!(furthest(targets) + columns.count as u64 <= output.len() as u64);
    // SAFETY: the assertions cover every row of the output.
    unsafe { each_panel(rows, columns, [skipped, depth], output, 0, targets) };
}

/// # Safety
/// The output must have `columns.count` words for each row: at its target, or if there are none, `stride` apart.
unsafe fn each_panel(
    rows: Rows,
    columns: Columns,
    [skipped, depth]: [usize; 2],
    output: &mut [f32],
    stride: usize,
    targets: &[usize],
) {
    let (arithmetic, panels) = (columns.arithmetic, Panels::new(columns.count));
    let (words, word_bytes) = (extent([rows.taps.len(), rows.depth]), arithmetic.column_bytes());
    let column_bytes = extent([depth, word_bytes]);
    assert!(!rows.starts.is_empty() && columns.count > 0 && skipped.saturating_add(words) <= depth);
    assert!(furthest(rows.starts) + furthest(rows.taps) + rows.depth as u64 <= rows.words.len() as u64);
    assert!(extent([column_bytes, panels.padded_columns()]) <= columns.packed.len());
    assert!(rows.depth.is_multiple_of(arithmetic.depth_multiple() / arithmetic.group()));

    let is_tall = rows.starts.len() >= TALL && has_many_registers();
    let widens = arithmetic == Arithmetic::DotI16
        && rows.starts.len() >= WIDENING_ROWS
        && column_bytes <= 8 * WIDENED_VECTORS / WIDE;
    let mut widened = [MaybeUninit::uninit(); WIDENED_VECTORS];
    for (first, width, count) in panels.kinds(arithmetic).into_iter().filter(|kind| kind.2 > 0) {
        let kernel: Microkernel = match arithmetic {
            Arithmetic::Float if !targets.is_empty() && is_tall => tall::<Float<true>>(width),
            Arithmetic::Float if !targets.is_empty() => short::<Float<true>, 3, TALL, 1>(width),
            Arithmetic::Float if is_tall => tall::<Float<false>>(width),
            Arithmetic::Float => short::<Float<false>, 3, TALL, 1>(width),
            Arithmetic::DotI16 if widens && is_tall => tall::<Widened>(width),
            Arithmetic::DotI16 if widens => short::<Widened, 3, 4, 1>(width),
            Arithmetic::DotI16 => short::<DotI16, 3, 4, 1>(width),
            _ if !HAS_BYTE_DOT => unreachable!("plain SIMD has no byte dot product"),
            _ if columns.is_split => short::<SplitI8, 2, 2, 1>(width),
            Arithmetic::DotI8 { .. } if is_tall => tall::<DotI8>(width),
            Arithmetic::DotI8 { .. } => short::<DotI8, 3, 4, 1>(width),
            Arithmetic::ShortSums { words: 1, .. } => short::<ShortSums, 2, 3, 1>(width),
            Arithmetic::ShortSums { .. } => short::<ShortSums, 2, 3, 2>(width),
        };
        for column in (first..).step_by(width).take(count) {
            let start = column * column_bytes + skipped * width * word_bytes;
            let packed = &columns.packed[start..][..width * words * word_bytes];
            if rows.starts.len() >= TALL && !widens {
                fetch(packed);
            }
            let panel = Panel {
                packed: if widens { widen(packed, &mut widened) } else { packed.as_ptr() },
                initial: initial(columns.initial.get(column..).unwrap_or_default()),
                output: output[column..].as_mut_ptr(),
                stride,
                targets: targets.as_ptr(),
                columns: width.min(columns.count - column),
            };
            // SAFETY: the assertions above cover every row's words, and the caller the panel's part of the output. The
            // panel is `packed`, or if the kernel is for that, all of it widened.
            unsafe { kernel(&rows, &panel, 0) };
        }
    }
}

/// Brings a panel into the cache. WebAssembly has no prefetch, and a microkernel's own loads are too far apart to keep
/// the memory busy, so a byte of each line is read.
#[inline(never)]
pub fn fetch(panel: &[u8]) {
    for line in panel.as_chunks::<64>().0 {
        // SAFETY: this is a reference.
        unsafe { line.as_ptr().read_volatile() };
    }
}

/// The first of `values`, then zeros.
#[inline(always)]
fn initial(values: &[f32]) -> [Vector; 3] {
    match values.first_chunk::<WIDE>() {
        Some(whole) => bytemuck::must_cast(*whole),
        None if values.is_empty() => [Vector::zero(); 3],
        None => [0, 4, 8].map(|at| Vector::load_partial(values.get(at..).unwrap_or_default(), 0.0)),
    }
}

/// Gives the start of `target`, which then holds the bytes as 16-bit integers.
#[inline(never)]
fn widen(bytes: &[u8], target: &mut [MaybeUninit<Vector>]) -> *const u8 {
    for (vector, bytes) in target[..bytes.len() / 8].iter_mut().zip(bytes.as_chunks().0) {
        vector.write(Vector::widen_signed(bytes));
    }
    target.as_ptr().cast()
}

/// The NaN that arithmetic makes is negative only on x86. Every other 64-bit processor has 32 vector registers.
fn has_many_registers() -> bool {
    #[cfg(feature = "testing")]
    if let Some(forced) = FORCED_TALL.get() {
        return forced;
    }
    // Zero until it is known.
    static ANSWER: AtomicU8 = AtomicU8::new(0);
    if ANSWER.load(Relaxed) == 0 {
        let zero = black_box(Vector::zero());
        ANSWER.store(1 + u8::from(black_box(zero / black_box(zero)).first().is_sign_positive()), Relaxed);
    }
    ANSWER.load(Relaxed) == 2
}

#[cfg(feature = "testing")]
thread_local! {
    /// Lets tests try both sets of tiles on any processor.
    pub static FORCED_TALL: std::cell::Cell<Option<bool>> = const { std::cell::Cell::new(None) };
}

/// How many rows to multiply at a time. Small weights stay in cache, so short blocks keep the rows there too; large ones
/// are fetched again for every block.
pub fn block_rows(packed_bytes: usize) -> usize {
    (packed_bytes / 2048).clamp(4 * ROW_GROUP, MAX_BLOCK).next_multiple_of(ROW_GROUP)
}

/// The height of the fewest blocks that hold `rows`, for a kernel that pays for all its weights in every block.
pub fn even_block(rows: usize) -> usize {
    rows.div_ceil(rows.div_ceil(MAX_BLOCK))
}
