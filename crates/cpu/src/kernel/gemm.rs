//! The inner loops of every matrix product and convolution: rows read in place, times packed panels of columns.
//!
//! Everything counts in 32-bit words. A word of a row is one float, two 16-bit integers or four bytes, and is spread
//! over a vector whose lanes are four columns.

pub use super::arithmetic::Arithmetic;
use super::extent;
use super::simd::Vector;
use std::mem::MaybeUninit;

/// Columns in a wide and in a narrow panel. Their tiles, 3 by 12 and 4 by 8, are the largest that V8 keeps within x86's
/// fifteen vector registers; one row more halves the speed.
const WIDE: usize = 12;
const NARROW: usize = 8;
/// Rows in a tile on Arm, where 6 by 12 takes 22 of the 32 registers. Chosen by that count, and not measured.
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

/// How columns are cut into panels: the wide ones first.
#[derive(Clone, Copy, Debug)]
pub struct Panels {
    wide: usize,
    narrow: usize,
}

impl Panels {
    pub fn new(columns: usize) -> Panels {
        let vectors = columns.div_ceil(4).max(2);
        let narrow = [0, 2, 1][vectors % 3];
        Panels { wide: (vectors - 2 * narrow) / 3, narrow }
    }

    /// Columns with the padding of the last panel.
    pub fn padded_columns(self) -> usize {
        self.wide * WIDE + self.narrow * NARROW
    }

