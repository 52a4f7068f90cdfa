//! Matrix products and dense convolutions, float and 8-bit: all are rows from `Indirection` times packed columns.

use super::Lowering;
use super::elementwise::{Finish, natural};
use super::strips::count_strips;
use crate::planner::Task;
use crate::split::{Grain, Part};
use weft_graph::{DType, Node, Result, Sweep};
use weft_kernels::bytes::{typed, typed_mut};
use weft_kernels::doubles;
use weft_kernels::gemm::{Arithmetic, COLUMN_GROUP, Columns, block_rows, multiply};
use weft_kernels::indirection::{Indirection, Needs, every_position};
use weft_kernels::integer::{ByteMatrix, Centered, Encoding};
use weft_kernels::pack::packed_bytes;
use weft_kernels::rows;
use weft_kernels::view::{Axes, Place, View};

/// Up to this many rows, a product reads a matrix that is not packed where it lies.
pub const FEW_ROWS: usize = 2;

/// What a product adds to its sums.
pub enum Extras {
    Nothing,
    Bias(View),
    ZeroPoints { rows: View, columns: View },
}

impl Extras {
    /// What a step reads after its input and its weights.
    pub fn places(&self) -> Vec<Place> {
        match self {
            Extras::Nothing => Vec::new(),
            Extras::Bias(bias) => vec![bias.place],
            Extras::ZeroPoints { rows, columns } => vec![rows.place, columns.place],
        }
    }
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
) -> Result<Indirection> {
    let needs = Needs {
        encoding: Encoding::new(arithmetic, input.dtype),
        channel_multiple: arithmetic.depth_multiple(),
        joins_taps: true,
        per_image,
        block: block_rows(packed_bytes),
    };
    Indirection::new(input, sweeps, needs)
}

/// A [`Product`], ready to run.
struct Multiplier {
    indirection: Indirection,
    encoding: Encoding,
    matrices: Axes,
    matrix_bytes: usize,
    /// How a matrix is laid out, if it is of bytes.
    layout: ByteMatrix,
    groups: usize,
    /// Columns in each group.
    count: usize,
    /// Whether there is one row, which threads share by its columns.
    is_one_row: bool,
    /// Whether the output has room for only one block, which is finished into codes.
    is_requantized: bool,
    extras: Extras,
}

impl Multiplier {
    fn run(&self, part: Part, finish: Finish) {
        let Multiplier { encoding, matrix_bytes, groups, count, .. } = *self;
        let (reads, width) = (part.reads, groups * count);
        let (pixels, own) = if self.is_one_row { (0..1, part.range.clone()) } else { (part.items(width), 0..count) };
        let (scratch, tables) = part.scratch.split_at_mut(self.indirection.scratch());
        let tables = bytemuck::must_cast_slice_mut::<_, i32>(tables);
        let (column_zeros, initial) = tables.split_at_mut_checked(width).unwrap_or_default();
        let mut zero_code = 0;
        if let Extras::ZeroPoints { rows, columns } = &self.extras {
            zero_code = reads[2][rows.offset];
            // Packing made unsigned weights signed, so their zero points move with them.
            let flip = if columns.dtype == DType::U8 { 0x80 } else { 0 };
            for (column, zero) in column_zeros.iter_mut().enumerate() {
                *zero = i32::from((reads[3][columns.offset + column * columns.strides[0]] ^ flip) as i8);
            }
        }
        let zero = encoding.value(zero_code);
        self.indirection.each(reads[0], f32::from_ne_bytes([zero_code; 4]), scratch, pixels.clone(), &mut |block| {
            let origin = if self.is_requantized { block.first } else { pixels.start };
            let output = block.within(part.output, origin, groups * own.len());
            for group in 0..groups {
                let packed = &reads[1][(self.matrices.offset(block.image) + group) * matrix_bytes..];
                let (rows, output) = (block.group(group), &mut output[group * count..]);
                let initial = match &self.extras {
                    Extras::Nothing => &[],
                    Extras::Bias(bias) => &bias.floats(reads[2])[group * count..][own.clone()],
                    Extras::ZeroPoints { .. } => {
                        let tables = (&column_zeros[group * count..][own.clone()], &mut initial[..own.len()]);
                        self.layout.multiply(
                            packed,
                            own.clone(),
                            Centered { rows, encoding, zero },
                            tables,
                            output,
                            width,
                        );
                        continue;
                    }
                };
                let packed = &packed[own.start * rows.taps.len() * rows.depth * 4..];
                multiply(rows, Columns { initial, ..Columns::floats(packed, own.len()) }, output, width);
            }
            finish(output, block.first * width + own.start);
        });
    }
}

