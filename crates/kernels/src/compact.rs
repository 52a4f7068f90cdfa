//! Weights that stay in sixteen or four bits, in the order of float panels, and become floats a few panels at a time.

use crate::gemm::{Arithmetic, Panels};
use crate::math::{constant, from_half};
use crate::simd::Vector;
use weft_graph::{Compact, DType, Levels, Result, Tensor};

/// How the bits stand for floats.
#[derive(Clone, Copy, PartialEq)]
pub enum Code {
    Float16,
    Bfloat16,
    /// With a scale for each so many rows of a column.
    Levels {
        block: usize,
    },
}

/// Before float16 weights: whether they are plain, which is finite and seldom subnormal. Before levels: the two that
/// each byte stands for.
const HEADER: usize = 256 * size_of::<[f32; 2]>();

/// A matrix in its packed form: the header, then the panels. A panel of levels has its scales before each block.
#[derive(Clone, Copy, PartialEq)]
pub struct Matrix {
    pub code: Code,
    pub depth: usize,
    pub columns: usize,
}

impl Code {
    pub fn of(compact: &Compact) -> Code {
        match compact {
            Compact::Halves(halves) if halves.dtype() == DType::F16 => Code::Float16,
            Compact::Halves(_) => Code::Bfloat16,
            Compact::Levels(levels) => Code::Levels { block: levels.block },
        }
    }
}

/// The first column and the width of each panel.
fn panels(columns: usize) -> impl Iterator<Item = (usize, usize)> {
    let of_kind = |(first, width, count)| (0..count).map(move |panel| (first + panel * width, width));
    Panels::new(columns).kinds(Arithmetic::Float).into_iter().flat_map(of_kind)
}

impl Matrix {
    fn column_bytes(self) -> usize {
        match self.code {
            Code::Levels { block } => self.depth / 2 + self.depth / block * 4,
            _ => self.depth * 2,
        }
    }

    pub fn pack(self, source: &Compact) -> Result<Tensor> {
        let body = Panels::new(self.columns).padded_columns() * self.column_bytes();
        let mut packed = Tensor::zeros(DType::U8, &[HEADER + body])?;
        let (header, body) = packed.bytes_mut().split_at_mut(HEADER);
        match source {
            Compact::Halves(halves) => {
                let halves = halves.loaded()?;
                header[0] = are_plain(halves.view()).into();
                self.pack_halves(halves.view(), bytemuck::cast_slice_mut(body));
            }
            Compact::Levels(Levels { levels, codes, scales, block, .. }) => {
                let pairs = bytemuck::cast_slice_mut::<_, [f32; 2]>(header).iter_mut();
                pairs.enumerate().for_each(|(byte, pair)| *pair = [levels[byte >> 4], levels[byte & 15]]);
                self.pack_levels(codes.loaded()?.bytes(), &scales.loaded()?, *block, body);
            }
        }
        Ok(packed)
    }

    #[inline(never)]
    fn pack_halves(self, halves: &[u16], body: &mut [u16]) {
        for (first, width) in panels(self.columns) {
            let lines = body[first * self.depth..][..width * self.depth].chunks_exact_mut(width);
            for (line, row) in lines.zip(halves.chunks_exact(self.columns)) {
                line.iter_mut().zip(&row[first..]).for_each(|(packed, &half)| *packed = half);
            }
        }
    }

