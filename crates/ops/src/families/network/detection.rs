//! The box operators of object detectors. Coordinates are worked out in float32, as the models' own runtimes do, since
//! rounding decides which samples and boxes are taken.

use crate::families::common::host;
use crate::table::op;
use crate::{Node, Operator};
use std::collections::BinaryHeap;
use std::ops::Range;
use weft_graph::{
    Builder, DType, Dim, Fact, Prim, Result, Tensor, Value, bail, checked_count, ensure, error, reference, try_collect,
    try_filled, try_with_capacity,
};
use weft_kernels::doubles::add_scaled;

pub const OPERATORS: &[Operator] =
    &[op("RoiAlign", 10, roi_align), op("MaxRoiPool", 1, max_roi_pool), op("NonMaxSuppression", 10, suppress)];

/// The most samples along one side of one bin of `RoiAlign`. Real models take a few.
const MAX_SAMPLES: usize = 1024;

/// Takes a box, the height and width of its image, the image, and room for the bins. Both are channels last.
type RegionPool<'a> = &'a dyn Fn([f32; 4], [usize; 2], &[f64], &mut [f64]) -> Result<()>;

/// The elements of `[batch, channels, spatial..]` with each pixel's channels together, so that they are sampled at once.
fn pixels_of(x: &Tensor) -> Result<Vec<f64>> {
    let order = [0].into_iter().chain(2..x.rank()).chain([1]).collect();
    reference::evaluate(&Prim::Transpose { permutation: Some(order) }, vec![x.clone()])?[0].to_floats()
}

/// Pools each region to `bins`, with the channels last. `regions` holds each one's batch index and its box.
fn pool_regions(
    x: &Tensor,
    regions: &mut dyn ExactSizeIterator<Item = (i64, [f32; 4])>,
    bins: [usize; 2],
    pool: RegionPool,
) -> Result<Tensor> {
    let &[batch, channels, height @ (1..), width @ (1..)] = x.shape() else {
        bail!("it needs images with four axes and some pixels, not shape {:?}", x.shape())
    };
    let shape = [regions.len(), bins[0], bins[1], channels];
    let (values, mut y) = (pixels_of(x)?, try_filled(0.0, checked_count(&shape, 8)?)?);
    let size = channels * height * width;
    for ((image, corners), y) in regions.zip(y.chunks_mut((channels * bins[0] * bins[1]).max(1))) {
        ensure!((0..batch as i64).contains(&image), "batch index {image} is out of range for {batch} images");
        pool(corners, [height, width], &values[image as usize * size..][..size], y)?;
    }
    Tensor::from_floats(x.dtype(), &shape, &y)
}

fn pooled_fact(b: &Builder, x: Value, rois: Value, bins: [usize; 2]) -> Fact {
    Fact::new(b.dtype(x), Some(vec![b.fact(rois).dim(0), bins[0].into(), bins[1].into(), b.fact(x).dim(1)]))
}

fn corners(boxes: &Tensor, first: usize) -> [f32; 4] {
    [0, 1, 2, 3].map(|offset| boxes.float_at(first + offset) as f32)
}

/// A sample's two neighbours along one axis, with their weights.
type Neighbours = [(usize, f64); 2];

fn neighbours(position: f32, size: usize) -> Neighbours {
    if !(-1.0..=size as f32).contains(&position) {
        return [(0, 0.0); 2];
    }
    let position = f64::from(position).clamp(0.0, (size - 1) as f64);
    [(position as usize, 1.0 - position.fract()), ((position as usize + 1).min(size - 1), position.fract())]
}