    /// The first column, width and number of each kind of panel.
    pub fn kinds(self) -> [(usize, usize, usize); 2] {
        [(0, WIDE, self.wide), (self.wide * WIDE, NARROW, self.narrow)]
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
}

impl<'a> Columns<'a> {
    pub fn floats(packed: &'a [u8], count: usize) -> Columns<'a> {
        Columns { arithmetic: Arithmetic::Float, packed, count, initial: &[] }
    }
}

/// Writes `rows` times `columns` to rows of `output` that are `stride` words apart.
pub fn multiply(rows: Rows, columns: Columns, output: &mut [f32], stride: usize) {
    let furthest = |offsets: &[usize]| offsets.iter().copied().max().unwrap_or(0) as u64;
    let column_bytes = extent([rows.taps.len(), rows.depth, columns.arithmetic.column_bytes()]);
    let panels = Panels::new(columns.count);
    assert!(!rows.starts.is_empty() && columns.count > 0);
    assert!(furthest(rows.starts) + furthest(rows.taps) + rows.depth as u64 <= rows.words.len() as u64);
    assert!(extent([column_bytes, panels.padded_columns()]) <= columns.packed.len());
    assert!(extent([rows.starts.len() - 1, stride]).saturating_add(columns.count) <= output.len());

    let is_tall = rows.starts.len() >= TALL && has_many_registers();
    let widens = columns.arithmetic == Arithmetic::DotI16
        && rows.starts.len() >= WIDENING_ROWS
        && column_bytes * WIDE <= 8 * WIDENED_VECTORS;
    let mut widened = [MaybeUninit::uninit(); WIDENED_VECTORS];
    for (first, width, count) in panels.kinds() {
        let kernel = match columns.arithmetic {
            Arithmetic::Float => tile::<Float>(width, is_tall),
            Arithmetic::DotI16 if widens => tile::<Widened>(width, is_tall),
            Arithmetic::DotI16 => tile::<DotI16>(width, is_tall),
            Arithmetic::DotI8 { .. } => tile::<DotI8>(width, is_tall),
        };
        for column in (first..).step_by(width).take(count) {
            let initial = |vector: usize| {
                Vector::load_partial(columns.initial.get(column + 4 * vector..).unwrap_or_default(), 0.0)
            };
            let packed = &columns.packed[column * column_bytes..][..width * column_bytes];
            let panel = Panel {
                packed: if widens { widen(packed, &mut widened) } else { packed.as_ptr() },
                initial: [initial(0), initial(1), initial(2)],
                output: output[column..].as_mut_ptr(),
                stride,
                columns: width.min(columns.count - column),
            };
            // SAFETY: the assertions above cover every row's words and the panel's part of the output. The panel is
            // `packed`, or if the kernel is for that, all of it widened.
            unsafe { kernel(&rows, &panel) };
        }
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
    #[cfg(test)]
    if let Some(forced) = FORCED_TALL.get() {
        return forced;
    }
    let zero = std::hint::black_box(Vector::zero());
    std::hint::black_box(zero / std::hint::black_box(zero)).first().is_sign_positive()
}

#[cfg(test)]
thread_local! {
    /// Lets tests try both sets of tiles on any processor.
    pub static FORCED_TALL: std::cell::Cell<Option<bool>> = const { std::cell::Cell::new(None) };
}

fn tile<L: Lanes>(width: usize, is_tall: bool) -> unsafe fn(&Rows, &Panel) {
    match (width == WIDE, is_tall) {
        (true, false) => panel::<L, 3, 3>,
        (false, false) => panel::<L, 4, 2>,
        (true, true) => panel::<L, TALL, 3>,
        (false, true) => panel::<L, TALL, 2>,
    }
}

struct Panel {
    packed: *const u8,
    initial: [Vector; 3],
    output: *mut f32,
    stride: usize,
    columns: usize,
}

trait Lanes {
    /// The packed form of four columns for one word.
    type Packed;
    fn unpack(packed: &Self::Packed) -> Vector;
    fn step(sums: Vector, word: Vector, columns: Vector) -> Vector;
    fn join(a: Vector, b: Vector) -> Vector {
        a.int_add(b)
    }
}

struct Float;
struct DotI16;
/// `DotI16` on a panel that has been widened.
struct Widened;
struct DotI8;

impl Lanes for Float {
    type Packed = [u8; 16];
    fn unpack(packed: &[u8; 16]) -> Vector {
        Vector::load(packed)
    }
    fn step(sums: Vector, word: Vector, columns: Vector) -> Vector {
        word.mul_add(columns, sums)
    }
    fn join(a: Vector, b: Vector) -> Vector {
        a + b
    }
}

impl Lanes for DotI16 {
    type Packed = [u8; 8];
    fn unpack(packed: &[u8; 8]) -> Vector {
        Vector::widen_signed(packed)
    }
    fn step(sums: Vector, word: Vector, columns: Vector) -> Vector {
        sums.int_add(word.dot(columns))
    }
}

impl Lanes for Widened {
    type Packed = [u8; 16];
    fn unpack(packed: &[u8; 16]) -> Vector {
        Vector::load(packed)
    }
    fn step(sums: Vector, word: Vector, columns: Vector) -> Vector {
        DotI16::step(sums, word, columns)
    }
}

impl Lanes for DotI8 {
    type Packed = [u8; 16];
    fn unpack(packed: &[u8; 16]) -> Vector {
        Vector::load(packed)
    }
    fn step(sums: Vector, word: Vector, columns: Vector) -> Vector {
        sums.add_byte_dot(columns, word)
    }
}

/// # Safety
/// The panel must hold `VECTORS` packed vectors for each word of a row, every row's words must lie in `rows.words`, and
/// the output must be writable for `panel.columns` words in each row.
#[inline(never)]
unsafe fn panel<L: Lanes, const HEIGHT: usize, const VECTORS: usize>(rows: &Rows, panel: &Panel) {
    let last = rows.starts.len() - 1;
    let mut first = 0;
    // The sums of a partial panel go by way of this. Were they lent, V8 would keep them in memory all through the loop,
    // and so would Firefox were they live across any call.
    let mut spare = [[Vector::zero(); VECTORS]; HEIGHT];
    while first < last {
        // A short last tile repeats its last row, which costs less than more kernels would.
        let indices: [usize; HEIGHT] = std::array::from_fn(|row| (first + row).min(last));
        let mut sums: [[Vector; VECTORS]; HEIGHT] = [std::array::from_fn(|vector| panel.initial[vector]); HEIGHT];
        let mut packed = panel.packed.cast::<[L::Packed; VECTORS]>();
        // SAFETY: the caller's promises; `indices` are at most `last`.
        unsafe {
            let starts = indices.map(|row| rows.words.as_ptr().add(*rows.starts.get_unchecked(row)));
            for &tap in rows.taps {
                let mut words = starts.map(|start| start.add(tap).cast::<u32>());
                for _ in 0..rows.depth {
                    let columns: [Vector; VECTORS] = std::array::from_fn(|vector| L::unpack(&(*packed)[vector]));
                    for row in 0..HEIGHT {
                        let word = Vector::splat_bits(*words[row]);
                        for vector in 0..VECTORS {
                            sums[row][vector] = L::step(sums[row][vector], word, columns[vector]);
                        }
                        words[row] = words[row].add(1);
                    }
                    packed = packed.add(1);
                }
            }
            let is_whole = panel.columns == 4 * VECTORS;
            for row in 0..HEIGHT {
                let target =
                    if is_whole { panel.output.add(indices[row] * panel.stride).cast() } else { &raw mut spare[row] };
                target.write_unaligned(sums[row]);
            }
            if !is_whole {
                for (row, sums) in (first..=last).zip(&spare) {
                    store_partial(panel, row, sums);
                }
            }
        }
        first += HEIGHT;
    }
    if first == last {
        // SAFETY: the caller's promises.
        unsafe { lone_row::<L, VECTORS>(rows, panel) };
    }
}

/// The last row alone. Two words go at once, as one row has too few sums to hide the multiplier's latency.
///
/// # Safety
/// As for [`panel`].
#[inline(never)]
unsafe fn lone_row<L: Lanes, const VECTORS: usize>(rows: &Rows, panel: &Panel) {
    let row = rows.starts.len() - 1;
    let mut even: [Vector; VECTORS] = std::array::from_fn(|vector| panel.initial[vector]);
    let mut odd = [Vector::zero(); VECTORS];
    let step = |sums: &mut [Vector; VECTORS], word: u32, packed: &[L::Packed; VECTORS]| {
        for vector in 0..VECTORS {
            sums[vector] = L::step(sums[vector], Vector::splat_bits(word), L::unpack(&packed[vector]));
        }
    };
    for (index, &tap) in rows.taps.iter().enumerate() {
        let words: &[u32] = bytemuck::must_cast_slice(&rows.words[rows.starts[row] + tap..][..rows.depth]);
        // SAFETY: the panel has `depth` entries for each tap.
        let packed = unsafe {
            std::slice::from_raw_parts(panel.packed.cast::<[L::Packed; VECTORS]>().add(index * rows.depth), rows.depth)
        };
        for (words, packed) in words.as_chunks::<2>().0.iter().zip(packed.as_chunks::<2>().0) {
            step(&mut even, words[0], &packed[0]);
            step(&mut odd, words[1], &packed[1]);
        }
        if rows.depth % 2 == 1 {
            step(&mut even, words[rows.depth - 1], &packed[rows.depth - 1]);
        }
    }
    let sums: [Vector; VECTORS] = std::array::from_fn(|vector| L::join(even[vector], odd[vector]));
    // SAFETY: the caller's promise about the output.
    unsafe { store_partial(panel, row, &sums) };
}

/// # Safety
/// The output must be writable for `panel.columns` words in `row`.
#[inline(never)]
unsafe fn store_partial(panel: &Panel, row: usize, sums: &[Vector]) {
    // SAFETY: the caller's promise.
    let output = unsafe { std::slice::from_raw_parts_mut(panel.output.add(row * panel.stride), panel.columns) };
    output.chunks_mut(4).zip(sums).for_each(|(floats, sums)| sums.store_partial(floats));
}

/// How many rows to multiply at a time. Small weights stay in cache, so short blocks keep the rows there too; large ones
/// are fetched again for every block.
pub fn block_rows(packed_bytes: usize) -> usize {
    (packed_bytes / 2048).clamp(4 * ROW_GROUP, MAX_BLOCK).next_multiple_of(ROW_GROUP)
}
