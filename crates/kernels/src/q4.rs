//! Four-bit weights times inputs that are rounded to bytes, on the relaxed dot product. Its second operand must fit
//! seven bits, which the codes do, so the sums are exact on every engine.
//!
//! The sums start from what makes the zero point 8. Any other zero point is a correction, in floats, afterwards.

use crate::blockwise::{Blocks, STRETCH};
use crate::extent;
use crate::gemm::Arithmetic;
use crate::math::constant;
use crate::simd::Vector;

/// Inputs that share a scale, and the codes in one vector.
pub const Q8_BLOCK: usize = 32;
/// Columns in a tile.
pub const PANEL: usize = 12;
const HEIGHT: usize = 3;
const VECTORS: usize = PANEL / 4;

/// How products of bytes are summed.
#[derive(Clone, Copy, PartialEq)]
pub enum Sums {
    /// In 16-bit lanes, which hold a chunk's. On most x86 processors this halves the multiplications.
    Short,
    /// In 32-bit lanes, which is one instruction on Arm.
    Wide,
}

impl Sums {
    pub fn fastest() -> Sums {
        if Arithmetic::for_bytes() == (Arithmetic::DotI8 { signed: true }) { Sums::Wide } else { Sums::Short }
    }
}

#[inline(always)]
fn add_dot<const WIDE: bool>(sums: Vector, inputs: Vector, codes: Vector) -> Vector {
    if WIDE { sums.add_byte_dot(inputs, codes) } else { sums.add_short_byte_dot(inputs, codes) }
}

#[inline(always)]
fn to_float<const WIDE: bool>(sums: Vector, ones: Vector) -> Vector {
    if WIDE { sums } else { sums.dot(ones) }.int_to_float()
}

/// A one in each 16-bit lane.
const ONES: f32 = f32::from_bits(0x0001_0001);

/// Thirty-two inputs as signed bytes.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct BlockQ8 {
    /// Those that meet the low nibbles, and those that meet the high ones.
    halves: [[u32; 4]; 2],
    /// Minus eight times the bytes that go into each sum: of a vector that has one column, and of one that has four.
    lane_starts: [u32; 4],
    start: u32,
    /// What one unit of a byte stands for.
    step: f32,
    /// The sum of the rounded inputs.
    total: f32,
    padding: f32,
}

// SAFETY: every field is plain 32-bit words, so there is no padding and every bit pattern is valid.
unsafe impl bytemuck::Zeroable for BlockQ8 {}
// SAFETY: as above.
unsafe impl bytemuck::Pod for BlockQ8 {}

/// One chunk of a panel's columns, a byte for each code.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct PanelBlock {
    /// For each word of a chunk.
    codes: [[[u32; 4]; VECTORS]; 8],
    scales: [[f32; 4]; VECTORS],
    /// What a zero point other than 8 adds for each unit of input.
    corrections: [[f32; 4]; VECTORS],
}

// SAFETY: as for `BlockQ8`.
unsafe impl bytemuck::Zeroable for PanelBlock {}
// SAFETY: as for `BlockQ8`.
unsafe impl bytemuck::Pod for PanelBlock {}

pub fn round_row(row: &[f32], sums: Sums, chunks: &mut [BlockQ8]) {
    let (whole, rest) = row.as_chunks::<Q8_BLOCK>();
    round_chunks(whole, sums, chunks);
    if !rest.is_empty() {
        let mut padded = [0.0; Q8_BLOCK];
        padded[..rest.len()].copy_from_slice(rest);
        round_chunks(&[padded], sums, &mut chunks[whole.len()..]);
    }
}

#[inline(never)]
fn round_chunks(inputs: &[[f32; Q8_BLOCK]], sums: Sums, chunks: &mut [BlockQ8]) {
    // Apart, so that the long wait for one chunk's division overlaps the next one's.
    for (values, chunk) in inputs.iter().zip(&mut *chunks) {
        let [a, b, c, d, e, f, g, h] = bytemuck::must_cast::<_, [Vector; 8]>(*values).map(Vector::abs);
        chunk.step = a.max(b).max(c.max(d)).max(e.max(f).max(g.max(h))).fold(Vector::max).first() / 127.0;
    }
    for (values, chunk) in inputs.iter().zip(chunks) {
        let factor = Vector::splat(if chunk.step < 1e-32 { 0.0 } else { 1.0 / chunk.step });
        let (rounder, mask) = (constant!(12_582_912.0), constant!(f32::from_bits(0xff)));
        let (vectors, mut halves, mut sides) = (values.as_chunks::<4>().0, [Vector::zero(); 2], [Vector::zero(); 2]);
        for side in 0..2 {
            // Lane `w` at `place` is input `8 w + place`, which meets nibble `place` of a column's word `w`.
            let load = |word: usize| Vector::load(&vectors[2 * word + side]);
            for (place, floats) in (4 * side..).zip(Vector::transpose([load(0), load(1), load(2), load(3)])) {
                let integers = floats.mul_add(factor, rounder).int_sub(rounder);
                sides[side] = sides[side].int_sub(integers);
                halves[place % 2] = halves[place % 2] | (integers & mask).shift_left(8 * (place as u32 / 2));
            }
        }
        let starts = |[low, high]: [Vector; 2]| match sums {
            Sums::Short => low.shift_left(19).shift_right(16) | high.shift_left(19),
            Sums::Wide => low.int_add(high).shift_left(3),
        };
        let totals = [sides[0].fold(Vector::int_add), sides[1].fold(Vector::int_add)];
        (chunk.halves, chunk.lane_starts) = ([halves[0].to(), halves[1].to()], starts(sides).to());
        chunk.start = starts(totals).to::<[u32; 4]>()[0];
        chunk.total = -totals[0].int_add(totals[1]).int_to_float().first() * chunk.step;
    }
}

