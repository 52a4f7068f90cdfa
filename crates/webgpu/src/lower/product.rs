//! Matrix products: tiled for many rows, and split along the summed axis for a few.

use super::reduce::{TEAM_THREADS, team_for};
use super::{Lowering, extent};
use crate::job::{Job, Kernel};
use crate::layout::{Layout, count_of};
use crate::lazy::Lazy;
use crate::scalar::{binary, cast, register};
use weft_graph::{Attempt, Binary, DType};

/// Up to this many rows, a tile would be mostly empty.
const FEW_ROWS: usize = 4;
/// With fewer large tiles than this, small ones keep more of the GPU busy.
const ENOUGH_TILES: u64 = 96;

/// `x - zero`, as int32.
pub fn centered(x: &Lazy, zero: &Lazy) -> Lazy {
    binary(Binary::Sub, &cast(x, DType::I32), &cast(zero, DType::I32), 0)
}

/// The sizes of `a [batches, rows, depth]` times `b [batches, depth, columns]`.
#[derive(Clone, Copy)]
struct Sizes {
    batches: usize,
    rows: usize,
    depth: usize,
    columns: usize,
}

impl Lowering<'_> {
    /// `along_depth` says that the kernel reads `b` four at a time along the summed axis, and not along its rows.
    fn product_job(&self, element: DType, sizes: Sizes, along_depth: bool, steps: usize) -> Job {
        let Sizes { batches, rows, depth, columns } = sizes;
        let mut job = if rows <= FEW_ROWS {
            // Neighbouring threads read neighbouring memory: along the summed axis, or else eight quads of a row.
            let team = if along_depth { team_for(steps, 2).min(32) } else { 16 };
            let spans = columns.div_ceil(TEAM_THREADS / team * 4);
            let shuffles = along_depth && self.abilities.has_subgroups;
            Job::new(Kernel::Vector, element, TEAM_THREADS, count_of(&[batches, rows, spans]))
                .constants(&[("TEAM", team), ("SUBGROUPS", shuffles.into())])
        } else {
            let tiles = |side: usize| count_of(&[batches, rows.div_ceil(side), columns.div_ceil(side)]);
            let side = if rows.min(columns) > 32 && tiles(64) >= ENOUGH_TILES { 64 } else { 32 };
            Job::new(Kernel::Product, element, side * 2, tiles(side)).constants(&[("ROWS", side / 8)])
        };
        job.flops = 2.0 * batches as f64 * rows as f64 * depth as f64 * columns as f64;
        job.constants(&[("ALONG_DEPTH", along_depth.into())]).with(&[
            ("rows", rows),
            ("depth", depth),
            ("columns", columns),
        ])
    }

    fn launch_product(&mut self, job: Job, sizes: Sizes) -> Attempt<Lazy> {
        let dtype = register(job.element);
        self.launch(job, dtype, &[sizes.batches, sizes.rows, sizes.columns], Some(2))
    }

    /// `a [batches, rows, depth]` times `b [batches, depth, columns]`, both as lazy as they come.
    pub fn product(&mut self, a: Lazy, b: Lazy) -> Attempt<Lazy> {
        let sizes = Sizes { batches: a.shape[0], rows: a.shape[1], depth: a.shape[2], columns: b.shape[2] };
        let along_depth = b.innermost() == Some(1);
        let are_halves = self.abilities.has_f16 && a.dtype() == DType::F16 && a.is_leaf() && b.is_leaf();
        let job = self.product_job(a.dtype(), sizes, along_depth, sizes.depth / 4);
        let job = job.constants(&[("HALVES", are_halves.into())]).calling("a", a, Some(2));
        self.launch_product(job.calling("b", b, Some(if along_depth { 1 } else { 2 })), sizes)
    }

    /// Also `IntMatMul`, which has zero points after its operands.
    pub fn matmul(&mut self, operands: Vec<Lazy>, shape: &[usize]) -> Attempt<Lazy> {
        let (a, b) = (&operands[0].shape, &operands[1].shape);
        let (depth, batch) = (a[a.len() - 1], &shape[..a.len().max(b.len()).saturating_sub(2)]);
        let rows = if a.len() > 1 { a[a.len() - 2] } else { 1 };
        let columns = if b.len() > 1 { b[b.len() - 1] } else { 1 };
        let is_column = b.len() == 1;
        // One matrix on the right serves all the rows on the left as one tall product.
        let is_single = count_of(&b[..b.len().saturating_sub(2)]) == 1;
        let sizes = match is_single {
            true => Sizes { batches: 1, rows: extent(&[extent(batch)?, rows])?, depth, columns },
            false => Sizes { batches: extent(batch)?, rows, depth, columns },
        };
        let mut arranged = Vec::new();
        for (position, operand) in operands.into_iter().enumerate() {
            let (is_zero, mut operand) = (position > 1, self.reused(operand)?);
            if position % 2 == 1 && is_column && operand.rank() == 1 {
                operand.shape.push(1);
            }
            let depth = if is_zero { 1 } else { depth };
            arranged.push(match position % 2 {
                0 => self.repeated(operand, &[batch, &[rows, depth]].concat())?.reshaped(&[
                    sizes.batches,
                    sizes.rows,
                    depth,
                ]),
                _ if is_single && !is_zero => operand.reshaped(&[1, depth, columns]),
                _ => {
                    let batch = if is_single { &vec![1; batch.len()] } else { batch };
                    self.repeated(operand, &[batch, &[depth, columns]].concat())?.reshaped(&[
                        sizes.batches,
                        depth,
                        columns,
                    ])
                }
            });
        }
        let (a, b) = (arranged.remove(0), arranged.remove(0));
        let Ok([a_zero, b_zero]) = <[Lazy; 2]>::try_from(arranged) else { return self.product(a, b) };
        if self.abilities.has_packed_dot && sizes.rows > FEW_ROWS && depth > 0 && depth % 4 == 0 {
            return self.packed_product([a, b], [a_zero, b_zero], sizes);
        }
        let (a_zero, b_zero) = (self.repeated(a_zero, &a.shape)?, self.repeated(b_zero, &b.shape)?);
        self.product(centered(&a, &a_zero), centered(&b, &b_zero))
    }

    /// `x`'s bytes, read as another type.
    fn reinterpreted(&mut self, x: Lazy, dtype: DType, shape: &[usize]) -> Attempt<Lazy> {
        let x = self.dense(x)?;
        let load = |buffer| Lazy::load(buffer, Layout::dense(count_of(shape)), dtype, shape);
        Ok(x.plain().map_or_else(|| Lazy::zeros(dtype, shape), |access| load(access.buffer)))
    }

    /// Four signed bytes at a time. Unsigned ones become signed by moving them, and their zero point, down by 128.
    fn packed_product(&mut self, [a, b]: [Lazy; 2], zeros: [Lazy; 2], sizes: Sizes) -> Attempt<Lazy> {
        let words = Sizes { depth: sizes.depth / 4, ..sizes };
        let mut job = self.product_job(DType::I32, words, true, 0).constants(&[("PACKED", 1)]);
        job.flops *= 4.0;
        let b = self.permuted(b, &[0, 2, 1])?;
        for ((operand, zero), names) in [a, b].into_iter().zip(zeros).zip([["a", "a_zero"], ["b", "b_zero"]]) {
            let (shift, lines) = (if operand.dtype() == DType::U8 { 128 } else { 0 }, operand.shape[1]);
            let packed = self.reinterpreted(operand, DType::U32, &[sizes.batches, lines, words.depth])?;
            let packed = binary(Binary::Xor, &packed, &Lazy::literal(DType::U32, shift * 0x0101_0101), 0);
            let zero = centered(&zero, &Lazy::literal(DType::I32, shift)).reshaped(&[sizes.batches, lines]);
            job = match names {
                ["a", _] => job.calling(names[0], packed, Some(2)).calling(names[1], zero, None),
                _ => {
                    job.calling(names[0], self.permuted(packed, &[0, 2, 1])?, Some(1)).calling(names[1], zero, Some(1))
                }
            };
        }
        self.launch_product(job, sizes)
    }

    pub fn block_matmul(&mut self, mut operands: Vec<Lazy>, bits: usize, block: usize) -> Attempt<Lazy> {
        let (a, codes) = (operands.remove(0), operands.remove(0));
        let (columns, blocks, depth) = (codes.shape[0], codes.shape[1], a.shape[a.rank() - 1]);
        let sizes = Sizes { batches: 1, rows: extent(&a.shape[..a.rank() - 1])?, depth, columns };
        let a = self.reused(a)?.reshaped(&[1, sizes.rows, depth]);
        // A thread of the kernel for few rows takes sixteen bytes of codes at once.
        let chunk = 128 / bits;
        let by_chunks = sizes.rows <= FEW_ROWS && block.is_multiple_of(chunk) && depth.is_multiple_of(chunk);
        let each = if by_chunks { block / chunk } else { block };
        operands.resize(2, Lazy::float((1 << (bits - 1)) as f32));
        let mut tables = Vec::new();
        for mut table in operands {
            table.shape.push(1);
            let table = self.reused(table)?;
            tables.push(self.repeated(table, &[columns, blocks, each])?.reshaped(&[columns, blocks * each]));
        }
        let (zeros, scales) = (tables.remove(1), tables.remove(0));
        if by_chunks {
            let codes = self.reinterpreted(codes, DType::U32, &[columns, blocks * block * bits / 32])?;
            let job = self.product_job(DType::F32, sizes, true, depth / chunk).constants(&[("BITS", bits)]);
            let job = job.calling("a", a, Some(2)).calling("codes", codes, Some(1));
            return self.launch_product(job.calling("scales", scales, Some(0)).calling("zeros", zeros, Some(0)), sizes);
        }
        let dtype = [DType::U2, DType::U4, DType::U8][bits / 4];
        let codes = self.reinterpreted(codes, dtype, &[columns, blocks * block])?;
        let weights = Lazy::apply("(f32($0) - $1) * $2", DType::F32, &[&codes, &zeros, &scales]);
        let weights = self.permuted(weights, &[1, 0])?.reshaped(&[1, blocks * block, columns]);
        self.product(a, weights)
    }
}
