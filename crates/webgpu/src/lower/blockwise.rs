//! Products with weights that are quantised in blocks, and products by chosen experts. Weights stay packed.

use super::{Lowering, extent};
use crate::job::{Job, Kernel};
use crate::lazy::Lazy;
use crate::scalar::cast;
use crate::tiling::{Product, Sizes};
use weft_graph::{Attempt, BlockFormat, DType, Value};

/// The activations that share a scale when they are rounded to bytes, and the words that they then take.
const ROUNDED_BLOCK: usize = 32;
const ROUNDED_WORDS: usize = 12;

/// `codes [matrices, columns, blocks, bytes]`, and `scales, zeros? [matrices, columns, blocks]`.
struct Quantized {
    codes: Lazy,
    tables: Vec<Lazy>,
    format: BlockFormat,
}

impl Lowering<'_> {
    /// The scales and the zero points, with `each` entries for every block.
    fn tables(&mut self, weights: &Quantized, each: usize) -> Attempt<[Lazy; 2]> {
        let shape = &weights.codes.shape[..3];
        let mut table = |table: Option<&Lazy>| {
            let middle = || Lazy::float((1 << (weights.format.bits - 1)) as f32);
            let table = table.map_or_else(middle, |table| table.clone().reshaped(&[shape, &[1]].concat()));
            let table = self.reused(table)?;
            let table = self.repeated(table, &[shape, &[each]].concat())?;
            Attempt::Ok(table.reshaped(&[shape[0], shape[1], shape[2] * each]))
        };
        Ok([table(weights.tables.first())?, table(weights.tables.get(1))?])
    }

    /// Lets `job` read codes sixteen bytes at a time, with an entry of the tables for each such chunk.
    fn by_chunks(&mut self, job: Job, weights: Quantized, quad: Option<usize>) -> Attempt<Job> {
        let shape = weights.codes.shape.clone();
        let [scales, zeros] = self.tables(&weights, shape[3] / 16)?;
        let codes = self.reinterpreted(weights.codes, DType::U32, &[shape[0], shape[1], shape[2] * shape[3] / 4])?;
        Ok(job.calling("codes", codes, Some(2)).calling("scales", scales, quad).calling("zeros", zeros, quad))
    }

    /// `a`, which is the value `source`, as `wgsl/round_rows.wgsl` leaves it. Products of one input share that.
    fn rounded(&mut self, a: Lazy, source: Value) -> Attempt<Lazy> {
        if let Some((_, rounded)) = self.last_rounded.as_ref().filter(|(last, _)| *last == source) {
            return Ok(Lazy::clone(rounded));
        }
        let (rows, blocks) = (a.shape[1], a.shape[2] / ROUNDED_BLOCK);
        let a = self.streamed(a)?.reshaped(&[rows * blocks, ROUNDED_BLOCK]);
        let job = Job::across(Kernel::RoundRows, DType::F32, (rows * blocks) as u64).calling("x", a, Some(1));
        let rounded = self.launch(job, DType::U32, &[rows * blocks, ROUNDED_WORDS], Some(1))?;
        let rounded = rounded.reshaped(&[rows, blocks, ROUNDED_WORDS]);
        self.last_rounded = Some((source, rounded.clone().into()));
        Ok(rounded)
    }

    /// `a [batches, rows, depth]` is the value `source`.
    fn blockwise(&mut self, a: Lazy, source: Value, weights: Quantized, experts: Option<Lazy>) -> Attempt<Lazy> {
        let (BlockFormat { bits, block, may_round }, shape) = (weights.format, weights.codes.shape.clone());
        let sizes = Sizes { batches: a.shape[0], rows: a.shape[1], depth: a.shape[2], columns: shape[1] };
        let chunk = 128 / bits;
        let has_chunks = block.is_multiple_of(chunk) && sizes.depth.is_multiple_of(chunk) && sizes.depth > 0;
        let product = |kernel| Product { kernel, sizes, stride: chunk, along_depth: true, in_halves: false };
        if has_chunks && sizes.is_thin() {
            let job = Job::multiplying(DType::F32, product(Kernel::BlockVector)).choosing(experts);
            let job = job.constants(&[("BITS", bits), ("CHUNK_QUADS", chunk / 4)]);
            let job = job.calling("a", self.reused(a)?, Some(2));
            let job = self.by_chunks(job, weights, Some(1))?;
            return self.launch_product(job);
        } else if has_chunks && may_round && chunk == ROUNDED_BLOCK && self.abilities.has_fast_dot {
            let job = Job::multiplying(DType::F32, product(Kernel::RoundedProduct));
            let job = job.constants(&[("PACKED", 1), ("ZEROS", weights.tables.len() - 1)]);
            let job = job.calling("a", self.rounded(a, source)?, Some(2));
            let job = self.by_chunks(job, weights, None)?;
            return self.launch_product(job);
        }
        let [scales, zeros] = self.tables(&weights, block)?;
        let codes = self.reinterpreted(weights.codes, [DType::U2, DType::U4, DType::U8][bits / 4], &scales.shape)?;
        let b = Lazy::apply("(f32($0) - $1) * $2", DType::F32, &[&codes, &zeros, &scales]);
        let (a, b) = (self.reused(a)?, self.permuted(b, &[0, 2, 1])?);
        self.chosen_product(a, b, experts, self.is_half)
    }

    pub fn block_matmul(&mut self, mut operands: Vec<Lazy>, source: Value, format: BlockFormat) -> Attempt<Lazy> {
        let (a, mut codes) = (operands.remove(0), operands.remove(0));
        let matrix = [1, extent(&a.shape[..a.rank() - 1])?, a.shape[a.rank() - 1]];
        codes.shape.insert(0, 1);
        self.blockwise(a.reshaped(&matrix), source, Quantized { codes, tables: operands, format }, None)
    }

    /// Each pair of a token and an expert is a matrix-vector product, which reads no other expert's weights.
    pub fn grouped_matmul(
        &mut self,
        mut operands: Vec<Lazy>,
        source: Value,
        format: Option<BlockFormat>,
    ) -> Attempt<Lazy> {
        let (a, weights, ids) = (operands.remove(0), operands.remove(0), operands.remove(0));
        let (pairs, depth) = (extent(&ids.shape)?, a.shape[2]);
        let a = self.reused(a)?;
        let a = self.repeated(a, &[ids.shape[0], ids.shape[1], depth])?.reshaped(&[pairs, 1, depth]);
        let ids = self.computed(ids)?.reshaped(&[pairs]);
        let check = [&cast(&ids, DType::I64), &Lazy::word(weights.shape[0]), &Lazy::word(self.origin)];
        let experts = Some(Lazy::apply("checked_index($0, $1, $2)", DType::U32, &check));
        let Some(format) = format else {
            let weights = self.reused(weights)?;
            let weights = self.permuted(weights, &[0, 2, 1])?;
            return self.chosen_product(a, weights, experts, false);
        };
        self.blockwise(a, source, Quantized { codes: weights, tables: operands, format }, experts)
    }
}
