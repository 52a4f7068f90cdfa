//! Loops along contiguous rows of floats: reductions, norms, softmax, and products with a single row.

use crate::math;
use crate::simd::Vector;
use std::ops::Add;
use weft_graph::Attention;

/// Reduces a row. `neutral` must leave `step` unchanged, and `join` merges partial results.
#[inline(always)]
pub fn fold(
    row: &[f32],
    neutral: f32,
    step: impl Fn(Vector, Vector) -> Vector,
    join: impl Fn(Vector, Vector) -> Vector,
) -> f32 {
    fold_from(row, Vector::splat(neutral), neutral, step, join)
}

/// Four running results hide the latency of `step`, and lessen rounding. `filler` pads the last vector.
#[inline(never)]
fn fold_from(
    row: &[f32],
    start: Vector,
    filler: f32,
    step: impl Fn(Vector, Vector) -> Vector,
    join: impl Fn(Vector, Vector) -> Vector,
) -> f32 {
    let mut totals = [start; 4];
    let (whole, rest) = row.as_chunks::<16>();
    for chunk in whole {
        let vectors: [Vector; 4] = bytemuck::must_cast(*chunk);
        totals = std::array::from_fn(|index| step(totals[index], vectors[index]));
    }
    let total = join(join(totals[0], totals[1]), join(totals[2], totals[3]));
    rest.chunks(4).fold(total, |total, floats| step(total, Vector::load_partial(floats, filler))).fold(join).first()
}

/// Long rows are summed in stretches, so that the running total does not swamp what is added to it.
fn in_stretches(row: &[f32], sum: impl Fn(&[f32]) -> f32) -> f32 {
    row.chunks(4096).map(|stretch| f64::from(sum(stretch))).sum::<f64>() as f32
}

pub fn sum(row: &[f32]) -> f32 {
    in_stretches(row, |stretch| fold(stretch, 0.0, Vector::add, Vector::add))
}

/// Writes `operation` of each vector of `source` and the same vector of `target`.
#[inline(never)]
pub fn zip(source: &[f32], target: &mut [f32], operation: impl Fn(Vector, Vector) -> Vector) {
    let ((whole, rest), (whole_target, rest_target)) =
        (source.as_chunks::<4>(), target[..source.len()].as_chunks_mut::<4>());
    for (source, target) in whole.iter().zip(whole_target) {
        *target = operation(Vector::load(source), Vector::load(target)).to();
    }
    if !rest.is_empty() {
        operation(Vector::load_partial(rest, 0.0), Vector::load_partial(rest_target, 0.0)).store_partial(rest_target);
    }
}

pub fn add_to(source: &[f32], target: &mut [f32]) {
    zip(source, target, Vector::add);
}

pub fn add_scaled(source: &[f32], factor: f32, target: &mut [f32]) {
    let factor = Vector::splat(factor);
    zip(source, target, move |value, total| value.mul_add(factor, total));
}

#[inline(never)]
pub fn scale(row: &mut [f32], factor: f32) {
    row.iter_mut().for_each(|value| *value *= factor);
}

/// Replaces each value with `cap * tanh(value * factor)`.
#[inline(never)]
pub fn softcap(row: &mut [f32], factor: f32, cap: f32) {
    let (factor, cap) = (Vector::splat(factor), Vector::splat(cap));
    let capped = |value: Vector| math::tanh(value * factor) * cap;
    let (whole, rest) = row.as_chunks_mut::<4>();
    whole.iter_mut().for_each(|floats| *floats = capped(Vector::load(floats)).to());
    if !rest.is_empty() {
        capped(Vector::load_partial(rest, 0.0)).store_partial(rest);
    }
}

/// `(source - shift) * factor`.
fn rescale(source: &[f32], shift: f32, factor: f32, target: &mut [f32]) {
    let (shift, factor) = (Vector::splat(shift), Vector::splat(factor));
    zip(source, target, move |value, _| (value - shift) * factor);
}

pub fn normalize(row: &[f32], epsilon: f32, center: bool, target: &mut [f32]) {
    let mean = if center { sum(row) / row.len() as f32 } else { 0.0 };
    let means = Vector::splat(mean);
    let add_square = move |total: Vector, value: Vector| (value - means).mul_add(value - means, total);
    let squares = in_stretches(row, |stretch| fold_from(stretch, Vector::zero(), mean, add_square, Vector::add));
    rescale(row, mean, 1.0 / (squares / row.len() as f32 + epsilon).sqrt(), target);
}

/// The largest value, ignoring NaN.
pub fn largest(row: &[f32]) -> f32 {
    fold(row, f32::NEG_INFINITY, Vector::at_least, Vector::at_least)
}

/// Replaces each value with `e^((value - largest) * factor)`, and gives their sum. `factor` is positive.
#[inline(never)]
pub fn exponentiate(row: &mut [f32], largest: f32, factor: f32) -> f32 {
    let (largest, factor) = (Vector::splat(largest), Vector::splat(factor));
    let power = |value: Vector| math::exp_of_negative((value - largest) * factor);
    let (whole, rest) = row.as_chunks_mut::<4>();
    let mut total = Vector::zero();
    for floats in whole {
        let powers = power(Vector::load(floats));
        *floats = powers.to();
        total = total + powers;
    }
    if !rest.is_empty() {
        let powers = power(Vector::load_partial(rest, f32::NEG_INFINITY));
        powers.store_partial(rest);
        total = total + powers;
    }
    total.sum()
}

