//! `AffineGrid`, which computes places in an image, and `Col2Im`, which adds blocks to theirs.

use super::conv::window;
use super::tools::{Size, cast_like, of_rank, pick, reshape};
use crate::families::common::{along, count_to, host, widened};
use crate::table::op;
use crate::{Node, Operator};
use weft_graph::{
    Binary, Builder, Fact, Result, Sweep, Tensor, Unary, Value, bail, checked_count, ensure, error, try_filled,
};

pub const OPERATORS: &[Operator] = &[op("AffineGrid", 20, affine_grid), op("Col2Im", 18, columns_to_image)];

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
