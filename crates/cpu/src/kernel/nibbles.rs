//! Four-bit weights times inputs that are rounded to bytes, on the relaxed dot product. Its second operand must fit
//! seven bits, which the codes do, so the sums are exact on every engine.

use super::blockwise::Blocks;
use super::math::constant;
use super::simd::Vector;

/// Inputs that share a scale, and the codes in one vector.
pub const CHUNK: usize = 32;
/// Columns in a tile.
pub const PANEL: usize = 12;
const HEIGHT: usize = 3;
const VECTORS: usize = PANEL / 4;

/// Thirty-two inputs as signed bytes.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Chunk {
    /// Those that meet the low nibbles, and those that meet the high ones.
    halves: [[u32; 4]; 2],
    /// For each lane of a dot product, minus the sum of its inputs.
    negated_sums: [f32; 4],
    /// What one unit of a byte stands for.
    step: f32,
    /// Minus the sum of the rounded inputs.
    negated_total: f32,
    padding: [f32; 2],
}

// SAFETY: every field is plain 32-bit words, so there is no padding and every bit pattern is valid.
unsafe impl bytemuck::Zeroable for Chunk {}
// SAFETY: as above.
unsafe impl bytemuck::Pod for Chunk {}

/// One chunk of a panel's columns, a byte for each code.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Slab {
    /// For each word of a chunk.
    codes: [[[u32; 4]; VECTORS]; 8],
    scales: [[f32; 4]; VECTORS],
    /// Each zero point times its scale.
    offsets: [[f32; 4]; VECTORS],
}

// SAFETY: as for `Chunk`.
unsafe impl bytemuck::Zeroable for Slab {}
// SAFETY: as for `Chunk`.
unsafe impl bytemuck::Pod for Slab {}

#[inline(never)]
pub fn round_row(row: &[f32], chunks: &mut [Chunk]) {
    let (whole, rest) = row.as_chunks::<CHUNK>();
    whole.iter().zip(&mut *chunks).for_each(|(values, chunk)| *chunk = rounded(values));
    if !rest.is_empty() {
        let mut padded = [0.0; CHUNK];
        padded[..rest.len()].copy_from_slice(rest);
        round_row(&padded, &mut chunks[whole.len()..]);
    }
}

#[inline(always)]
fn rounded(values: &[f32; CHUNK]) -> Chunk {
    let vectors: [Vector; 8] = bytemuck::must_cast(*values);
    let largest = vectors.iter().fold(Vector::zero(), |largest, value| largest.max(value.abs())).fold(Vector::max);
    let factor = (constant!(127.0) / largest).unless(largest.less(constant!(1e-30)));
    let round = |value: Vector| (value * factor + constant!(12_582_912.0)).int_sub(constant!(12_582_912.0));
    // Lane `w` of `by_place[p]` is input `8 w + p`, which meets nibble `p` of a column's word `w`.
    let [front, back] = [0, 1].map(|half| Vector::transpose([0, 2, 4, 6].map(|at| round(vectors[at + half]))));
    let by_place: [Vector; 8] = bytemuck::must_cast([front, back]);
    let byte = |place: usize| (by_place[place] & constant!(f32::from_bits(0xff))).shift_left(8 * (place as u32 / 2));
    let halves = [0, 1].map(|half| (byte(half) | byte(half + 2) | byte(half + 4) | byte(half + 6)).to());
    let negated_sums = by_place.into_iter().fold(Vector::zero(), Vector::int_sub).int_to_float();
    let step = largest.first() / 127.0;
    Chunk { halves, negated_sums: negated_sums.to(), step, negated_total: negated_sums.sum() * step, padding: [0.0; 2] }
}

#[inline(always)]
fn unpack(codes: Vector, mask: Vector) -> [Vector; 2] {
    [codes & mask, codes.shift_right(4) & mask]
}

