//! The recurrence of linear attention. A state's columns never meet, so a strip of them runs through the whole
//! sequence while it stays in the first-level cache.

use crate::rows::times_rows;
use crate::simd::Vector;
use crate::view::View;

/// Columns in a strip. Its update and its output then take eight registers.
pub const STRIP: usize = 16;

/// One row of a strip.
pub type Line = [[f32; 4]; STRIP / 4];

/// `key` times the decayed strip.
#[inline(never)]
pub fn recall(strip: &[Line], decay: &[f32], key: &[f32]) -> Line {
    let mut sums = [Vector::zero(); STRIP / 4];
    for ((line, &decay), &key) in strip.iter().zip(decay).zip(key) {
        let factor = Vector::splat(decay) * Vector::splat(key);
        sums = std::array::from_fn(|part| Vector::load(&line[part]).mul_add(factor, sums[part]));
    }
    sums.map(Vector::to)
}

/// Decays the strip and adds the outer product of `key` and `update`. Gives `query` times the result.
#[inline(never)]
pub fn advance(strip: &mut [Line], decay: &[f32], key: &[f32], update: &Line, query: &[f32]) -> Line {
    let (update, mut sums) = (update.each_ref().map(Vector::load), [Vector::zero(); STRIP / 4]);
    for (((line, &decay), &key), &query) in strip.iter_mut().zip(decay).zip(key).zip(query) {
        let [decay, key, query] = [decay, key, query].map(Vector::splat);
        for part in 0..STRIP / 4 {
            let state = update[part].mul_add(key, Vector::load(&line[part]) * decay);
            line[part] = state.to();
            sums[part] = state.mul_add(query, sums[part]);
        }
    }
    sums.map(Vector::to)
}

/// The first columns of `floats`, padded with zeros.
#[inline(always)]
pub fn load(floats: &[f32]) -> Line {
    bytemuck::must_cast::<[f32; STRIP], _>(match floats.first_chunk() {
        Some(whole) => *whole,
        None => std::array::from_fn(|column| floats.get(column).copied().unwrap_or(0.0)),
    })
}

/// Writes as many columns as `floats` has room for.
#[inline(always)]
pub fn store(line: &Line, floats: &mut [f32]) {
    match floats.first_chunk_mut::<STRIP>() {
        Some(whole) => *whole = bytemuck::must_cast(*line),
        None => floats.copy_from_slice(&line.as_flattened()[..floats.len()]),
    }
}

/// Takes the strip from column `first` of a matrix that is `width` wide.
#[inline(never)]
pub fn load_strip(matrix: &[f32], width: usize, first: usize, strip: &mut [Line]) {
    strip.iter_mut().zip(matrix.chunks_exact(width)).for_each(|(line, row)| *line = load(&row[first..]));
}

#[inline(never)]
pub fn store_strip(strip: &[Line], width: usize, first: usize, matrix: &mut [f32]) {
    strip.iter().zip(matrix.chunks_exact_mut(width)).for_each(|(line, row)| store(line, &mut row[first..]));
}

/// The node's inputs, each with a dense last axis, and their sizes.
pub struct Recurrence {
    pub views: Vec<View>,
    pub length: usize,
    pub heads: usize,
    pub depth: usize,
    pub width: usize,
    /// The output heads of each state.
    pub readers: usize,
}

impl Recurrence {
    /// The vector of one input that `head`, of `heads`, reads at a token.
    fn vector<'a>(&self, reads: &[&'a [u8]], input: usize, [item, token, head, heads]: [usize; 4]) -> &'a [f32] {
        let View { shape, strides, .. } = &self.views[input];
        let start = item * strides[0] + token * strides[1] + head / (heads / shape[2]) * strides[2];
        &self.views[input].floats(reads[input])[start..][..shape.get(3).copied().unwrap_or(1)]
    }

    pub fn head(&self, index: usize, reads: &[&[u8]], scratch: &mut [f32], output: &mut [f32]) {
        let Recurrence { length, heads, depth, width, readers, .. } = *self;
        let (item, head, area) = (index / heads, index % heads, depth * width);
        let (last, rest) = output.split_at_mut(area);
        let (y, history) = rest.split_at_mut(length * readers * width);
        let (strip, spread) = scratch.split_at_mut(depth * STRIP);
        let strip: &mut [Line] = bytemuck::cast_slice_mut(strip);
        for first in (0..width).step_by(STRIP) {
            load_strip(&self.views[3].floats(reads[3])[index * area..], width, first, strip);
            for (token, y) in y.chunks_exact_mut(readers * width).enumerate() {
                let now = |input| self.vector(reads, input, [item, token, head, heads]);
                let query = |reader| self.vector(reads, 0, [item, token, head * readers + reader, heads * readers]);
                let (key, mut update, mut decay) = (now(1), load(&now(2)[first..]), now(4));
                if let [factor] = *decay {
                    spread[..depth].fill(factor);
                    decay = spread;
                }
                if self.views.len() > 5 {
                    let (beta, recalled) = (now(5)[0], recall(strip, decay, key));
                    let pairs = update.as_flattened_mut().iter_mut().zip(recalled.as_flattened());
                    pairs.for_each(|(value, recalled)| *value = beta * (*value - recalled));
                }
                store(&advance(strip, decay, key, &update, query(0)), &mut y[first..width]);
                for reader in 1..readers {
                    let target = &mut y[reader * width..][first..width.min(first + STRIP)];
                    times_rows(query(reader), bytemuck::cast_slice(strip), STRIP, target);
                }
                if !history.is_empty() {
                    store_strip(strip, width, first, &mut history[token * area..]);
                }
            }
            store_strip(strip, width, first, last);
        }
    }
}