fn roi_align(node: &Node, b: &mut Builder) -> Result<Value> {
    let mut modes = [("half_pixel", true), ("output_half_pixel", false)];
    modes.rotate_left(usize::from(node.opset < 16));
    let is_half_pixel = node.choice("coordinate_transformation_mode", &modes)?;
    let is_max = node.choice("mode", &[("avg", false), ("max", true)])?;
    let bins: [usize; 2] = [node.get("output_height", 1)?, node.get("output_width", 1)?];
    let (ratio, scale) = (node.get("sampling_ratio", 0i64)?, node.get("spatial_scale", 1.0f32)?);

    // The samples of every bin along one axis, and how many each bin has.
    let samples = move |ends: [f32; 2], size: usize, bins: usize| {
        let [start, end] = ends.map(|end| end * scale - if is_half_pixel { 0.5 } else { 0.0 });
        let step = if is_half_pixel { end - start } else { (end - start).max(1.0) } / bins as f32;
        let count = if ratio > 0 { ratio as f32 } else { step.ceil() } as usize;
        ensure!(count <= MAX_SAMPLES, "a region is too large: the limit is {MAX_SAMPLES} samples along a bin");
        let place = |at: usize| start + (at / count) as f32 * step + ((at % count) as f32 + 0.5) * step / count as f32;
        Ok((try_collect((0..checked_count(&[bins, count], 1)?).map(|at| neighbours(place(at), size)))?, count))
    };
    let pool = move |[left, top, right, bottom]: [f32; 4], [height, width]: [usize; 2], x: &[f64], y: &mut [f64]| {
        let ((rows, down), (columns, across)) =
            (samples([top, bottom], height, bins[0])?, samples([left, right], width, bins[1])?);
        let channels = x.len() / (height * width);
        for (bin, y) in y.chunks_mut(channels).enumerate().filter(|_| down * across > 0) {
            y.fill(if is_max { f64::NEG_INFINITY } else { 0.0 });
            for &(row, row_weight) in rows[bin / bins[1] * down..][..down].as_flattened() {
                for &(column, weight) in columns[bin % bins[1] * across..][..across].as_flattened() {
                    let (pixel, weight) = (&x[(row * width + column) * channels..], row_weight * weight);
                    match is_max {
                        true => y.iter_mut().zip(pixel).for_each(|(peak, value)| *peak = peak.max(value * weight)),
                        false => add_scaled(pixel, weight / (down * across) as f64, y),
                    }
                }
            }
        }
        Ok(())
    };
    let inputs @ [x, rois, _] = node.inputs()?;
    let pooled = host(b, &inputs, pooled_fact(b, x, rois, bins), move |inputs| {
        let (rois, images) = (&inputs[1], inputs[2].to_ints()?);
        ensure!(
            rois.shape() == [images.len(), 4],
            "rois must have shape [{}, 4], not {:?}",
            images.len(),
            rois.shape()
        );
        let mut regions = images.iter().enumerate().map(|(index, &image)| (image, corners(rois, 4 * index)));
        pool_regions(&inputs[0], &mut regions, bins, &pool)
    })?;
    b.transpose(pooled, &[0, 3, 1, 2])
}

fn max_roi_pool(node: &Node, b: &mut Builder) -> Result<Value> {
    let bins: Vec<usize> = node.required("pooled_shape")?;
    let bins: [usize; 2] = bins.try_into().map_err(|_| error!("pooled_shape needs two entries"))?;
    let scale = node.get("spatial_scale", 1.0f32)?;
    let covered = move |ends: [f32; 2], size: usize, bin: usize, bins: usize| -> Range<usize> {
        let [start, end] = ends.map(|end| (end * scale).round());
        let step = (end - start + 1.0).max(1.0) / bins as f32;
        let within = |offset: f32| ((start + offset) as usize).min(size);
        within((bin as f32 * step).floor())..within(((bin + 1) as f32 * step).ceil())
    };
    let pool = move |[left, top, right, bottom]: [f32; 4], [height, width]: [usize; 2], x: &[f64], y: &mut [f64]| {
        let channels = x.len() / (height * width);
        for (index, y) in y.iter_mut().enumerate() {
            let (x, bin) = (&x[index % channels..], index / channels);
            let rows = covered([top, bottom], height, bin / bins[1], bins[0]);
            let columns = covered([left, right], width, bin % bins[1], bins[1]);
            let values = rows.flat_map(|row| columns.clone().map(move |column| x[(row * width + column) * channels]));
            *y = values.reduce(f64::max).unwrap_or(0.0);
        }
        Ok(())
    };
    let inputs @ [x, rois] = node.inputs()?;
    let pooled = host(b, &inputs, pooled_fact(b, x, rois, bins), move |inputs| {
        let rois = &inputs[1];
        let &[count, 5] = rois.shape() else { bail!("rois must have five columns, not shape {:?}", rois.shape()) };
        let mut regions = (0..count).map(|index| (rois.int_at(5 * index), corners(rois, 5 * index + 1)));
        pool_regions(&inputs[0], &mut regions, bins, &pool)
    })?;
    b.transpose(pooled, &[0, 3, 1, 2])
}

