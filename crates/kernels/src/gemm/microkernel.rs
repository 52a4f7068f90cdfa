//! One panel of columns times every row, a tile of rows at a time.

use super::{NARROW, Rows, TALL, WIDE};
use crate::arithmetic::add_split_byte_dot;
use crate::math::constant;
use crate::simd::Vector;
use std::array::from_fn;

/// Steps that share the advance of their pointers, which otherwise is a quarter of a step's instructions.
const UNROLLED: usize = 4;
/// Rows in the tile that finishes what narrow tall ones leave.
const SHORTER: usize = 4;
/// Narrow panels that [`one_row`] reads at once.
pub const STREAMS: usize = 4;

pub struct Panel {
    pub packed: *const u8,
    pub initial: [Vector; 3],
    pub output: *mut f32,
    pub stride: usize,
    /// For [`Lanes::ADDS`], where each row's sums are in the output.
    pub targets: *const usize,
    pub columns: usize,
}

impl Panel {
    /// # Safety
    /// The row must be one of the product's.
    #[inline(always)]
    unsafe fn place<L: Lanes>(&self, row: usize) -> *mut f32 {
        // SAFETY: the caller's promise.
        unsafe { self.output.add(if L::ADDS { *self.targets.add(row) } else { row * self.stride }) }
    }
}

/// Computes the rows from the given one on.
///
/// # Safety
/// The panel must hold a packed vector for every four columns of each word of a row, and every row's words must lie in
/// `rows.words`. The output must be readable and writable for `panel.columns` words in each row.
pub type Microkernel = unsafe fn(&Rows, &Panel, usize);

pub trait Lanes {
    /// The packed form of four columns for one word.
    type Packed: bytemuck::Pod;
    /// Whether sums start from what the output has.
    const ADDS: bool = false;

    fn unpack(packed: &Self::Packed) -> Vector {
        bytemuck::cast(*packed)
    }
    /// `ones` is in every 16-bit lane.
    fn step(sums: Vector, word: Vector, columns: Vector, ones: Vector) -> Vector;
    fn steps<const WORDS: usize>(
        sums: Vector,
        words: [Vector; WORDS],
        columns: [Vector; WORDS],
        ones: Vector,
    ) -> Vector {
        (0..WORDS).fold(sums, |sums, word| Self::step(sums, words[word], columns[word], ones))
    }
    fn join(a: Vector, b: Vector) -> Vector {
        a.int_add(b)
    }
}

pub struct Float<const ADDS: bool>;
pub struct DotI16;
/// `DotI16` on a panel that has been widened.
pub struct Widened;
pub struct DotI8;
/// `DotI8` for any bytes on any engine, at half the speed.
pub struct SplitI8;
pub struct ShortSums;

