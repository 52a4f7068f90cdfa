//! The primitives that combine or rank elements along axes. Ranking combines 64-bit keys: a merit, then an index.

use super::views::along;
use super::{Lowering, extent};
use crate::job::{Job, Kernel};
use crate::layout::{Axis, count_of};
use crate::lazy::Lazy;
use crate::scalar::{binary, cast, identity, merit, register};
use weft_graph::{Attempt, Binary, DType, Reduction};

/// The threads of a workgroup whose teams each take one row.
pub const TEAM_THREADS: usize = 128;
/// Enough threads to keep a large GPU busy. With fewer, long rows are folded in parts.
const BUSY: usize = 1 << 15;
/// The keys that a workgroup sorts in its memory.
const SORTED: usize = 1024;

/// How to combine two elements, and the element that changes nothing.
#[derive(Clone)]
pub struct Fold {
    combine: Lazy,
    identity: Lazy,
}

impl Fold {
    pub fn of(op: Binary, dtype: DType) -> Fold {
        let [a, b] = [0, 1].map(|index| Lazy::argument(index, register(dtype)));
        Fold { combine: binary(op, &a, &b, 0), identity: identity(op, dtype) }
    }

    /// WGSL's own `max`: it passes over NaN, and takes the two halves of 64 bits separately.
    pub fn plain_max(identity: Lazy) -> Fold {
        let [a, b] = [0, 1].map(|index| Lazy::argument(index, identity.dtype()));
        Fold { combine: Lazy::apply("max($0, $1)", identity.dtype(), &[&a, &b]), identity }
    }

    fn serving(&self, job: Job) -> Job {
        job.calling("combine", self.combine.clone(), None).calling("identity", self.identity.clone(), None)
    }
}

/// Among equal merits the greatest `tiebreak` wins.
pub fn key(merit: &Lazy, tiebreak: &Lazy) -> Lazy {
    Lazy::apply("vec2u($1, $0)", DType::U64, &[merit, tiebreak])
}

pub fn inverted(word: &Lazy) -> Lazy {
    Lazy::apply("~$0", DType::U32, &[word])
}

/// The order that moves one axis to the end.
pub fn with_last(axis: usize, rank: usize) -> Vec<usize> {
    (0..rank).filter(|&other| other != axis).chain([axis]).collect()
}

/// The threads that share a row, so that each has about `share` elements.
pub fn team_for(length: usize, share: usize) -> usize {
    (length / share).clamp(1, TEAM_THREADS).next_power_of_two()
}

