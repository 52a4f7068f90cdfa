//! Matrix products and dense convolutions, float and 8-bit: all are rows from `Bands` times packed columns.

use super::Lowering;
use super::elementwise::natural;
use crate::kernel::bands::{Bands, Needs, every_position};
use crate::kernel::blockwise::{Blocks, Layout};
use crate::kernel::integer::Encoding;
use crate::kernel::product::{Arithmetic, Columns, Panels, Rows, block_rows, multiply};
use crate::kernel::rows;
use crate::plan::{typed, typed_mut};
use crate::planner::Task;
use crate::view::{Axes, View};
use weft_graph::{DType, Node, Result, Sweep};

/// Up to this many rows, a product reads a matrix that is not packed where it lies.
pub const FEW_ROWS: usize = 2;
/// From this many rows, expanding quantised weights to floats repays its cost.
const MANY_ROWS: usize = 16;
/// Columns that are expanded at a time: two panels, which stay in cache.
const EXPANDED_COLUMNS: usize = 24;

/// What a product adds to its sums.
pub enum Extras {
    Nothing,
    Bias(View),
    ZeroPoints { rows: View, columns: View },
}

pub struct Product {
    pub name: &'static str,
    /// `[images, spatial.., groups, channels]`.
    pub input: View,
    pub sweeps: Vec<Sweep>,
    pub arithmetic: Arithmetic,
    /// A packed matrix for each group, or for each image as `matrices` numbers them.
    pub packed: View,
    pub matrices: Axes,
    /// In each group.
    pub columns: usize,
    pub extras: Extras,
}

/// Rows of `input`, arranged for a product with `packed_bytes` of weights.
pub fn product_bands(
    input: View,
    sweeps: Vec<Sweep>,
    arithmetic: Arithmetic,
    packed_bytes: usize,
    per_image: bool,
) -> Result<Bands> {
    let needs = Needs {
        encoding: Encoding::new(arithmetic, input.dtype),
        channel_multiple: arithmetic.group(),
        joins_taps: true,
        per_image,
        block: block_rows(packed_bytes),
    };
    Bands::new(input, sweeps, needs)
}