impl Blocks<'_> {
    /// One row times `output.len()` columns from `first`.
    pub fn times_rounded_row(&self, row: &[Chunk], first: usize, output: &mut [f32]) {
        // In stretches, so that V8 gets a call at which to switch to optimised code.
        for (index, output) in output.chunks_mut(64).enumerate() {
            self.column_quads(row, first + 64 * index, output);
        }
    }

    #[inline(never)]
    fn column_quads(&self, row: &[Chunk], first: usize, output: &mut [f32]) {
        let (blocks, shift) = (self.layout.blocks(), (self.layout.block / CHUNK).ilog2());
        let (end, default_zero) = (first + output.len(), self.layout.default_zero());
        assert!((end * blocks * 16) << shift <= self.codes.len() && row.len() <= blocks << shift);
        assert!(end * blocks <= self.scales.len() && self.zeros.is_none_or(|zeros| end * blocks <= zeros.len()));
        let (zeros, zero_mask) = self.zeros.map_or((&raw const default_zero, 0), |zeros| (zeros.as_ptr(), usize::MAX));
        let mask = constant!(f32::from_bits(0x0f0f_0f0f));
        for (quad, output) in output.chunks_mut(4).enumerate() {
            let starts = [0, 1, 2, 3].map(|lane| ((first + 4 * quad + lane).min(end - 1) * blocks) << shift);
            let mut totals = [Vector::zero(); 4];
            for (index, chunk) in row.iter().enumerate() {
                let (inputs, step) = (chunk.halves.each_ref().map(Vector::load), Vector::splat(chunk.step));
                for lane in 0..4 {
                    let (at, entry) = (starts[lane] + index, (starts[lane] + index) >> shift);
                    // SAFETY: the assertions above cover every chunk of every column up to `end`.
                    let (codes, scale, zero) = unsafe {
                        let codes = self.codes.as_ptr().cast::<Vector>().add(at).read_unaligned();
                        (codes, *self.scales.get_unchecked(entry), *zeros.add(entry & zero_mask))
                    };
                    let [low, high] = unpack(codes, mask);
                    let sums = Vector::zero().add_byte_dot(inputs[0], low).add_byte_dot(inputs[1], high);
                    let sums = Vector::splat(zero).mul_add(Vector::load(&chunk.negated_sums), sums.int_to_float());
                    totals[lane] = sums.mul_add(Vector::splat(scale) * step, totals[lane]);
                }
            }
            let [a, b, c, d] = Vector::transpose(totals);
            ((a + b) + (c + d)).store_partial(output);
        }
    }

    /// Unpacks `count` columns from `first`, a slab for each chunk.
    #[inline(never)]
    pub fn unpack_panel(&self, first: usize, count: usize, slabs: &mut [Slab]) {
        let (blocks, shift) = (self.layout.blocks(), (self.layout.block / CHUNK).ilog2());
        let (codes, mask) = (self.codes.as_chunks::<16>().0, constant!(f32::from_bits(0x0f0f_0f0f)));
        for vector in 0..VECTORS {
            let starts = [0, 1, 2, 3].map(|lane| ((first + (4 * vector + lane).min(count - 1)) * blocks) << shift);
            for (index, slab) in slabs.iter_mut().enumerate() {
                let words = Vector::transpose(starts.map(|start| Vector::load(&codes[start + index])));
                for (word, codes) in words.into_iter().enumerate() {
                    [slab.codes[word][vector], slab.codes[4 + word][vector]] = unpack(codes, mask).map(Vector::to);
                }
                let gather = |table: &[f32]| Vector::load(&starts.map(|start| table[(start + index) >> shift]));
                let (scales, zeros) = (gather(self.scales), self.zeros.map_or(constant!(8.0), gather));
                (slab.scales[vector], slab.offsets[vector]) = (scales.to(), (scales * zeros).to());
            }
        }
    }
}

/// Writes the first `count` columns of each of `rows` times a panel to rows of `output` that are `stride` apart.
pub fn times_panel(rows: &[Chunk], slabs: &[Slab], count: usize, output: &mut [f32], stride: usize) {
    let last = rows.len() / slabs.len() - 1;
    for first in (0..=last).step_by(HEIGHT) {
        let mut totals = [[Vector::zero(); VECTORS]; HEIGHT];
        tile([0, 1, 2].map(|row| &rows[(first + row).min(last) * slabs.len()..]), slabs, &mut totals);
        for (row, totals) in (first..=last).zip(&totals) {
            let targets = output[row * stride..][..count].chunks_mut(4);
            targets.zip(totals).for_each(|(floats, total)| total.store_partial(floats));
        }
    }
}

/// The integer sums fill the registers, so the totals stay in memory.
#[inline(never)]
fn tile(rows: [&[Chunk]; HEIGHT], slabs: &[Slab], totals: &mut [[Vector; VECTORS]; HEIGHT]) {
    assert!(rows.iter().all(|row| row.len() >= slabs.len()));
    let totals = std::hint::black_box(totals);
    for (index, slab) in slabs.iter().enumerate() {
        // SAFETY: the assertion above.
        let chunks = rows.map(|row| unsafe { row.get_unchecked(index) });
        let mut sums = [[Vector::zero(); VECTORS]; HEIGHT];
        // A count that the compiler cannot see, as V8 spills the sums if this loop is unrolled.
        for (word, codes) in slab.codes.iter().enumerate().take(std::hint::black_box(8)) {
            let codes = codes.each_ref().map(Vector::load);
            for row in 0..HEIGHT {
                let inputs = Vector::splat_bits(chunks[row].halves.as_flattened()[word]);
                sums[row] = std::array::from_fn(|vector| sums[row][vector].add_byte_dot(inputs, codes[vector]));
            }
        }
        for row in 0..HEIGHT {
            let (step, negated_total) = (Vector::splat(chunks[row].step), Vector::splat(chunks[row].negated_total));
            for vector in 0..VECTORS {
                let total = Vector::load(&slab.offsets[vector]).mul_add(negated_total, totals[row][vector]);
                let scaled = sums[row][vector].int_to_float() * step;
                totals[row][vector] = scaled.mul_add(Vector::load(&slab.scales[vector]), total);
            }
        }
    }
}