impl Lowering<'_> {
    /// A job in which `team` threads take each of `rows`.
    pub fn teams(&self, kernel: Kernel, element: DType, rows: usize, team: usize) -> Job {
        let job = Job::new(kernel, element, TEAM_THREADS, rows.div_ceil(TEAM_THREADS / team) as u64);
        job.constants(&[("TEAM", team)]).with(&[("rows", rows)])
    }

    /// Folds each row of `x [rows, length]`. `is_contiguous` says that a row's neighbours are neighbours in memory.
    fn fold_rows(&mut self, x: Lazy, fold: &Fold, is_contiguous: bool) -> Attempt<Lazy> {
        let (rows, length, dtype) = (x.shape[0], x.shape[1], fold.identity.dtype());
        let by_teams = is_contiguous && length >= 32;
        let team = if by_teams { team_for(length, 16) } else { 1 };
        let threads = if by_teams { rows.saturating_mul(team) } else { rows.div_ceil(4) };
        let parts = (BUSY / threads).min(length / (team * 256)).max(1);
        let part = length.div_ceil(parts).next_multiple_of(4);
        let job = match by_teams {
            true => self.teams(Kernel::TeamFold, dtype, parts * rows, team).calling("x", x, Some(1)),
            false => Job::across(Kernel::Fold, dtype, (parts * threads) as u64).calling("x", x, Some(0)),
        };
        let mut job = fold.serving(job.with(&[("lines", rows), ("length", length), ("part", part)]));
        job.flops = rows as f64 * length as f64;
        let folded = self.launch(job, dtype, &[parts, rows], (!by_teams).then_some(1))?;
        if parts == 1 {
            return Ok(folded);
        }
        let folded = self.permuted(folded, &[1, 0])?;
        self.fold_rows(folded, fold, rows == 1)
    }

    /// Folds away the axes of `x` after those that `order` lists, and leaves the result in memory in that order.
    pub fn fold_trailing(&mut self, x: Lazy, order: &[usize], fold: &Fold, is_contiguous: bool) -> Attempt<Lazy> {
        let whole: Vec<usize> = order.iter().copied().chain(order.len()..x.rank()).collect();
        let x = self.permuted(x, &whole)?;
        let (kept, gone) = x.shape.split_at(order.len());
        let (kept, matrix) = (kept.to_vec(), [extent(kept)?, extent(gone)?]);
        let x = if register(x.dtype()) == fold.identity.dtype() { x } else { cast(&x, fold.identity.dtype()) };
        let folded = self.fold_rows(x.reshaped(&matrix), fold, is_contiguous)?;
        self.unpermuted(folded.reshaped(&kept), order)
    }

    fn fold(&mut self, x: Lazy, is_gone: &[bool], fold: &Fold) -> Attempt<Lazy> {
        let in_memory = x.memory_order();
        let kept: Vec<usize> = (0..x.rank()).filter(|&axis| !is_gone[axis]).collect();
        let order: Vec<usize> = in_memory.iter().filter_map(|axis| kept.iter().position(|own| own == axis)).collect();
        let gone = in_memory.iter().filter(|&&axis| is_gone[axis]);
        let is_contiguous = in_memory.iter().rfind(|&&axis| x.shape[axis] > 1).is_some_and(|&axis| is_gone[axis]);
        let x = self.permuted(x, &kept.iter().chain(gone).copied().collect::<Vec<_>>())?;
        self.fold_trailing(x, &order, fold, is_contiguous)
    }

    pub fn reduce(&mut self, reduction: Reduction, x: Lazy, is_gone: &[bool]) -> Attempt<Lazy> {
        let op = match reduction {
            Reduction::Sum | Reduction::Mean => Binary::Add,
            Reduction::Product => Binary::Mul,
            Reduction::Min => Binary::Min,
            Reduction::Max => Binary::Max,
        };
        let (x, is_mean) = (self.streamed(x)?, reduction == Reduction::Mean);
        let (count, dtype) = (x.count(), x.dtype());
        let wide = if is_mean && dtype.is_integer() && dtype != DType::U64 { DType::I64 } else { dtype };
        let total = self.fold(x, is_gone, &Fold::of(op, wide))?;
        let terms = count / total.count();
        Ok(match is_mean {
            true if dtype.is_float() => binary(Binary::Div, &total, &Lazy::float(terms as f32), 0),
            true => binary(Binary::Div, &total, &Lazy::literal(wide, terms.max(1)), 0),
            false => total,
        })
    }

    pub fn arg_reduce(&mut self, x: Lazy, axis: usize, largest: bool, last_index: bool) -> Attempt<Lazy> {
        let x = self.streamed(x)?;
        let flipped = |word: Lazy, flips: bool| if flips { inverted(&word) } else { word };
        // NaN wins either way.
        let merit = flipped(merit(&x, if largest { u32::MAX } else { 0 }), !largest);
        let keys = key(&merit, &flipped(Lazy::ramp(&x.shape, 0, &[(axis, 1)]), !last_index));
        let is_gone: Vec<bool> = (0..x.rank()).map(|other| other == axis).collect();
        let best = self.fold(keys, &is_gone, &Fold::of(Binary::Max, DType::U64))?;
        Ok(flipped(cast(&best, DType::U32), !last_index))
    }

    /// `x` as `[lines, length]` along `axis`, and the shape that has that axis last.
    pub fn lines(&mut self, x: Lazy, axis: usize) -> Attempt<(Lazy, Vec<usize>)> {
        let (order, length) = (with_last(axis, x.rank()), x.shape[axis]);
        let x = self.permuted(x, &order)?;
        let shape = x.shape.clone();
        Ok((x.reshaped(&[extent(&shape[..shape.len() - 1])?, length]), shape))
    }

    pub fn accumulate(&mut self, op: Binary, x: Lazy, axis: usize, exclusive: bool, reverse: bool) -> Attempt<Lazy> {
        let (rank, length, dtype) = (x.rank(), x.shape[axis], x.dtype());
        let backwards = Axis::Walk { axis, start: length as i64 - 1, step: -1, length };
        let direction = along(rank, axis, if reverse { backwards } else { Axis::Keep(axis) });
        let x = self.streamed(x)?;
        let x = self.view(x, &direction)?;
        let (x, shape) = self.lines(x, axis)?;
        let (matrix, team) = (x.shape.clone(), team_for(length, 64));
        let job = self.teams(Kernel::Scan, dtype, matrix[0], team).with(&[("length", length)]);
        let job = Fold::of(op, dtype).serving(job.constants(&[("EXCLUSIVE", exclusive.into())]).calling("x", x, None));
        let sums = self.launch(job, register(dtype), &matrix, None)?;
        let sums = self.unpermuted(sums.reshaped(&shape), &with_last(axis, rank))?;
        self.view(sums, &direction)
    }

    /// Sorts each stretch of `keys [rows, length]`, and keeps up to `count` of each: `[rows, runs, kept]`.
    fn sorted_runs(&mut self, keys: Lazy, count: usize) -> Attempt<Lazy> {
        let (rows, length) = (keys.shape[0], keys.shape[1]);
        let size = length.clamp(2, SORTED).next_power_of_two();
        let (runs, kept) = (length.div_ceil(size), count.min(size));
        let job = Job::new(Kernel::Sort, DType::U64, TEAM_THREADS.min(size / 2), count_of(&[rows, runs]));
        let job = job.constants(&[("SIZE", size)]).with(&[("runs", runs), ("length", length), ("kept", kept)]);
        self.launch(job.calling("key", keys, None), DType::U64, &[rows, runs, kept], None)
    }

    /// The `count` greatest of each row of `keys`, in order.
    fn greatest(&mut self, keys: Lazy, count: usize) -> Attempt<Lazy> {
        let mut best = self.sorted_runs(keys, count)?;
        while let &[rows, runs @ (2..), length] = &best.shape[..] {
            // Sorting the winners again gets rid of more at once than merging does, if they are few.
            best = if count <= SORTED / 4 {
                self.sorted_runs(best.reshaped(&[rows, runs * length]), count)?
            } else {
                let (pairs, kept) = (runs.div_ceil(2), count.min(2 * length));
                let job = Job::across(Kernel::Merge, DType::U64, extent(&[rows, 2 * pairs, length])? as u64);
                let job = job.with(&[("runs", runs), ("length", length), ("kept", kept)]).calling("key", best, None);
                self.launch(job, DType::U64, &[rows, pairs, kept], None)?
            };
        }
        Ok(best)
    }

    pub fn top(&mut self, x: Lazy, axis: usize, largest: bool, shape: &[usize]) -> Attempt<Vec<Lazy>> {
        let (count, x) = (shape[axis], self.shared(x)?);
        let merit = if largest { merit(&x, u32::MAX) } else { inverted(&merit(&x, u32::MAX)) };
        let (keys, mut moved) = self.lines(key(&merit, &inverted(&Lazy::ramp(&x.shape, 0, &[(axis, 1)]))), axis)?;
        let indices = inverted(&cast(&self.greatest(keys, count)?, DType::U32));
        moved[x.rank() - 1] = count;
        let indices = self.unpermuted(indices.reshaped(&moved), &with_last(axis, x.rank()))?;
        let indices = self.shared(indices)?;
        Ok(vec![self.gather_positions(x, axis, indices.clone())?, indices])
    }

    pub fn dynamic_quantize(&mut self, x: Lazy) -> Attempt<Vec<Lazy>> {
        let x = self.shared(x)?;
        // How far the range reaches below and above zero. Floats that are not negative order as their bits do.
        let code = "bitcast<vec2u>(select(vec2f(), vec2f(-$0, $0), vec2f(-$0, $0) > vec2f()))";
        let fold = Fold::plain_max(Lazy::literal(DType::U64, 0));
        let reach = self.fold(Lazy::apply(code, DType::U64, &[&x]), &vec![true; x.rank()], &fold)?;
        let reach = self.shared(reach)?;
        let scale = Lazy::apply("quantum(bitcast<vec2f>($0))", DType::F32, &[&reach]);
        let zero = Lazy::apply("min(round(quotient(bitcast<f32>($0.x), $1)), 255.0)", DType::F32, &[&reach, &scale]);
        let [each_scale, each_zero] = [self.repeated(scale.clone(), &x.shape)?, self.repeated(zero.clone(), &x.shape)?];
        let code = "u32(clamp(round(quotient($0, $1)) + $2, 0.0, 255.0))";
        let codes = Lazy::apply(code, DType::U8, &[&x, &each_scale, &each_zero]);
        Ok(vec![codes, scale, Lazy::apply("u32($0)", DType::U8, &[&zero])])
    }
}
