//! 3×3 convolution by Winograd's method: each tile's patch is transformed, then each of its 36 points is a product.

use super::Lowering;
use super::elementwise::Finish;
use super::window::grouped;
use crate::kernel::bands::{Bands, Needs};
use crate::kernel::copy::copy_run;
use crate::kernel::integer::Encoding;
use crate::kernel::product::{Arithmetic, Columns, Panels, ROW_GROUP, Rows, multiply};
use crate::kernel::winograd::{Lines, PATCH, POINTS, SHARED_POINT, TILE, transform_input, transform_output};
use crate::plan::typed_mut;
use crate::planner::Task;
use crate::split::{Grain, Part};
use crate::view::{View, channels_last};
use weft_graph::{DType, Result, Sweep, Window};

const MOST_TILES: usize = 3 * ROW_GROUP;

struct Winograd {
    /// Its pixels are the tiles.
    bands: Bands,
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

impl Lowering<'_> {
    pub(super) fn winograd(&mut self, index: usize, window: &Window, shape: &[usize]) -> Result<View> {
        let node = &self.graph.nodes[index];
        let (x, packed, bias) = (self.view(node.inputs[0]), self.packed(index, 1)?, self.bias(node)?);
        let reads: Vec<_> = [&x, &packed].into_iter().chain(&bias).map(|view| view.place).collect();
        let (channels, features, height, width) = (x.shape[1], shape[1], shape[2], shape[3]);
        let tiled = |sweep: Sweep| Sweep { output: sweep.output.div_ceil(TILE), kernel: PATCH, stride: TILE, ..sweep };
        let sweeps = self.sweeps(node, window)?.into_iter().map(tiled).collect();
        // Larger weights are fetched again for each block, so they take more tiles at a time.
        let block = if channels * features <= 64 * 64 { ROW_GROUP } else { MOST_TILES };
        let encoding = Encoding::new(Arithmetic::Float, DType::F32);
        let needs = Needs { encoding, channel_multiple: 4, joins_taps: false, per_image: true, block };
        let bands = Bands::new(grouped(&x, 1), sweeps, needs)?;
        let (input_step, product_step) = (point_step(channels), point_step(Panels::new(features).padded_columns()));
        let scratch =
            bands.scratch() + POINTS * (block * (input_step + product_step) + between_step(input_step, product_step));
        // The work of the direct method, so that speeds compare.
        let flops = 18.0 * channels as f64 * shape.iter().product::<usize>() as f64;
        let task = Task { scratch, flops, ..Task::new("Winograd conv", &reads, DType::F32, shape) };
        let grain = Grain { unit: TILE * width * features, efficient_units: (4 * MOST_TILES * TILE).div_ceil(width) };
        let kernel = Winograd { bands, bias, height, width, channels, features, input_step, product_step };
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

        let (scratch, rest) = part.scratch.split_at_mut(self.bands.scratch());
        let (between, rest) = rest.split_at_mut(POINTS * between_step(input_step, product_step));
        let (inputs, products) = rest.split_at_mut(self.bands.block() * POINTS * input_step);
        let starts: [usize; MOST_TILES] = std::array::from_fn(|tile| tile * POINTS * input_step);
        let (matrix_bytes, padded) = (part.reads[1].len() / POINTS, features.next_multiple_of(4));
        self.bands.each(part.reads[0], 0.0, scratch, tiles, &mut |block| {
            let Rows { words, taps, depth, .. } = block.rows;
            let (count, pixels) = (block.rows.starts.len(), Lines { line_step: taps[PATCH], item_step: taps[1] });
            for (&patch, &start) in block.rows.starts.iter().zip(&starts) {
                transform_input(&words[patch..], pixels, depth, between, &mut inputs[start..], input_step);
            }
            for point in 0..POINTS {
                let bias = self.bias.as_ref().filter(|_| point == SHARED_POINT);
                let initial = bias.map_or(&[][..], |bias| &bias.floats(part.reads[2])[..features]);
                let columns = Columns { initial, ..Columns::floats(&part.reads[1][point * matrix_bytes..], padded) };
                let left = Rows::plain(&inputs[point * input_step..], &starts[..count], self.channels);
                multiply(left, columns, &mut products[point * product_step..], POINTS * product_step);
            }
            for (tile, points) in (block.first..).zip(products.chunks_mut(POINTS * product_step).take(count)) {
                let (image_top, left) = (tile / across / down * height, tile % across * TILE);
                let top = image_top + tile / across % down * TILE;
                let kept = top.max(rows.start)..(top + TILE).min(image_top + height).min(rows.end);
                let corner = (kept.start - rows.start) * line;
                if kept.len() == TILE && left + TILE <= width && padded == features {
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
                    self.write_edge(
                        points,
                        between,
                        whole,
                        kept.start - top..kept.end - top,
                        left,
                        &mut output[corner..],
                    );
                }
                if left + TILE >= width {
                    finish(&mut output[corner..][..kept.len() * line], kept.start * line);
                }
            }
        });
    }

    fn write_edge(
        &self,
        points: &[f32],
        between: &mut [f32],
        whole: &mut [f32],
        rows: std::ops::Range<usize>,
        left: usize,
        output: &mut [f32],
    ) {
        let (features, padded) = (self.features, self.features.next_multiple_of(4));
        transform_output(
            points,
            self.product_step,
            padded,
            between,
            whole,
            Lines { line_step: TILE * padded, item_step: padded },
        );
        for (row, line) in rows.zip(output.chunks_mut(self.width * features)) {
            for (column, pixel) in line[left * features..].chunks_mut(features).take(TILE).enumerate() {
                let values = &whole[(row * TILE + column) * padded..][..features];
                copy_run(bytemuck::must_cast_slice(values), bytemuck::must_cast_slice_mut(pixel));
            }
        }
    }
}
