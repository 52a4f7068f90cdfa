//! Operators that read or write an image at computed places.

use super::conv::{conv_settings, window};
use super::grid_sample::MAX_SAMPLED_AXES;
use super::tools::{Size, cast_like, combine, of_rank, on_axis, pick, pixels_of, reshape, trailing};
use crate::families::common::{along, count_to, host, widened};
use crate::table::op;
use crate::{Node, Operator};
use weft_graph::{
    Binary, Builder, Fact, Prim, Result, Sweep, Tensor, Unary, Value, Window, bail, checked_count, ensure, error,
    try_filled,
};
use weft_kernels::doubles::add_scaled;

pub const OPERATORS: &[Operator] =
    &[op("AffineGrid", 20, affine_grid), op("DeformConv", 19, deform_conv), op("Col2Im", 18, columns_to_image)];

/// The pixels that a point is interpolated from, and their weights, with zeros beyond the edges. It is
/// built an axis at a time.
#[derive(Default)]
struct Sampler {
    taps: Vec<(usize, f64)>,
}

impl Sampler {
    fn restart(&mut self, weight: f64) {
        self.taps.clear();
        self.taps.push((0, weight));
    }

    fn narrow(&mut self, size: usize, position: f64) {
        let (first, outer) = (position.floor(), self.taps.len());
        for source in [first, first + 1.0].into_iter().filter(|source| (0.0..size as f64).contains(source)) {
            let weight = 1.0 - (source - position).abs();
            for at in 0..outer {
                self.taps.push((self.taps[at].0 * size + source as usize, self.taps[at].1 * weight));
            }
        }
        self.taps.drain(..outer);
    }
}

fn affine_grid(node: &Node, b: &mut Builder) -> Result<Value> {
    let align_corners = node.get("align_corners", false)?;
    let build = move |b: &mut Builder, inputs: &[Value]| {
        let (theta, size) = (of_rank(b, inputs[0], 3, "theta")?, inputs[1]);
        let axes @ 2..=3 = b.fact(size).count().value().unwrap_or(0) - 2 else { bail!("size needs 4 or 5 entries") };
        let wide = widened(b, theta)?;
        let rows = [&[Size::Of(theta, 0)], &[Size::Is(1); 3][..axes as usize], &[Size::Is(axes), Size::Is(axes + 1)]];
        let matrices = reshape(b, wide, &rows.concat())?;
        let mut grid = pick(b, matrices, -1, axes)?;
        // Column 0 belongs to the last axis.
        for column in 0..axes {
            let length = pick(b, size, 0, axes + 1 - column)?;
            let places = count_to(b, length)?;
            let places = cast_like(b, places, wide)?;
            let places = along(b, places, column as usize + 1)?;
            let length = cast_like(b, length, wide)?;
            let span = b.binary_scalar(Binary::Sub, length, f64::from(u8::from(align_corners)))?;
            let span = b.binary_scalar(Binary::Max, span, 1.0)?;
            let doubled = b.unary(Unary::Affine(2.0, 1.0), places)?;
            let centered = b.binary(Binary::Sub, doubled, length)?;
            let (fractions, factors) = (b.binary(Binary::Div, centered, span)?, pick(b, matrices, -1, column)?);
            let term = b.binary(Binary::Mul, fractions, factors)?;
            grid = b.binary(Binary::Add, grid, term)?;
        }
        Ok(vec![cast_like(b, grid, theta)?])
    };
    let inputs: [Value; 2] = node.inputs()?;
    Ok(match b.fact(inputs[1]).count().value() {
        Some(_) => build(b, &inputs)?[0],
        None => b.deferred(&inputs, vec![Fact::new(b.dtype(inputs[0]), None)], build)?[0],
    })
}

/// For each axis, its sweep and where a flat tap of a flat window lies along it.
fn tap_positions(sweeps: &[Sweep], window: usize, tap: usize) -> impl Iterator<Item = (&Sweep, i64)> {
    let mut strides =
        sweeps.iter().fold((1, 1), |(windows, taps), sweep| (windows * sweep.output, taps * sweep.kernel));
    sweeps.iter().map(move |sweep| {
        strides = (strides.0 / sweep.output, strides.1 / sweep.kernel);
        (sweep, sweep.position(window / strides.0 % sweep.output, tap / strides.1 % sweep.kernel))
    })
}