impl Lowering<'_> {
    pub(super) fn product(&mut self, product: Product, shape: &[usize], order: &[usize]) -> Result<View> {
        let Product { name, input, sweeps, arithmetic, packed, matrices, columns: count, extras } = product;
        let (groups, channels) = (input.shape[sweeps.len() + 1], input.shape[sweeps.len() + 2]);
        let (width, matrix_bytes) = (groups * count, packed.shape[1]);
        let taps: usize = sweeps.iter().map(|sweep| sweep.kernel).product();
        let words = taps * channels.next_multiple_of(arithmetic.depth_multiple()) / arithmetic.group();
        let layout = ByteMatrix::new(arithmetic, packed_bytes(words, count, arithmetic)?, count);
        let flops = 2.0 * (taps * channels) as f64 * shape.iter().product::<usize>() as f64;
        let reads = [&[input.place, packed.place][..], &extras.places()].concat();
        let encoding = Encoding::new(arithmetic, input.dtype);
        let indirection = product_bands(input, sweeps, arithmetic, groups * matrix_bytes, matrices.count() > 1)?;
        let (dtype, tables) =
            if arithmetic == Arithmetic::Float { (DType::F32, 0) } else { (DType::I32, width + count) };
        let task = Task { scratch: tables + indirection.scratch(), flops, ..Task::new(name, &reads, dtype, shape) };
        let pixels = shape.iter().product::<usize>() / width;
        if arithmetic == Arithmetic::Float
            && groups * matrices.count() == 1
            && let Some(strips) = count_strips(pixels, count, flops)
        {
            let bias = if let Extras::Bias(bias) = extras { Some(bias) } else { None };
            return self.in_strips(task, order, [strips, count], indirection, bias);
        }
        let is_one_row = pixels * groups == 1;
        let grain = match is_one_row {
            true => Grain { unit: COLUMN_GROUP, efficient_units: 256 },
            false => Grain { unit: width, efficient_units: 2 * indirection.block() },
        };
        let (requantizer, block) = (self.requantizer(&task, order), indirection.block().min(pixels) * width);
        let is_requantized = requantizer.is_some();
        let multiplier = Multiplier {
            indirection,
            encoding,
            matrices,
            matrix_bytes,
            layout,
            groups,
            count,
            is_one_row,
            is_requantized,
            extras,
        };
        let kernel = Box::new(move |part: Part, finish: Finish| multiplier.run(part, finish));
        match requantizer {
            Some(requantizer) => self.produce_codes(task, requantizer, block, (order, grain), kernel),
            None => self.produce(task, order, grain, kernel),
        }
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
            name: match arithmetic {
                Arithmetic::Float => "matmul",
                Arithmetic::ShortSums { .. } => "int8 matmul, short sums",
                _ => "int8 matmul",
            },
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
        let kernel = move |part: Part, finish: Finish| {
            let (first, output) = (part.items(columns).start, typed_mut::<f32>(part.output));
            for (row, output) in (first..).zip(output.chunks_exact_mut(columns)) {
                let values = &a.floats(part.reads[0])[a_rows.offset(row)..][..depth];
                row_times(values, &b.floats(part.reads[1])[matrices.offset(row / rows)..], &b, output);
            }
            finish(output, part.range.start);
        };
        self.produce(task, &natural(shape.len()), Grain { unit: columns, efficient_units: 4 }, Box::new(kernel))
    }

    /// A float64 product with one matrix or column on the right.
    pub(super) fn double_matmul(&mut self, node: &Node, shape: &[usize]) -> Result<View> {
        let views = self.dense_views(&node.inputs)?;
        let (depth, reads) = (views[1].shape[0], [views[0].place, views[1].place]);
        let (columns, offsets) = (views[1].count() / depth, [views[0].offset, views[1].offset]);
        let flops = 2.0 * views[0].count() as f64 * columns as f64;
        let kernel = move |part: Part| {
            let [a, b] = [0, 1].map(|side| &typed::<f64>(part.reads[side])[offsets[side]..]);
            for (row, output) in part.items(columns).zip(typed_mut::<f64>(part.output).chunks_exact_mut(columns)) {
                doubles::row_times(&a[row * depth..][..depth], b, output);
            }
        };
        let task = Task { flops, ..Task::new("float64 matmul", &reads, DType::F64, shape) };
        self.planner.shared_step(task, Grain { unit: columns, efficient_units: 1 }, Box::new(kernel))
    }

    /// `matrices`, copied unless their rows or their columns are contiguous, as [`row_times`] needs.
    pub(super) fn thin_matrix(&mut self, matrices: &View) -> Result<View> {
        let rank = matrices.rank();
        // The stride of a single row means nothing, and broadcasting would clear it.
        let has_dense_columns = matrices.strides[rank - 2] == 1 && matrices.shape[rank - 2] > 1;
        if has_dense_columns { Ok(matrices.clone()) } else { self.planner.dense_from(matrices, rank - 1) }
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