#[inline(always)]
fn unpack(codes: Vector, mask: Vector) -> [Vector; 2] {
    [codes & mask, codes.shift_right(4) & mask]
}

impl Blocks<'_> {
    /// The base-two logarithm of the chunks in a block.
    fn chunk_bits(&self) -> u32 {
        (self.layout.block / Q8_BLOCK).ilog2()
    }

    /// One row times `output.len()` columns from `first`.
    pub fn times_rounded_row(&self, row: &[BlockQ8], sums: Sums, first: usize, output: &mut [f32]) {
        let kernel = match (sums, self.chunk_bits() == 0 && self.zeros.is_none()) {
            (Sums::Short, true) => Blocks::column_quads::<false, true>,
            (Sums::Short, false) => Blocks::column_quads::<false, false>,
            (Sums::Wide, true) => Blocks::column_quads::<true, true>,
            (Sums::Wide, false) => Blocks::column_quads::<true, false>,
        };
        for (first, output) in (first..).step_by(STRETCH).zip(output.chunks_mut(STRETCH)) {
            kernel(self, row, first, output);
        }
    }

    /// If `PLAIN`, a block is one chunk and has the default zero point.
    #[inline(never)]
    fn column_quads<const WIDE: bool, const PLAIN: bool>(&self, row: &[BlockQ8], first: usize, output: &mut [f32]) {
        let (blocks, shift) = (self.layout.blocks(), if PLAIN { 0 } else { self.chunk_bits() });
        let (end, zeros) = (first + output.len(), self.zeros.filter(|_| !PLAIN));
        assert!(extent([end, blocks, 16, 1 << shift]) <= self.codes.len() && row.len() <= blocks << shift);
        assert!(
            extent([end, blocks]) <= self.scales.len()
                && zeros.is_none_or(|zeros| extent([end, blocks]) <= zeros.len())
        );
        let (mask, ones) = (constant!(f32::from_bits(0x0f0f_0f0f)), constant!(ONES));
        let quarter = output.len().div_ceil(4);
        for column in 0..quarter {
            let columns = [0, 1, 2, 3].map(|lane| (column + lane * quarter).min(output.len() - 1));
            let starts = columns.map(|column| (first + column) * blocks);
            let mut totals = [Vector::zero(); 4];
            for (index, chunk) in row.iter().enumerate() {
                let (inputs, step) = (chunk.halves.each_ref().map(Vector::load), Vector::splat(chunk.step));
                let lane_starts = Vector::load(&chunk.lane_starts);
                for lane in 0..4 {
                    let entry = starts[lane] + (index >> shift);
                    // SAFETY: the assertions above cover every chunk of every column up to `end`.
                    unsafe {
                        let codes = self.codes.as_ptr().cast::<Vector>().add((starts[lane] << shift) + index);
                        let [low, high] = unpack(codes.read_unaligned(), mask);
                        let sums = add_dot::<WIDE>(add_dot::<WIDE>(lane_starts, inputs[0], low), inputs[1], high);
                        let mut sums = to_float::<WIDE>(sums, ones);
                        if let Some(zeros) = zeros {
                            let excess = Vector::splat(*zeros.get_unchecked(entry) * 0.125 - 1.0);
                            sums = excess.mul_add(to_float::<WIDE>(lane_starts, ones), sums);
                        }
                        totals[lane] =
                            sums.mul_add(Vector::splat(*self.scales.get_unchecked(entry)) * step, totals[lane]);
                    }
                }
            }
            let [a, b, c, d] = Vector::transpose(totals);
            let sums: [f32; 4] = ((a + b) + (c + d)).to();
            columns.into_iter().zip(sums).for_each(|(column, sum)| output[column] = sum);
        }
    }

    /// Unpacks `count` columns from `first`, a `PanelBlock` for each block of inputs.
    #[inline(never)]
    pub fn unpack_panel(&self, first: usize, count: usize, panel_blocks: &mut [PanelBlock]) {
        let (blocks, shift) = (self.layout.blocks(), self.chunk_bits());
        let (codes, mask) = (self.codes.as_chunks::<16>().0, constant!(f32::from_bits(0x0f0f_0f0f)));
        for vector in 0..VECTORS {
            let starts = [0, 1, 2, 3].map(|lane| ((first + (4 * vector + lane).min(count - 1)) * blocks) << shift);
            for (index, panel_block) in panel_blocks.iter_mut().enumerate() {
                let words = Vector::transpose(starts.map(|start| Vector::load(&codes[start + index])));
                for (word, codes) in words.into_iter().enumerate() {
                    [panel_block.codes[word][vector], panel_block.codes[4 + word][vector]] =
                        unpack(codes, mask).map(Vector::to);
                }
                let gather = |table: &[f32]| Vector::load(&starts.map(|start| table[(start + index) >> shift]));
                let scales = gather(self.scales);
                panel_block.scales[vector] = scales.to();
                if let Some(zeros) = self.zeros {
                    panel_block.corrections[vector] = ((constant!(8.0) - gather(zeros)) * scales).to();
                }
            }
        }
    }

    /// Writes the first `count` columns of each of `rows` times a panel to rows of `output` that are `stride` apart.
    pub fn times_panel(
        &self,
        rows: &[BlockQ8],
        sums: Sums,
        panel_blocks: &[PanelBlock],
        count: usize,
        output: &mut [f32],
        stride: usize,
    ) {
        let tile = if sums == Sums::Wide { tile::<true> } else { tile::<false> };
        let last = rows.len() / panel_blocks.len() - 1;
        for first in (0..=last).step_by(HEIGHT) {
            let rows = [0, 1, 2].map(|row| &rows[(first + row).min(last) * panel_blocks.len()..][..panel_blocks.len()]);
            let mut totals = [[Vector::zero(); VECTORS]; HEIGHT];
            if self.zeros.is_some() {
                totals = corrections(rows, panel_blocks);
            }
            tile(rows, panel_blocks, &mut totals);
            for (row, totals) in (first..=last).zip(&totals) {
                let targets = output[row * stride..][..count].chunks_mut(4);
                targets.zip(totals).for_each(|(floats, total)| total.store_partial(floats));
            }
        }
    }
}

