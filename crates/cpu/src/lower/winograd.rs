//! 3×3 convolution by Winograd's method: each tile's patch is transformed, then each of its 36 points is a product.
//!
//! The transforms would spread an infinity or a NaN over a whole tile, so such a tile is computed again directly.

use super::Lowering;
use super::elementwise::Finish;
use super::window::grouped;
use crate::planner::Task;
use crate::split::{Grain, Part};
use weft_graph::{DType, Result, Sweep, Window};
use weft_kernels::bytes::{typed, typed_mut};
use weft_kernels::copy::copy_run;
use weft_kernels::gemm::{Arithmetic, Columns, Panels, ROW_GROUP, Rows, multiply};
use weft_kernels::indirection::{Indirection, Needs};
use weft_kernels::integer::Encoding;
use weft_kernels::rows::add_to;
use weft_kernels::view::{View, channels_last};
use weft_kernels::winograd::{CORNER_POINTS, Lines, PATCH, POINTS, SHARED_POINT, TILE};
use weft_kernels::winograd::{restore_weights, transform_input, transform_output};

const MAX_TILES: usize = 3 * ROW_GROUP;

struct Winograd {
    /// Its pixels are the tiles.
    indirection: Indirection,
    bias: Option<View>,
    height: usize,
    width: usize,
    channels: usize,
    features: usize,
    /// Floats from one point to the next, for inputs and for products.
    input_step: usize,
    product_step: usize,
}

/// A step for at least `floats` that is an odd number of cache lines, so that points do not compete for cache sets.
fn point_step(floats: usize) -> usize {
    (floats.div_ceil(16) | 1) * 16
}

/// Room for a transform's first pass, and after it for a tile at an edge, which is written by way of scratch.
fn between_step(input_step: usize, product_step: usize) -> usize {
    input_step.max(2 * product_step)
}

/// Room for the nine taps that `packed_bytes` of points came from.
fn plain_floats(packed_bytes: usize) -> usize {
    packed_bytes / POINTS / size_of::<f32>() * 9
}

impl Lowering<'_> {
    pub(super) fn winograd(&mut self, index: usize, window: &Window, shape: &[usize]) -> Result<View> {
        let node = &self.graph.nodes[index];
        let (x, packed, bias) = (self.view(node.inputs[0]), self.packed(index, 1)?, self.bias(node)?);
        let reads: Vec<_> = [&x, &packed].into_iter().chain(&bias).map(|view| view.place).collect();
        let (channels, features, height, width) = (x.shape[1], shape[1], shape[2], shape[3]);
        let tiled = |sweep: Sweep| Sweep { output: sweep.output.div_ceil(TILE), kernel: PATCH, stride: TILE, ..sweep };
        let sweeps = self.sweeps(node, window)?.into_iter().map(tiled).collect();
        // Larger weights are fetched again for each block, so they take more tiles at a time.
        let block = if channels * features <= 64 * 64 { ROW_GROUP } else { MAX_TILES };
        let encoding = Encoding::new(Arithmetic::Float, DType::F32);
        let needs = Needs { encoding, channel_multiple: 4, joins_taps: false, per_image: true, block };
        let indirection = Indirection::new(grouped(&x, 1), sweeps, needs)?;
        let (input_step, product_step) = (point_step(channels), point_step(Panels::new(features).padded_columns()));
        let transformed = POINTS * (block * (input_step + product_step) + between_step(input_step, product_step));
        let scratch = indirection.scratch() + plain_floats(packed.count()) + transformed;
        // The work of the direct method, so that speeds compare.
        let flops = 18.0 * channels as f64 * shape.iter().product::<usize>() as f64;
        let task = Task { scratch, flops, ..Task::new("Winograd conv", &reads, DType::F32, shape) };
        let grain = Grain { unit: TILE * width * features, efficient_units: (4 * MAX_TILES * TILE).div_ceil(width) };
        let kernel = Winograd { indirection, bias, height, width, channels, features, input_step, product_step };
        self.produce(task, &channels_last(4), grain, Box::new(move |part, finish| kernel.run(part, finish)))
    }
}

