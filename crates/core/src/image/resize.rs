//! Bilinear resampling whose filter widens when shrinking, so that every source pixel counts. This is what Pillow and
//! torchvision do, and so what most models were trained on. A vector holds one pixel's four channels.

use super::{Picture, RGBA};
use bytemuck::cast_slice_mut;
use std::arch::wasm32::*;

/// The source pixels behind one output pixel, along one axis.
struct Taps {
    first: usize,
    weights: Vec<f32>,
}

fn taps(from: usize, to: usize) -> Vec<Taps> {
    let scale = from as f64 / to as f64;
    let radius = scale.max(1.0);
    let taps_at = |index: usize| {
        let centre = (index as f64 + 0.5) * scale;
        let (first, end) = ((centre - radius + 0.5) as usize, from.min((centre + radius + 0.5) as usize));
        let weight = |source: usize| (1.0 - (source as f64 + 0.5 - centre).abs() / radius).max(0.0);
        let total: f64 = (first..end).map(weight).sum();
        Taps { first, weights: (first..end).map(|source| (weight(source) / total) as f32).collect() }
    };
    (0..to).map(taps_at).collect()
}

pub struct Resizer<'a> {
    picture: &'a Picture,
    rows: Vec<Taps>,
    columns: Vec<Taps>,
    source_row: Vec<u32>,
    /// A row of the output's height and the source's width.
    blend: Vec<v128>,
}

impl<'a> Resizer<'a> {
    pub fn new(picture: &'a Picture, width: usize, height: usize) -> Resizer<'a> {
        Resizer {
            picture,
            rows: taps(picture.height, height),
            columns: taps(picture.width, width),
            source_row: vec![0; picture.width],
            blend: vec![f32x4_splat(0.0); picture.width],
        }
    }

    /// Gives one row of the output as RGBA bytes.
    pub fn fill_row(&mut self, row: usize, output: &mut [u8]) {
        let Taps { first, weights } = &self.rows[row];
        self.blend.fill(f32x4_splat(0.0));
        for (source, &weight) in (*first..).zip(weights) {
            self.picture.read(source * self.picture.width, cast_slice_mut(&mut self.source_row));
            let weight = f32x4_splat(weight);
            for (sum, &pixel) in self.blend.iter_mut().zip(&self.source_row) {
                *sum = f32x4_add(*sum, f32x4_mul(widen(pixel), weight));
            }
        }
        for (pixel, Taps { first, weights }) in output.as_chunks_mut::<RGBA>().0.iter_mut().zip(&self.columns) {
            let mut sum = f32x4_splat(0.0);
            for (&source, &weight) in self.blend[*first..].iter().zip(weights) {
                sum = f32x4_add(sum, f32x4_mul(source, f32x4_splat(weight)));
            }
            *pixel = round(sum).to_le_bytes();
        }
    }
}

#[inline(always)]
fn widen(pixel: u32) -> v128 {
    f32x4_convert_i32x4(u32x4_extend_low_u16x8(u16x8_extend_low_u8x16(u32x4_splat(pixel))))
}

#[inline(always)]
fn round(pixel: v128) -> u32 {
    let whole = i32x4_trunc_sat_f32x4(f32x4_add(pixel, f32x4_splat(0.5)));
    let halves = i16x8_narrow_i32x4(whole, whole);
    u32x4_extract_lane::<0>(u8x16_narrow_i16x8(halves, halves))
}