pub fn softmax(row: &[f32], log: bool, target: &mut [f32]) {
    let largest = largest(row);
    super::copy::copy_run(bytemuck::must_cast_slice(row), bytemuck::must_cast_slice_mut(target));
    let total: f32 = target.chunks_mut(4096).map(|stretch| exponentiate(stretch, largest, 1.0)).sum();
    if log {
        let (largest, shift) = (Vector::splat(largest), math::log(Vector::splat(total)));
        zip(row, target, move |value, _| value - largest - shift);
    } else {
        scale(target, 1.0 / total);
    }
}

/// `row` times a matrix whose columns are contiguous and start `stride` apart.
#[inline(never)]
pub fn times_columns(row: &[f32], matrix: &[f32], stride: usize, output: &mut [f32]) {
    let last = output.len() - 1;
    let (whole, rest) = row.as_chunks::<4>();
    for (group, output) in output.chunks_mut(4).enumerate() {
        let columns =
            [0, 1, 2, 3].map(|lane| matrix[(4 * group + lane).min(last) * stride..][..row.len()].as_chunks::<4>());
        let mut sums = [Vector::zero(); 4];
        for (index, values) in whole.iter().enumerate() {
            let values = Vector::load(values);
            sums = std::array::from_fn(|lane| values.mul_add(Vector::load(&columns[lane].0[index]), sums[lane]));
        }
        if !rest.is_empty() {
            let values = Vector::load_partial(rest, 0.0);
            sums = std::array::from_fn(|lane| values.mul_add(Vector::load_partial(columns[lane].1, 0.0), sums[lane]));
        }
        let [a, b, c, d] = Vector::transpose(sums);
        ((a + b) + (c + d)).store_partial(output);
    }
}

/// `row` times a matrix whose rows are contiguous and start `stride` apart.
#[inline(never)]
pub fn times_rows(row: &[f32], matrix: &[f32], stride: usize, output: &mut [f32]) {
    super::convert::fill(output, 0.0);
    let width = output.len();
    let (groups, rest) = row.as_chunks::<4>();
    // Four rows at a time, so that the output is loaded and stored a quarter as often.
    for (group, factors) in groups.iter().enumerate() {
        let lines = [0, 1, 2, 3].map(|line| matrix[(4 * group + line) * stride..][..width].as_chunks::<4>());
        let factors = factors.map(Vector::splat);
        let combine = |[a, b, c, d]: [Vector; 4], total: Vector| {
            a.mul_add(factors[0], b * factors[1]) + c.mul_add(factors[2], d.mul_add(factors[3], total))
        };
        let (whole, tail) = output.as_chunks_mut::<4>();
        for (index, totals) in whole.iter_mut().enumerate() {
            *totals = combine(lines.map(|line| Vector::load(&line.0[index])), Vector::load(totals)).to();
        }
        if !tail.is_empty() {
            combine(lines.map(|line| Vector::load_partial(line.1, 0.0)), Vector::load_partial(tail, 0.0))
                .store_partial(tail);
        }
    }
    for (line, &factor) in (4 * groups.len()..).zip(rest) {
        add_scaled(&matrix[line * stride..][..width], factor, output);
    }
}

/// Adds `count` runs of `length` floats.
#[inline(never)]
pub fn add_strided(
    source: &[f32],
    source_stride: usize,
    target: &mut [f32],
    target_stride: usize,
    count: usize,
    length: usize,
) {
    for index in 0..count {
        let (source, target) =
            (&source[index * source_stride..][..length], &mut target[index * target_stride..][..length]);
        target.iter_mut().zip(source).for_each(|(total, value)| *total += value);
    }
}

/// Turns one query's scores into weights, and gives the total that they have yet to be divided by.
pub fn weigh(scores: &mut [f32], mask: Option<&[f32]>, sink: Option<f32>, options: &Attention) -> f32 {
    // The scale is applied by the first loop that can take it.
    let mut factor = options.scale;
    if options.softcap != 0.0 {
        softcap(scores, factor / options.softcap, options.softcap);
        factor = 1.0;
    }
    if let Some(mask) = mask {
        let factors = Vector::splat(factor);
        zip(mask, scores, move |mask, score| score.mul_add(factors, mask));
        factor = 1.0;
    } else if factor <= 0.0 || sink.is_some() && factor != 1.0 {
        scale(scores, factor);
        factor = 1.0;
    }
    let mut sink = [sink.unwrap_or(f32::NEG_INFINITY)];
    let largest = self::largest(scores).max(sink[0]);
    if options.zero_masked_rows
        && largest == f32::NEG_INFINITY
        && !scores.iter().chain(&sink).any(|score| score.is_nan())
    {
        crate::convert::fill(scores, 0.0);
        return 1.0;
    }
    let total = exponentiate(scores, largest, factor);
    if options.has_sinks { total + exponentiate(&mut sink, largest, factor) } else { total }
}