impl<const ADDS: bool> Lanes for Float<ADDS> {
    type Packed = [u8; 16];
    const ADDS: bool = ADDS;
    fn step(sums: Vector, word: Vector, columns: Vector, _: Vector) -> Vector {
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
    fn step(sums: Vector, word: Vector, columns: Vector, _: Vector) -> Vector {
        sums.int_add(word.dot(columns))
    }
}

impl Lanes for Widened {
    type Packed = [u8; 16];
    fn step(sums: Vector, word: Vector, columns: Vector, _: Vector) -> Vector {
        sums.int_add(word.dot(columns))
    }
}

impl Lanes for DotI8 {
    type Packed = [u8; 16];
    fn step(sums: Vector, word: Vector, columns: Vector, _: Vector) -> Vector {
        sums.add_byte_dot(columns, word)
    }
}

impl Lanes for SplitI8 {
    type Packed = [u8; 16];
    fn step(sums: Vector, word: Vector, columns: Vector, _: Vector) -> Vector {
        add_split_byte_dot(sums, columns, word)
    }
}

impl Lanes for ShortSums {
    type Packed = [u8; 16];
    fn step(sums: Vector, word: Vector, columns: Vector, ones: Vector) -> Vector {
        Self::steps(sums, [word], [columns], ones)
    }
    fn steps<const WORDS: usize>(
        sums: Vector,
        words: [Vector; WORDS],
        columns: [Vector; WORDS],
        ones: Vector,
    ) -> Vector {
        let pairs = |word: usize| columns[word].byte_pairs(words[word]);
        sums.int_add((1..WORDS).fold(pairs(0), |shorts, word| shorts.add_shorts(pairs(word))).dot(ones))
    }
}

/// A microkernel whose tiles have `WIDE_ROWS` or `NARROW_ROWS` by the panel's `width`.
pub fn short<L: Lanes, const WIDE_ROWS: usize, const NARROW_ROWS: usize, const WORDS: usize>(
    width: usize,
) -> Microkernel {
    if width == WIDE { tiles::<L, WIDE_ROWS, 3, WORDS> } else { tiles::<L, NARROW_ROWS, 2, WORDS> }
}

/// The same, for a processor with 32 vector registers.
pub fn tall<L: Lanes>(width: usize) -> Microkernel {
    short::<L, TALL, TALL, 1>(width)
}

/// # Safety
/// See [`Microkernel`]. The depth must be a multiple of `WORDS`.
#[inline(never)]
unsafe fn tiles<L: Lanes, const HEIGHT: usize, const VECTORS: usize, const WORDS: usize>(
    rows: &Rows,
    panel: &Panel,
    mut first: usize,
) {
    let last = rows.starts.len() - 1;
    let has_shorter = const { HEIGHT == TALL && VECTORS == 2 };
    let (is_whole, ones) = (panel.columns == 4 * VECTORS, constant!(f32::from_bits(0x0001_0001)));
    // The sums of a partial panel go by way of this. Were they lent, V8 would keep them in memory all through the loop,
    // and so would Firefox were they live across any call.
    let mut spare = [[Vector::zero(); VECTORS]; HEIGHT];
    while first + if has_shorter { SHORTER } else { 1 } <= last {
        // A short last tile repeats its last row, which costs less than more kernels would.
        let indices: [usize; HEIGHT] = from_fn(|row| (first + row).min(last));
        let mut packed = panel.packed.cast::<[[L::Packed; VECTORS]; WORDS]>();
        // SAFETY: the caller's promises; `indices` are at most `last`.
        unsafe {
            let place = |row: usize| panel.place::<L>(row);
            if L::ADDS && !is_whole {
                (0..HEIGHT).for_each(|row| load_partial(place(indices[row]), panel.columns, &mut spare[row]));
            }
            let spare_rows = spare.as_mut_ptr();
            let target = |row: usize| if is_whole { place(indices[row]).cast() } else { spare_rows.add(row) };
            let mut sums: [[Vector; VECTORS]; HEIGHT] =
                from_fn(|row| if L::ADDS { target(row).read_unaligned() } else { from_fn(|at| panel.initial[at]) });
            let starts = indices.map(|row| rows.words.as_ptr().add(*rows.starts.get_unchecked(row)));
            for &tap in if rows.depth < WORDS { &[] } else { rows.taps } {
                let mut sources = starts.map(|start| start.add(tap).cast::<u32>());
                let (mut tap_packed, mut left) = (packed, rows.depth / WORDS);
                packed = packed.add(left);
                // An exit after every step keeps the compilers from mixing the steps, which would spill the sums.
                'depth: loop {
                    for step in 0..UNROLLED {
                        let columns: [[Vector; WORDS]; VECTORS] =
                            from_fn(|vector| from_fn(|word| L::unpack(&(*tap_packed.add(step))[word][vector])));
                        for row in 0..HEIGHT {
                            let words = from_fn(|word| Vector::splat_bits(*sources[row].add(step * WORDS + word)));
                            for vector in 0..VECTORS {
                                sums[row][vector] = L::steps(sums[row][vector], words, columns[vector], ones);
                            }
                        }
                        if left == step + 1 {
                            break 'depth;
                        }
                    }
                    (tap_packed, left) = (tap_packed.add(UNROLLED), left - UNROLLED);
                    sources = sources.map(|source| source.add(UNROLLED * WORDS));
                }
            }
            (0..HEIGHT).for_each(|row| target(row).write_unaligned(sums[row]));
            if !is_whole {
                for (row, sums) in (first..=last).zip(&spare) {
                    store_partial(place(row), panel.columns, sums);
                }
            }
        }
        first += HEIGHT;
    }
    // SAFETY: the caller's promises.
    unsafe {
        if first == last {
            lone_row::<L, VECTORS>(rows, panel);
        } else if has_shorter && first < last {
            tiles::<L, SHORTER, 2, WORDS>(rows, panel, first);
        }
    }
}