    /// A byte of the source has two rows of a column, and a packed one has two columns of a row.
    #[inline(never)]
    fn pack_levels(self, codes: &[u8], scales: &Tensor, block: usize, body: &mut [u8]) {
        let blocks = self.depth / block;
        for (first, width) in panels(self.columns) {
            let panel = &mut body[first * self.column_bytes()..][..width * self.column_bytes()];
            for (index, packed) in panel.chunks_exact_mut(width * (4 + block / 2)).enumerate() {
                let (own_scales, own_codes) = packed.split_at_mut(4 * width);
                let entry = |lane: usize| (first + lane).min(self.columns - 1) * blocks + index;
                for (lane, scale) in own_scales.as_chunks_mut().0.iter_mut().enumerate() {
                    *scale = (scales.float_at(entry(lane)) as f32).to_ne_bytes();
                }
                for pair in 0..width / 2 {
                    let [left, right] = [0, 1].map(|side| &codes[entry(2 * pair + side) * (block / 2)..]);
                    for (rows, (left, right)) in own_codes.chunks_exact_mut(width).zip(left.iter().zip(right)) {
                        (rows[pair], rows[width / 2 + pair]) = (left & 0xf0 | right >> 4, left << 4 | right & 0x0f);
                    }
                }
            }
        }
    }

    /// Writes the float panels of `count` columns from `first`, which are whole panels of the matrix.
    pub fn expand(self, packed: &[u8], first: usize, count: usize, floats: &mut [f32]) {
        let (header, body) = packed.split_at(HEADER);
        let body = &body[first * self.column_bytes()..];
        let floats = &mut floats[..Panels::new(count).padded_columns() * self.depth];
        match self.code {
            Code::Bfloat16 => widen(body, floats, |bits| bits.shift_left(16)),
            // The bits are those of a float that is 2^112 times too small. Multiplying a subnormal one may be slow.
            Code::Float16 if header[0] == 1 => {
                let (mask, factor) = (constant!(f32::from_bits(0x8fff_e000)), constant!(f32::from_bits(239 << 23)));
                widen(body, floats, move |bits| (bits.shift_left(13) & mask) * factor)
            }
            Code::Float16 => widen(body, floats, from_half),
            Code::Levels { block } => {
                let pairs = bytemuck::cast_slice(header).first_chunk().expect("the header has a pair for each byte");
                for (column, width) in panels(count) {
                    let look_up = if width == 8 { look_up::<2> } else { look_up::<3> };
                    let floats = &mut floats[column * self.depth..][..width * self.depth];
                    look_up(&body[column * self.column_bytes()..], pairs, block, floats);
                }
            }
        }
    }
}

#[inline(never)]
fn are_plain(halves: &[u16]) -> bool {
    let count = |is_counted: fn(u16) -> bool| halves.iter().filter(|&&bits| is_counted(bits & 0x7fff)).count();
    count(|size| size >= 0x7c00) == 0 && count(|size| (1..0x400).contains(&size)) <= halves.len() / 256
}

/// `convert` gets sign-extended lanes.
#[inline(never)]
fn widen(halves: &[u8], floats: &mut [f32], convert: impl Fn(Vector) -> Vector) {
    for (floats, halves) in floats.as_chunks_mut::<8>().0.iter_mut().zip(halves.as_chunks::<16>().0) {
        *floats = bytemuck::must_cast(Vector::load(halves).widen_shorts().map(&convert));
    }
}

/// One panel that is `VECTORS` wide.
#[inline(never)]
fn look_up<const VECTORS: usize>(panel: &[u8], pairs: &[u64; 256], block: usize, floats: &mut [f32]) {
    let rows = floats.as_chunks_mut::<4>().0.as_chunks_mut::<VECTORS>().0;
    for (rows, packed) in rows.chunks_exact_mut(block).zip(panel.chunks_exact(VECTORS * (16 + 2 * block))) {
        let (scales, codes) = packed.split_at(16 * VECTORS);
        let scales: [Vector; VECTORS] = std::array::from_fn(|at| Vector::load(&scales.as_chunks::<16>().0[at]));
        for (row, codes) in rows.iter_mut().zip(codes.as_chunks::<2>().0.as_chunks::<VECTORS>().0) {
            for at in 0..VECTORS {
                row[at] = (Vector::load(&codes[at].map(|byte| pairs[usize::from(byte)])) * scales[at]).to();
            }
        }
    }
}