impl Lowering<'_> {
    pub(super) fn product(&mut self, product: Product, shape: &[usize], order: &[usize]) -> Result<View> {
        let Product { name, input, sweeps, arithmetic, packed, matrices, columns: count, extras } = product;
        let (groups, channels) = (input.shape[sweeps.len() + 1], input.shape[sweeps.len() + 2]);
        let (width, matrix_bytes) = (groups * count, packed.shape[1]);
        let depth = channels * sweeps.iter().map(|sweep| sweep.kernel).product::<usize>();
        let flops = 2.0 * depth as f64 * shape.iter().product::<usize>() as f64;
        let mut reads = vec![input.place, packed.place];
        match &extras {
            Extras::Nothing => {}
            Extras::Bias(bias) => reads.push(bias.place),
            Extras::ZeroPoints { rows, columns } => reads.extend([rows.place, columns.place]),
        }
        let encoding = Encoding::new(arithmetic, input.dtype);
        let bands = product_bands(input, sweeps, arithmetic, groups * matrix_bytes, matrices.count() > 1)?;
        let (dtype, tables) =
            if arithmetic == Arithmetic::Float { (DType::F32, 0) } else { (DType::I32, width + count) };
        let task = Task { scratch: tables + bands.scratch(), flops, ..Task::new(name, &reads, dtype, shape) };

        self.produce(task, order, move |io, finish| {
            let (tables, scratch) = io.scratch.split_at_mut(tables);
            let (column_zeros, initial) =
                bytemuck::must_cast_slice_mut::<_, i32>(tables).split_at_mut_checked(width).unwrap_or_default();
            let mut zero_code = 0;
            if let Extras::ZeroPoints { rows, columns } = &extras {
                zero_code = io.reads[2][rows.offset];
                // Packing made unsigned weights signed, so their zero points move with them.
                let flip = if columns.dtype == DType::U8 { 0x80 } else { 0 };
                for (column, zero) in column_zeros.iter_mut().enumerate() {
                    *zero = i32::from((io.reads[3][columns.offset + column * columns.strides[0]] ^ flip) as i8);
                }
            }
            let (row_zero, is_offset) = (encoding.value(zero_code), column_zeros.iter().any(|&zero| zero != 0));
            bands.each(io.reads[0], f32::from_ne_bytes([zero_code; 4]), scratch, &mut |block| {
                let range = block.first * width..(block.first + block.rows.starts.len()) * width;
                for group in 0..groups {
                    let packed = &io.reads[1][(matrices.offset(block.image) + group) * matrix_bytes..][..matrix_bytes];
                    let initial = match &extras {
                        Extras::Nothing => &[],
                        Extras::Bias(bias) => &bias.floats(io.reads[2])[group * count..][..count],
                        Extras::ZeroPoints { .. } => {
                            let sums = typed::<i32>(&packed[matrix_bytes - 4 * count..]);
                            initial.iter_mut().zip(sums).for_each(|(start, sum)| *start = sum.wrapping_mul(-row_zero));
                            bytemuck::must_cast_slice(initial)
                        }
                    };
                    let output = &mut typed_mut::<f32>(io.output)[range.start + group * count..range.end];
                    multiply(block.group(group), Columns { arithmetic, packed, count, initial }, output, width);
                    if is_offset {
                        let zeros = &column_zeros[group * count..][..count];
                        encoding.correct(
                            block.group(group),
                            row_zero,
                            zeros,
                            bytemuck::must_cast_slice_mut(output),
                            width,
                        );
                    }
                }
                finish(io.output, range);
            });
            Ok(())
        })
    }

    /// The zero points of an 8-bit node whose product has `columns` columns.
    pub(super) fn zero_points(&mut self, node: &Node, columns: usize) -> Result<Extras> {
        let (rows, zeros) = (self.view(node.inputs[2]), self.view(node.inputs[3]));
        Ok(Extras::ZeroPoints { rows, columns: self.planner.reshape(&zeros, &[zeros.count()])?.broadcast(&[columns]) })
    }

    pub(super) fn matmul(&mut self, index: usize, arithmetic: Arithmetic, shape: &[usize]) -> Result<View> {
        let node = &self.graph.nodes[index];
        let (a, b_shape) = (self.view(node.inputs[0]), self.shape(node.inputs[1]));
        let depth = a.shape[a.rank() - 1];
        let a = if a.rank() == 1 { a.regrouped(&[1, depth]) } else { a };
        let (b_batch, columns) =
            if let [batch @ .., _, columns] = &b_shape[..] { (batch, *columns) } else { (&[][..], 1) };
        let batch = &shape[..b_batch.len().max(a.rank() - 2)];
        let rows = a.shape[a.rank() - 2];
        let a = a.broadcast(&[batch, &[rows, depth]].concat());
        let is_shared = b_batch.iter().all(|&size| size == 1);
        let (images, rows) = if is_shared { (1, a.count() / depth) } else { (batch.iter().product(), rows) };

        if arithmetic == Arithmetic::Float && rows <= FEW_ROWS && self.notes[index].packed.is_empty() {
            let b = self.view(node.inputs[1]).regrouped(&[b_batch, &[depth, columns]].concat());
            return self.thin_product(&a, &b.broadcast(&[batch, &[depth, columns]].concat()), shape);
        }
        let matrices = View::dense(a.place, a.dtype, b_batch).broadcast(batch).axes(0..batch.len());
        let is_float = arithmetic == Arithmetic::Float;
        let product = Product {
            name: if is_float { "matmul" } else { "int8 matmul" },
            input: self.planner.reshape(&a, &[images, rows, 1, depth])?,
            sweeps: vec![every_position(rows)],
            arithmetic,
            packed: self.packed(index, 1)?,
            matrices: if is_shared { Axes::default() } else { matrices },
            columns,
            extras: if is_float { Extras::Nothing } else { self.zero_points(node, columns)? },
        };
        self.product(product, shape, &natural(shape.len()))
    }

    /// Rows of `a` one at a time, times a matrix that is read in place. The two have the same leading axes.
    fn thin_product(&mut self, a: &View, b: &View, shape: &[usize]) -> Result<View> {
        let rank = a.rank();
        let (a, b) = (self.planner.dense_from(a, rank - 1)?, self.thin_matrix(b)?);
        let (rows, depth, columns) = (a.shape[rank - 2], a.shape[rank - 1], b.shape[rank - 1]);
        let (a_rows, matrices, reads) = (a.axes(0..rank - 1), b.axes(0..rank - 2), [a.place, b.place]);
        let count = a_rows.count() * columns;
        let task = Task { flops: 2.0 * depth as f64 * count as f64, ..Task::new("matvec", &reads, DType::F32, shape) };
        self.produce(task, &natural(shape.len()), move |io, finish| {
            for (row, output) in typed_mut::<f32>(io.output).chunks_exact_mut(columns).enumerate() {
                let values = &a.floats(io.reads[0])[a_rows.offset(row)..][..depth];
                row_times(values, &b.floats(io.reads[1])[matrices.offset(row / rows)..], &b, output);
            }
            finish(io.output, 0..count);
            Ok(())
        })
    }

    /// `matrices`, copied unless their rows or their columns are contiguous, as [`row_times`] needs.
    pub(super) fn thin_matrix(&mut self, matrices: &View) -> Result<View> {
        let rank = matrices.rank();
        // The stride of a single row means nothing, and broadcasting would clear it.
        let has_dense_columns = matrices.strides[rank - 2] == 1 && matrices.shape[rank - 2] > 1;
        if has_dense_columns { Ok(matrices.clone()) } else { self.planner.dense_from(matrices, rank - 1) }
    }

    pub(super) fn block_matmul(&mut self, node: &Node, bits: usize, block: usize, shape: &[usize]) -> Result<View> {
        let mut views = Vec::new();
        for &input in &node.inputs {
            let view = self.view(input);
            views.push(self.planner.dense(&view)?);
        }
        let (depth, columns) = (views[0].shape[views[0].rank() - 1], shape[shape.len() - 1]);
        let (layout, count) = (Layout { bits, block, depth }, views[0].count() / depth);
        let by_integers = count < MANY_ROWS && layout.suits_integers();
        let scratch = if by_integers {
            layout.row_scratch()
        } else {
            depth.saturating_mul(Panels::new(EXPANDED_COLUMNS).padded_columns())
        };
        let reads: Vec<_> = views.iter().map(|view| view.place).collect();
        let flops = 2.0 * depth as f64 * (count * columns) as f64;
        let name = if by_integers { "quantised matvec" } else { "quantised matmul" };
        let starts = weft_graph::try_collect((0..count).map(|row| row * depth))?;
        self.produce(
            Task { scratch, flops, ..Task::new(name, &reads, DType::F32, shape) },
            &natural(shape.len()),
            move |io, finish| {
                let (words, output) = (views[0].floats(io.reads[0]), typed_mut::<f32>(io.output));
                let (codes, scales) = (&io.reads[1][views[1].offset..], views[2].floats(io.reads[2]));
                let weights =
                    Blocks { codes, scales, zeros: views.get(3).map(|zeros| zeros.floats(io.reads[3])), layout };
                if by_integers {
                    for (row, output) in words.chunks(depth).zip(output.chunks_exact_mut(columns)) {
                        weights.times_row(row, io.scratch, output);
                    }
                } else {
                    for first in (0..columns).step_by(EXPANDED_COLUMNS) {
                        let count = EXPANDED_COLUMNS.min(columns - first);
                        weights.expand(first, count, io.scratch);
                        let expanded = Columns {
                            arithmetic: Arithmetic::Float,
                            packed: bytemuck::must_cast_slice(io.scratch),
                            count,
                            initial: &[],
                        };
                        multiply(
                            Rows { words, starts: &starts, taps: &[0], depth },
                            expanded,
                            &mut output[first..],
                            columns,
                        );
                    }
                }
                finish(io.output, 0..count * columns);
                Ok(())
            },
        )
    }
}

/// One row times the matrix that starts at `floats` and is laid out as the last two axes of `layout`.
pub fn row_times(row: &[f32], floats: &[f32], layout: &View, output: &mut [f32]) {
    match layout.strides[layout.rank() - 2..] {
        [1, stride] => rows::times_columns(row, floats, stride, output),
        [stride, _] => rows::times_rows(row, floats, stride, output),
        _ => unreachable!("there are two axes"),
    }
}