type Tile = [[Vector; VECTORS]; HEIGHT];

#[inline(never)]
fn corrections(rows: [&[BlockQ8]; HEIGHT], panel_blocks: &[PanelBlock]) -> Tile {
    let mut totals = [[Vector::zero(); VECTORS]; HEIGHT];
    for (index, panel_block) in panel_blocks.iter().enumerate() {
        for (totals, row) in totals.iter_mut().zip(rows) {
            let total = Vector::splat(row[index].total);
            *totals = std::array::from_fn(|vector| {
                Vector::load(&panel_block.corrections[vector]).mul_add(total, totals[vector])
            });
        }
    }
    totals
}

/// The integer sums fill the registers, so the totals stay in memory.
#[inline(never)]
fn tile<const WIDE: bool>(rows: [&[BlockQ8]; HEIGHT], panel_blocks: &[PanelBlock], totals: &mut Tile) {
    assert!(rows.iter().all(|row| row.len() >= panel_blocks.len()));
    // A count that the compiler cannot see, as V8 spills the sums if their loop is unrolled.
    let words = std::hint::black_box(8).clamp(1, 8);
    for (index, panel_block) in panel_blocks.iter().enumerate() {
        // SAFETY: the assertion above.
        let chunks = rows.map(|row| unsafe { row.get_unchecked(index) });
        let mut sums = chunks.map(|chunk| [Vector::splat_bits(chunk.start); VECTORS]);
        for word in 0..words {
            let codes = panel_block.codes[word].each_ref().map(Vector::load);
            for row in 0..HEIGHT {
                let inputs = Vector::splat_bits(chunks[row].halves.as_flattened()[word]);
                sums[row] = std::array::from_fn(|vector| add_dot::<WIDE>(sums[row][vector], inputs, codes[vector]));
            }
        }
        let ones = constant!(ONES);
        for row in 0..HEIGHT {
            let step = Vector::splat(chunks[row].step);
            for vector in 0..VECTORS {
                let total = &raw mut totals[row][vector];
                let scaled = to_float::<WIDE>(sums[row][vector], ones) * step;
                // SAFETY: the pointer is to an element of `totals`.
                unsafe {
                    total.write_volatile(
                        scaled.mul_add(Vector::load(&panel_block.scales[vector]), total.read_volatile()),
                    )
                };
            }
        }
    }
}