/// A box's least and greatest coordinate along each axis.
type Bounds = [[f32; 2]; 2];

fn bounds(corners: [f32; 4], is_centered: bool) -> Bounds {
    [0, 1].map(|axis| match (corners[axis], corners[axis + 2]) {
        (center, size) if is_centered => [center - size / 2.0, center + size / 2.0],
        (one, other) => [one.min(other), one.max(other)],
    })
}

/// The area of the intersection over that of the union.
fn overlap(a: Bounds, b: Bounds) -> f32 {
    let common =
        |a: [f32; 2], b: [f32; 2]| (if a[1] < b[1] { a[1] } else { b[1] }) - if a[0] > b[0] { a[0] } else { b[0] };
    let (height, width) = (common(a[0], b[0]), common(a[1], b[1]));
    if !(height > 0.0 && width > 0.0) {
        return 0.0;
    }
    let area = |[rows, columns]: Bounds| (rows[1] - rows[0]) * (columns[1] - columns[0]);
    height * width / (area(a) + area(b) - height * width)
}

/// An integer in the order of `total_cmp`. Adding zero makes the two zeros tie.
fn rank_of(score: f64) -> i64 {
    let bits = (score + 0.0).to_bits() as i64;
    if bits < 0 { bits ^ i64::MAX } else { bits }
}

fn suppress(node: &Node, b: &mut Builder) -> Result<Value> {
    let is_centered = node.get("center_point_box", false)?;
    let absent = b.ints(&[])?;
    let inputs = [&node.inputs::<2>()?[..], &[2, 3, 4].map(|index| node.optional(index).unwrap_or(absent))].concat();
    host(b, &inputs, Fact::new(DType::I64, Some(vec![Dim::UNKNOWN, Dim::fixed(3)])), move |inputs| {
        let (boxes, scores) = (&inputs[0], &inputs[1]);
        let (classes, count) = match (boxes.shape(), scores.shape()) {
            (&[images, count, 4], &[batch, classes, scored]) if images == batch && count == scored => (classes, count),
            (boxes, scores) => bail!("boxes of shape {boxes:?} do not suit scores of shape {scores:?}"),
        };
        let setting = |index: usize| (inputs[index].count() > 0).then(|| inputs[index].float_at(0));
        let (most, allowed, floor) = (setting(2).unwrap_or(0.0) as usize, setting(3).unwrap_or(0.0) as f32, setting(4));
        let (mut order, mut kept) = (try_with_capacity(count)?, try_with_capacity(count)?);
        let mut selected: Vec<i64> = Vec::new();
        for (row, scores) in scores.to_floats()?.chunks(count.max(1)).enumerate() {
            order.clear();
            let passing = (0..count).filter(|&index| floor.is_none_or(|floor| scores[index] > floor));
            order.extend(passing.map(|index| (rank_of(scores[index]), !index)));
            // Most candidates are never reached, so they are not sorted.
            let mut heap = BinaryHeap::from(order);
            kept.clear();
            while kept.len() < most
                && let Some(index) = heap.pop().map(|(_, inverse)| !inverse)
            {
                let candidate = bounds(corners(boxes, 4 * (row / classes * count + index)), is_centered);
                if !kept.iter().any(|&other| overlap(candidate, other) > allowed) {
                    kept.push(candidate);
                    selected.try_reserve(3).map_err(|_| error!("out of memory: too many boxes are selected"))?;
                    selected.extend([row / classes, row % classes, index].map(|number| number as i64));
                }
            }
            order = heap.into_vec();
        }
        Tensor::from_slice(DType::I64, &[selected.len() / 3, 3], &selected)
    })
}
