//! The recurrence of linear attention. A state's columns never meet, so a strip of them runs through the whole
//! sequence while it stays in the first-level cache.

use super::simd::Vector;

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
