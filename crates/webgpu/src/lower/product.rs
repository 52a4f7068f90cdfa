//! Matrix products: tiled for many rows, and split along the summed axis for a few.

use super::{Lowering, extent};
use crate::job::{Job, Kernel};
use crate::layout::{Layout, count_of};
use crate::lazy::Lazy;
use crate::scalar::{binary, cast, register};
use crate::tiling::{Product, Sizes};
use weft_graph::{Attempt, Binary, DType};

/// Smaller products gain nothing from float16 arithmetic, and so keep float32's accuracy.
const MIN_IN_HALVES: usize = 32;

/// Up to this depth, each output of a thin product gets a thread of its own.
const SHALLOW: usize = 8;

/// `x - zero`, as int32.
pub fn centered(x: &Lazy, zero: &Lazy) -> Lazy {
    binary(Binary::Sub, &cast(x, DType::I32), &cast(zero, DType::I32), 0)
}

impl Sizes {
    /// Whether even the smallest tile would be mostly empty.
    pub fn is_thin(self) -> bool {
        self.rows.min(self.columns) <= 4 || count_of(&[self.rows, self.columns]) <= 64
    }
}

impl Job {
    /// The plan gives it a tile, and with that its workgroups.
    pub fn multiplying(element: DType, product: Product) -> Job {
        let Sizes { batches, rows, depth, columns } = product.sizes;
        let flops = 2.0 * batches as f64 * rows as f64 * depth as f64 * columns as f64;
        let constants = vec![("FLOATS", element.is_float().into())];
        let job = Job { constants, flops, product: Some(product), ..Job::new(product.kernel, element, 0, 1) };
        job.with(&[("batches", batches), ("rows", rows), ("depth", depth), ("columns", columns)])
    }

    /// Each batch multiplies by the matrix that `experts` names, if there are any, and not by its own.
    pub fn choosing(self, experts: Option<Lazy>) -> Job {
        match experts {
            Some(experts) => self.constants(&[("CHOSEN", 1)]).calling("expert", experts, None),
            None => self,
        }
    }
}

impl Lowering<'_> {
    pub fn launch_product(&mut self, job: Job) -> Attempt<Lazy> {
        let shape = job.product.map(|Product { sizes, .. }| [sizes.batches, sizes.rows, sizes.columns]);
        let dtype = job.element;
        self.launch(job, dtype, &shape.unwrap_or_default(), Some(2))
    }

    /// `a [batches, rows, depth]` times `b [batches, depth, columns]`, both as lazy as they come.
    pub fn product(&mut self, a: Lazy, b: Lazy) -> Attempt<Lazy> {
        self.chosen_product(a, b, None, self.is_half)
    }

    /// The same, where `experts [batches]` may pick among `b`'s matrices for single rows. `is_half` allows float16
    /// arithmetic.
    pub fn chosen_product(&mut self, a: Lazy, b: Lazy, experts: Option<Lazy>, is_half: bool) -> Attempt<Lazy> {
        let sizes = Sizes { batches: a.shape[0], rows: a.shape[1], depth: a.shape[2], columns: b.shape[2] };
        if sizes.is_thin() && sizes.depth <= SHALLOW && experts.is_none() {
            return self.small_product(a, b, sizes);
        }
        let kernel = if sizes.is_thin() { Kernel::Vector } else { Kernel::Product };
        let along_depth = b.innermost() == Some(1);
        let is_large = sizes.rows.min(sizes.depth).min(sizes.columns) >= MIN_IN_HALVES;
        let in_halves = is_half && is_large && self.abilities.has_f16;
        let job = Job::multiplying(register(a.dtype()), Product { kernel, sizes, stride: 4, along_depth, in_halves });
        let job = job.choosing(experts).calling("a", a, Some(2)).calling("b", b, Some(if along_depth { 1 } else { 2 }));
        self.launch_product(job)
    }

    fn small_product(&mut self, a: Lazy, b: Lazy, Sizes { batches, rows, depth, columns }: Sizes) -> Attempt<Lazy> {
        let (dtype, shape) = (register(a.dtype()), [batches, rows, columns]);
        let mut job = Job::across(Kernel::SmallProduct, dtype, extent(&shape)? as u64)
            .constants(&[("DEPTH", depth)])
            .with(&[("rows", rows), ("columns", columns)])
            .calling("a", a, None)
            .calling("b", b, None);
        job.flops = 2.0 * count_of(&shape) as f64 * depth as f64;
        self.launch(job, dtype, &shape, None)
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
        if self.abilities.has_packed_dot && !sizes.is_thin() && depth > 0 && depth % 4 == 0 {
            let b = self.permuted(b, &[0, 2, 1])?;
            let words = [self.words(a)?, self.words(b)?];
            return self.packed_product(words, [a_zero, b_zero]);
        }
        let (a_zero, b_zero) = (self.repeated(a_zero, &a.shape)?, self.repeated(b_zero, &b.shape)?);
        self.product(centered(&a, &a_zero), centered(&b, &b_zero))
    }

    /// `x`'s bytes, read as another type.
    pub fn reinterpreted(&mut self, x: Lazy, dtype: DType, shape: &[usize]) -> Attempt<Lazy> {
        let x = self.dense(x)?;
        let load = |buffer| Lazy::load(buffer, Layout::dense(count_of(shape)), dtype, shape);
        Ok(x.plain().map_or_else(|| Lazy::zeros(dtype, shape), |access| load(access.buffer)))
    }

    /// `x`'s bytes as words, four along its last axis in each.
    pub fn words(&mut self, x: Lazy) -> Attempt<Lazy> {
        let mut shape = x.shape.clone();
        shape[x.rank() - 1] /= 4;
        self.reinterpreted(x, DType::U32, &shape)
    }

    /// The words of `a [batches, rows, depth]` times the transpose of `b [batches, columns, depth]`. Each side has a
    /// zero point for each line, of its bytes' type. Unsigned bytes become signed by moving them, and that, down by 128.
    pub fn packed_product(&mut self, words: [Lazy; 2], zeros: [Lazy; 2]) -> Attempt<Lazy> {
        let [a, b] = words.each_ref().map(|side| &side.shape);
        let sizes = Sizes { batches: a[0], rows: a[1], depth: a[2], columns: b[1] };
        let product = Product { kernel: Kernel::Product, sizes, stride: 4, along_depth: true, in_halves: false };
        let mut job = Job::multiplying(DType::I32, product).constants(&[("PACKED", 1)]);
        job.flops *= 4.0;
        for ((words, zero), names) in words.into_iter().zip(zeros).zip([["a", "a_zero"], ["b", "b_zero"]]) {
            let shift = if zero.dtype() == DType::U8 { 128 } else { 0 };
            let zero = centered(&zero, &Lazy::literal(DType::I32, shift)).reshaped(&words.shape[..2]);
            let words = binary(Binary::Xor, &words, &Lazy::literal(DType::U32, shift * 0x0101_0101), 0);
            job = match names {
                ["a", _] => job.calling(names[0], words, Some(2)).calling(names[1], zero, None),
                _ => job.calling(names[0], self.permuted(words, &[0, 2, 1])?, Some(1)).calling(names[1], zero, Some(1)),
            };
        }
        self.launch_product(job)
    }
}