/// The last row alone. Several words go at once, as one row has too few sums to hide the multiplier's latency.
///
/// # Safety
/// See [`Microkernel`].
#[inline(never)]
unsafe fn lone_row<L: Lanes, const VECTORS: usize>(rows: &Rows, panel: &Panel) {
    let (row, ones) = (rows.starts.len() - 1, constant!(f32::from_bits(0x0001_0001)));
    let mut initial: [Vector; VECTORS] = from_fn(|vector| panel.initial[vector]);
    // SAFETY: the caller's promise about the output.
    let target = unsafe { panel.place::<L>(row) };
    if L::ADDS {
        // SAFETY: the same.
        unsafe { load_partial(target, panel.columns, &mut initial) };
    }
    let mut chains = [[Vector::zero(); VECTORS]; 4];
    let used = if VECTORS == 2 { 4 } else { 2 };
    let step = |sums: &mut [Vector; VECTORS], word: u32, packed: &[L::Packed; VECTORS]| {
        for vector in 0..VECTORS {
            sums[vector] = L::step(sums[vector], Vector::splat_bits(word), L::unpack(&packed[vector]), ones);
        }
    };
    for (index, &tap) in rows.taps.iter().enumerate() {
        let words: &[u32] = bytemuck::must_cast_slice(&rows.words[rows.starts[row] + tap..][..rows.depth]);
        // SAFETY: the panel has `depth` entries for each tap.
        let packed = unsafe {
            std::slice::from_raw_parts(panel.packed.cast::<[L::Packed; VECTORS]>().add(index * rows.depth), rows.depth)
        };
        let ((words, rest), (packed, rest_packed)) = (words.as_chunks::<4>(), packed.as_chunks::<4>());
        for (words, packed) in words.iter().zip(packed) {
            (0..4).for_each(|at| step(&mut chains[at % used], words[at], &packed[at]));
        }
        rest.iter().zip(rest_packed).for_each(|(&word, packed)| step(&mut chains[0], word, packed));
    }
    let sums: [Vector; VECTORS] =
        from_fn(|at| (0..used).fold(initial[at], |sum, chain| L::join(sum, chains[chain][at])));
    // SAFETY: the caller's promise about the output.
    unsafe {
        match panel.columns == 4 * VECTORS {
            true => target.cast::<[Vector; VECTORS]>().write_unaligned(sums),
            false => store_partial(target, panel.columns, &{ sums }),
        }
    }
}

/// A row of floats times as many narrow panels as fill `output`, which are a multiple of [`STREAMS`]. Memory sets the
/// pace, and streams from distant panels come faster than one.
#[inline(never)]
pub fn one_row(row: &[f32], packed: &[u8], initial: &[f32], output: &mut [f32]) {
    let (output, initial) = (output.as_chunks_mut::<NARROW>().0, initial.as_chunks::<NARROW>().0);
    let (part, packed) = (output.len() / STREAMS, packed.as_chunks::<{ 4 * NARROW }>().0);
    assert!(crate::extent([output.len(), row.len()]) <= packed.len());
    for first in 0..part {
        let numbers: [usize; STREAMS] = from_fn(|stream| first + stream * part);
        let mut sums: [[Vector; 2]; STREAMS] =
            numbers.map(|number| bytemuck::must_cast(initial.get(number).copied().unwrap_or_default()));
        let mut panels = numbers.map(|number| packed.as_ptr().wrapping_add(number * row.len()));
        for &word in row {
            for (sums, panel) in sums.iter_mut().zip(&mut panels) {
                // SAFETY: the assertion gives each panel an entry for every word.
                let weights: [Vector; 2] = bytemuck::must_cast(unsafe { panel.read() });
                *sums = from_fn(|vector| Vector::splat(word).mul_add(weights[vector], sums[vector]));
                *panel = panel.wrapping_add(1);
            }
        }
        numbers.into_iter().zip(sums).for_each(|(number, sums)| output[number] = bytemuck::must_cast(sums));
    }
}

/// # Safety
/// `source` must be readable for `columns` words.
#[inline(never)]
unsafe fn load_partial(source: *const f32, columns: usize, sums: &mut [Vector]) {
    // SAFETY: the caller's promise.
    let source = unsafe { std::slice::from_raw_parts(source, columns) };
    source.chunks(4).zip(sums).for_each(|(floats, sums)| *sums = Vector::load_partial(floats, 0.0));
}

/// # Safety
/// `target` must be writable for `columns` words.
#[inline(never)]
unsafe fn store_partial(target: *mut f32, columns: usize, sums: &[Vector]) {
    // SAFETY: the caller's promise.
    let target = unsafe { std::slice::from_raw_parts_mut(target, columns) };
    target.chunks_mut(4).zip(sums).for_each(|(floats, sums)| sums.store_partial(floats));
}