impl Winograd {
    fn run(&self, part: Part, finish: Finish) {
        let Winograd { height, width, features, input_step, product_step, .. } = *self;
        let (across, down, line) = (width.div_ceil(TILE), height.div_ceil(TILE), width * features);
        let (rows, output) = (part.items(line), typed_mut::<f32>(part.output));
        let tile_line = |row: usize| row / height * down + row % height / TILE;
        let tiles = tile_line(rows.start) * across..(tile_line(rows.end - 1) + 1) * across;

        let (scratch, rest) = part.scratch.split_at_mut(self.indirection.scratch());
        let (plain, rest) = rest.split_at_mut(plain_floats(part.reads[1].len()));
        let (between, rest) = rest.split_at_mut(POINTS * between_step(input_step, product_step));
        let (inputs, products) = rest.split_at_mut(self.indirection.block() * POINTS * input_step);
        let starts: [usize; MAX_TILES] = std::array::from_fn(|tile| tile * POINTS * input_step);
        let (matrix_bytes, padded) = (part.reads[1].len() / POINTS, features.next_multiple_of(4));
        let bias = self.bias.as_ref().map_or(&[][..], |bias| &bias.floats(part.reads[2])[..features]);
        let mut is_restored = false;
        self.indirection.each(part.reads[0], 0.0, scratch, tiles, &mut |block| {
            let Rows { words, taps, depth, .. } = block.rows;
            let (count, pixels) = (block.rows.starts.len(), Lines { line_step: taps[PATCH], item_step: taps[1] });
            for (&patch, &start) in block.rows.starts.iter().zip(&starts) {
                transform_input(&words[patch..], pixels, depth, between, &mut inputs[start..], input_step);
            }
            for point in 0..POINTS {
                let initial = if point == SHARED_POINT { bias } else { &[] };
                let columns = Columns { initial, ..Columns::floats(&part.reads[1][point * matrix_bytes..], padded) };
                let left = Rows::plain(&inputs[point * input_step..], &starts[..count], self.channels);
                multiply(left, columns, &mut products[point * product_step..], POINTS * product_step);
            }
            for (tile, points) in (block.first..).zip(products.chunks_mut(POINTS * product_step).take(count)) {
                let (image_top, left) = (tile / across / down * height, tile % across * TILE);
                let top = image_top + tile / across % down * TILE;
                let kept = top.max(rows.start)..(top + TILE).min(image_top + height).min(rows.end);
                let corner = (kept.start - rows.start) * line;
                let is_finite = CORNER_POINTS.iter().all(|point| points[point * product_step].is_finite());
                if is_finite && kept.len() == TILE && left + TILE <= width && padded == features {
                    let pixels = Lines { line_step: line, item_step: features };
                    transform_output(
                        points,
                        product_step,
                        padded,
                        between,
                        &mut output[corner + left * features..],
                        pixels,
                    );
                } else {
                    let (between, whole) = between.split_at_mut(POINTS * product_step);
                    if is_finite {
                        let pixels = Lines { line_step: TILE * padded, item_step: padded };
                        transform_output(points, product_step, padded, between, whole, pixels);
                    } else {
                        if !std::mem::replace(&mut is_restored, true) {
                            restore_weights(typed(part.reads[1]), plain.as_chunks_mut().0);
                        }
                        let patch = &words[block.rows.starts[tile - block.first]..];
                        self.convolve_directly(patch, pixels, plain, bias, between, whole);
                    }
                    self.copy_tile(whole, kept.start - top..kept.end - top, left, &mut output[corner..]);
                }
                if left + TILE >= width {
                    finish(&mut output[corner..][..kept.len() * line], kept.start * line);
                }
            }
        });
    }

    /// One tile, as the sum of a product for each tap of the `plain` weights.
    #[cold]
    fn convolve_directly(
        &self,
        patch: &[f32],
        pixels: Lines,
        plain: &[f32],
        bias: &[f32],
        products: &mut [f32],
        tile: &mut [f32],
    ) {
        let padded = self.features.next_multiple_of(4);
        let offset = |index: usize, side: usize| index / side * pixels.line_step + index % side * pixels.item_step;
        let starts: [usize; TILE * TILE] = std::array::from_fn(|pixel| offset(pixel, TILE));
        let tile = &mut tile[..starts.len() * padded];
        tile.fill(0.0);
        for (tap, matrix) in plain.chunks_exact(plain.len() / 9).enumerate() {
            let initial = if tap == 0 { bias } else { &[] };
            let columns = Columns { initial, ..Columns::floats(bytemuck::must_cast_slice(matrix), padded) };
            multiply(Rows::plain(&patch[offset(tap, 3)..], &starts, self.channels), columns, products, padded);
            add_to(&products[..tile.len()], tile);
        }
    }

    /// Writes some `rows` of a `whole` tile, as far as the image reaches.
    fn copy_tile(&self, whole: &[f32], rows: std::ops::Range<usize>, left: usize, output: &mut [f32]) {
        let (features, padded) = (self.features, self.features.next_multiple_of(4));
        for (row, line) in rows.zip(output.chunks_mut(self.width * features)) {
            for (column, pixel) in line[left * features..].chunks_mut(features).take(TILE).enumerate() {
                let values = &whole[(row * TILE + column) * padded..][..features];
                copy_run(bytemuck::must_cast_slice(values), bytemuck::must_cast_slice_mut(pixel));
            }
        }
    }
}