/// Samples `x` under every tap of every window: `[batch, taps, windows, channels]`.
fn deformed_columns(inputs: &[Tensor], window: &Window, groups: usize) -> Result<Tensor> {
    let (x, kernel, offsets) = (inputs[0].shape(), listed_sizes(&inputs[1])?, inputs[2].shape());
    let fits = (1..=MAX_SAMPLED_AXES).contains(&kernel.len()) && x.len() == kernel.len() + 2;
    ensure!(fits && x[1] % groups == 0, "an input of shape {x:?} does not suit the weights and offset_group");
    window.check(kernel.len())?;
    let sweeps = window.sweeps(&x[2..], &kernel, false)?;
    let (taps, outputs) = (kernel.iter().product(), Vec::from_iter(sweeps.iter().map(|sweep| sweep.output)));
    let per_tap = |count| Ok([&[x[0], checked_count(&[groups, taps, count], 1)?], &outputs[..]].concat());
    let expected: Vec<usize> = per_tap(kernel.len())?;
    ensure!(offsets == expected, "the shape of the offsets is {offsets:?}, but should be {expected:?}");
    let mask_shape = per_tap(1)?;
    ensure!(inputs.get(3).is_none_or(|mask| mask.shape() == mask_shape), "the mask's shape should be {mask_shape:?}");

    let (plane, windows, members): (usize, usize, _) =
        (x[2..].iter().product(), outputs.iter().product(), x[1] / groups);
    let shape = [x[0], taps, windows, x[1]];
    let (values, mut columns) = (pixels_of(&inputs[0])?, try_filled(0.0, checked_count(&shape, 8)?)?);
    let mut sampler = Sampler::default();
    for index in 0..mask_shape.iter().product() {
        let (row, window) = (index / windows, index % windows);
        sampler.restart(inputs.get(3).map_or(1.0, |mask| mask.float_at(index)));
        for (axis, (sweep, position)) in tap_positions(&sweeps, window, row % taps).enumerate() {
            let offset = inputs[2].float_at((row * kernel.len() + axis) * windows + window);
            sampler.narrow(sweep.input, position as f64 + offset);
        }
        let (image, first) = (row / taps / groups, row / taps % groups * members);
        let sums = &mut columns[((image * taps + row % taps) * windows + window) * x[1] + first..][..members];
        for &(pixel, weight) in &sampler.taps {
            add_scaled(&values[(image * plane + pixel) * x[1] + first..], weight, sums);
        }
    }
    Tensor::from_floats(inputs[0].dtype(), &shape, &columns)
}

fn deform_conv(node: &Node, b: &mut Builder) -> Result<Value> {
    let [x, weights, offsets] = node.inputs()?;
    let ((window, groups), offset_groups) = (conv_settings(node, b, weights)?, node.get("offset_group", 1usize)?);
    ensure!(groups > 0 && offset_groups > 0, "group and offset_group must be positive");
    let inputs = Vec::from_iter([x, trailing(b, weights, 2)?, offsets].into_iter().chain(node.optional(4)));
    let output = Fact::ranked(b.dtype(x), 4);
    let columns = host(b, &inputs, output, move |inputs| deformed_columns(inputs, &window, offset_groups))?;
    let columns = b.transpose(columns, &[0, 3, 1, 2])?;
    let rows = b.add(Prim::Flatten { axis: 1 }, &[weights])?;
    let (groups, depth) = (Size::Is(groups as i64), Size::Of(rows, 1));
    let rows = reshape(b, rows, &[groups, Size::Is(-1), depth])?;
    let columns = reshape(b, columns, &[Size::Of(x, 0), groups, depth, Size::Of(columns, 3)])?;
    let (y, spatial) = (b.add(Prim::MatMul, &[rows, columns])?, trailing(b, offsets, 2)?);
    let y = reshape(b, y, &[Size::Of(x, 0), Size::Of(weights, 0), Size::List(spatial)])?;
    let bias = node.optional(3).map(|bias| on_axis(b, bias, y, 1)).transpose()?;
    combine(b, Binary::Add, y, bias)
}

fn listed_sizes(list: &Tensor) -> Result<Vec<usize>> {
    let size = |&size: &i64| usize::try_from(size).map_err(|_| error!("{size} is not a valid size"));
    list.to_ints()?.iter().map(size).collect()
}

fn columns_to_image(node: &Node, b: &mut Builder) -> Result<Value> {
    let (window, inputs @ [x, image, _]) = (window(node)?, node.inputs()?);
    let sums = host(b, &inputs, Fact::ranked(b.dtype(x), 3), move |inputs| {
        let (image, kernel) = (listed_sizes(&inputs[1])?, listed_sizes(&inputs[2])?);
        ensure!(image.len() == kernel.len(), "image_shape and block_shape differ in length");
        let (plane, taps) = (checked_count(&image, 1)?, checked_count(&kernel, 1)?);
        window.check(kernel.len())?;
        let sweeps = window.sweeps(&image, &kernel, false)?;
        let windows = checked_count(&Vec::from_iter(sweeps.iter().map(|sweep| sweep.output)), 1)?;
        let shape = match *inputs[0].shape() {
            [batch, rows, given] if rows % taps == 0 && given == windows => [batch, rows / taps, plane],
            ref shape => bail!("shape {shape:?} does not hold {windows} blocks of {taps} elements"),
        };
        let mut sums = try_filled(0.0, checked_count(&shape, 8)?)?;
        for (index, value) in inputs[0].to_floats()?.into_iter().enumerate() {
            let row = index / windows;
            let target = tap_positions(&sweeps, index % windows, row % taps)
                .try_fold(row / taps, |outer, (sweep, at)| {
                    (0..sweep.input as i64).contains(&at).then(|| outer * sweep.input + at as usize)
                });
            if let Some(target) = target {
                sums[target] += value;
            }
        }
        Tensor::from_floats(inputs[0].dtype(), &shape, &sums)
    })?;
    reshape(b, sums, &[Size::Of(x, 0), Size::Of(sums, 1), Size::List(image)])
}
