//! Convolutions and pools over any number of spatial axes. The windows are a view of the input that is never written
//! out: a convolution is a product that reads through that view, and a pool is a fold of it.

use super::convolution::suits_depthwise;
use super::product::centered;
use super::reduce::{Fold, inverted, key};
use super::views::masked;
use super::{Lowering, extent};
use crate::layout::Axis;
use crate::lazy::Lazy;
use crate::scalar::{below, binary, cast, merit, narrowed, nearest, register};
use weft_graph::{Attempt, Binary, DType, Pooling, Sweep, Tensor, Window, geometry, try_collect};

/// Groups with fewer outputs than this would leave a product's tiles nearly empty.
const NARROW_GROUP: usize = 4;

/// `[images, channels, spatial...]` from the outermost in memory.
fn memory_order(rank: usize, channels_last: bool) -> Vec<usize> {
    if channels_last { [0].into_iter().chain(2..rank).chain([1]).collect() } else { (0..rank).collect() }
}

/// A list with an entry for each of axis `axis`, of a tensor of `rank`, or with one for all.
fn listed(list: Lazy, axis: usize, rank: usize) -> Lazy {
    let mut shape = vec![1; rank];
    shape[axis] = list.count() as usize;
    list.reshaped(&shape)
}

impl Lowering<'_> {
    /// `x` as `[images, channels, windows..., taps...]`, with `outside` in the padding.
    fn windows(&mut self, x: Lazy, sweeps: &[Sweep], outside: &Lazy) -> Attempt<Lazy> {
        let spatial = || sweeps.iter().zip(2..);
        let windows = spatial().map(|(sweep, axis)| Axis::Walk {
            axis,
            start: -sweep.before,
            step: sweep.stride as i64,
            length: sweep.output,
        });
        let taps = spatial().map(|(sweep, axis)| Axis::Walk {
            axis,
            start: 0,
            step: sweep.dilation as i64,
            length: sweep.kernel,
        });
        let x =
            self.view(x, &[Axis::Keep(0), Axis::Keep(1)].into_iter().chain(windows).chain(taps).collect::<Vec<_>>())?;
        let mut inside = Vec::new();
        for (sweep, axis) in spatial() {
            let end = sweep.position(sweep.output - 1, sweep.kernel - 1);
            extent(&[(end + sweep.before).min(u32::MAX.into()) as usize])?;
            if sweep.before > 0 || end >= sweep.input as i64 {
                let slopes = [(axis, sweep.stride as i64), (axis + sweeps.len(), sweep.dilation as i64)];
                inside.push(below(&Lazy::ramp(&x.shape, -sweep.before, &slopes), sweep.input));
            }
        }
        Ok(masked(x, inside, outside))
    }

    fn biased(&mut self, sums: Lazy, bias: Option<Lazy>) -> Attempt<Lazy> {
        let Some(bias) = bias else { return Ok(sums) };
        let bias = self.reused(listed(bias, 1, sums.rank()))?;
        Ok(binary(Binary::Add, &sums, &self.repeated(bias, &sums.shape)?, 0))
    }

    /// Also `IntConv`, which has two zero points in place of a bias.
    pub fn conv(
        &mut self,
        mut operands: Vec<Lazy>,
        window: &Window,
        groups: usize,
        winograd: bool,
        shape: &[usize],
    ) -> Attempt<Lazy> {
        let (x, weights) = (operands.remove(0), operands.remove(0));
        let sweeps = window.sweeps(&x.shape[2..], &weights.shape[2..], false)?;
        if operands.len() == 2 && groups == 1 && x.count() > 0 && self.abilities.packs_convolution(&weights.shape) {
            return self.packed_conv([x, weights], operands, &sweeps, shape);
        }
        let (mut x, mut weights) = (self.reused(x)?, self.reused(weights)?);
        if operands.len() == 2 {
            for (operand, zero) in [&mut x, &mut weights].into_iter().zip(operands.drain(..)) {
                let zero = self.reused(listed(zero, 0, shape.len()))?;
                *operand = centered(operand, &self.repeated(zero, &operand.shape)?);
            }
        }
        let (images, features, places) = (shape[0], shape[1] / groups, extent(&shape[2..])?);
        let (channels, taps, dtype) = (weights.shape[1], extent(&weights.shape[2..])?, x.dtype());
        let depth = channels * taps;
        if groups > 1 && channels == 1 && x.count() > 0 && suits_depthwise(&sweeps, dtype) {
            let sums = self.depthwise(x, weights, &sweeps)?;
            return self.biased(sums.reshaped(shape), operands.pop());
        }
        let is_plain =
            groups == 1 && sweeps.len() == 2 && sweeps.iter().all(|s| (s.kernel, s.stride, s.dilation) == (3, 1, 1));
        let whole = (winograd && is_plain && self.suits_winograd(images, [channels, features], &sweeps))
            .then(|| [x.clone(), weights.clone()]);
        let x = self.windows(x, &sweeps, &Lazy::literal(dtype, 0))?.reshaped(&[images, groups, channels, places, taps]);
        let weights = weights.reshaped(&[groups, features, channels, taps]);

        let sums = if groups > 1 && (channels == 1 || features < NARROW_GROUP) {
            let all = [images, groups, features, places, channels, taps];
            let x = self.permuted(x, &[0, 1, 3, 2, 4])?.reshaped(&[images, groups, 1, places, channels, taps]);
            let x = self.repeated(x, &all)?;
            let weights = self.repeated(weights.reshaped(&[groups, features, 1, channels, taps]), &all)?;
            let terms = binary(Binary::Mul, &x, &weights, 0).reshaped(&[images, shape[1], places, depth]);
            let order = memory_order(3, self.abilities.channels_last);
            self.fold_trailing(terms, &order, &Fold::of(Binary::Add, dtype), false)?
        } else if self.abilities.channels_last || whole.is_some() {
            let x = self.permuted(x, &[1, 0, 3, 4, 2])?.reshaped(&[groups, extent(&[images, places])?, depth]);
            let weights = self.permuted(weights, &[0, 3, 2, 1])?.reshaped(&[groups, depth, features]);
            let sums = match whole {
                Some([image, filters]) => self.winograd(image, filters, &sweeps, [x, weights])?,
                None => self.product(x, weights)?,
            };
            self.permuted(sums.reshaped(&[groups, images, places, features]), &[1, 0, 3, 2])?
        } else {
            let x = self.permuted(x, &[0, 1, 2, 4, 3])?.reshaped(&[images * groups, depth, places]);
            let weights = self.repeated(weights, &[images, groups, features, channels, taps])?;
            self.product(weights.reshaped(&[images * groups, features, depth]), x)?
        };
        self.biased(sums.reshaped(shape), operands.pop())
    }

    /// `IntConv` on the packed dot product, with four channels in a word.
    fn packed_conv(&mut self, sides: [Lazy; 2], zeros: Vec<Lazy>, sweeps: &[Sweep], shape: &[usize]) -> Attempt<Lazy> {
        let (order, [x, weights]) = (memory_order(shape.len(), true), sides);
        let (images, features, places) = (shape[0], shape[1], extent(&shape[2..])?);
        let (rows, words, taps) = (extent(&[images, places])?, x.shape[1] / 4, extent(&weights.shape[2..])?);
        let (x, weights) = (self.permuted(x, &order)?, self.permuted(weights, &order)?);
        let (x, weights) = (self.words(x)?, self.words(weights)?.reshaped(&[1, features, taps * words]));
        let x_zero = self.reused(zeros[0].clone())?.reshaped(&[]);
        let weight_zeros = self.reused(listed(zeros[1].clone(), 0, 1))?;

        let x = self.unpermuted(x, &order)?;
        let windows: Vec<usize> =
            sweeps.iter().map(|sweep| sweep.output).chain(sweeps.iter().map(|sweep| sweep.kernel)).collect();
        let padding = self.repeated(x_zero.clone(), &[&x.shape[..2], &windows].concat())?;
        let padding = Lazy::apply("(u32($0) & 255u) * 0x01010101u", DType::U32, &[&padding]);
        let x = self.windows(x, sweeps, &padding)?.reshaped(&[images, words, places, taps]);
        let x = self.permuted(x, &[0, 2, 3, 1])?.reshaped(&[1, rows, taps * words]);
        let zeros = [self.repeated(x_zero, &[rows])?, self.repeated(weight_zeros, &[features])?];
        let sums = self.packed_product([x, weights], zeros)?.reshaped(&[images, places, features]);
        self.permuted(sums, &[0, 2, 1])
    }

    /// A product gives what each input adds through each tap, and each output then sums the shares that land on it.
    pub fn conv_transpose(
        &mut self,
        mut operands: Vec<Lazy>,
        sweeps: &[Sweep],
        groups: usize,
        shape: &[usize],
    ) -> Attempt<Lazy> {
        let (x, weights) = (operands.remove(0), operands.remove(0));
        if x.count() == 0 {
            return self.biased(Lazy::zeros(DType::F32, shape), operands.pop());
        }
        let (images, channels, features, count) = (shape[0], x.shape[1] / groups, shape[1] / groups, sweeps.len());
        let (inputs, kernel) = (x.shape[2..].to_vec(), weights.shape[2..].to_vec());
        let (places, taps) = (extent(&inputs)?, extent(&kernel)?);
        let x = self.reused(x)?.reshaped(&[images, groups, channels, places]);
        let x = self.permuted(x, &[1, 0, 3, 2])?.reshaped(&[groups, images * places, channels]);
        let weights = self.reused(weights)?.reshaped(&[groups, channels, features, taps]);
        let weights = self.permuted(weights, &[0, 1, 3, 2])?.reshaped(&[groups, channels, taps * features]);
        let shares =
            self.product(x, weights)?.reshaped(&[&[groups, images], &inputs[..], &kernel, &[features]].concat());

        // Without dilation, only one tap in each stride can land on a given output.
        let step = |sweep: &Sweep| if sweep.dilation == 1 { sweep.stride } else { 1 };
        let mut axes = vec![Axis::Keep(1), Axis::Keep(0), Axis::Keep(2 + 2 * count)];
        axes.extend(sweeps.iter().map(|sweep| Axis::Repeat(sweep.output)));
        axes.extend(sweeps.iter().map(|sweep| Axis::Repeat(sweep.kernel.div_ceil(step(sweep)))));
        let all: Vec<usize> = axes.iter().map(|axis| axis.length(&shares.shape)).collect();
        let (mut indices, mut lands) = (Vec::new(), Vec::new());
        for (index, sweep) in sweeps.iter().enumerate() {
            let output = Lazy::ramp(&all, sweep.before, &[(3 + index, 1)]);
            let turn = Lazy::ramp(&all, 0, &[(3 + count + index, step(sweep) as i64)]);
            let tap = Lazy::apply("$0 % $1 + $2", DType::U32, &[&output, &Lazy::word(step(sweep)), &turn]);
            let operands = [&output, &tap, &Lazy::word(sweep.dilation), &Lazy::word(sweep.stride)];
            let source = Lazy::apply("source_of($0, $1 * $2, $3)", DType::U32, &operands);
            lands.extend([below(&tap, sweep.kernel), below(&source, sweep.input)]);
            indices.extend([(2 + index, source), (2 + count + index, tap)]);
        }
        let terms = masked(self.pick(shares, &axes, indices)?, lands, &Lazy::float(0.0));
        let terms = terms.reshaped(&[shape, &all[3 + count..]].concat());
        let order = memory_order(shape.len(), self.abilities.channels_last);
        let sums = self.fold_trailing(terms, &order, &Fold::of(Binary::Add, DType::F32), false)?;
        self.biased(sums, operands.pop())
    }

    pub fn pool(&mut self, op: Pooling, x: Lazy, sweeps: &[Sweep]) -> Attempt<Vec<Lazy>> {
        let (dtype, rank) = (x.dtype(), x.rank());
        let x = if matches!(op, Pooling::MaxWithIndices { .. }) { self.shared(x)? } else { self.reused(x)? };
        let order = x.memory_order();
        let x = if register(dtype) == DType::F32 { x } else { narrowed(&x, DType::F32) };
        let (fold, outside) = match op {
            Pooling::Average { .. } | Pooling::Sum => (Fold::of(Binary::Add, DType::F32), Lazy::float(0.0)),
            _ => (Fold::plain_max(Lazy::float(f32::NEG_INFINITY)), Lazy::float(f32::NEG_INFINITY)),
        };
        let windows = self.windows(x.clone(), sweeps, &outside)?;
        let mut values = self.fold_trailing(windows, &order, &fold, false)?;
        if let Pooling::Average { count_padding } = op {
            for (sweep, axis) in sweeps.iter().zip(2..) {
                let taps = |window| if count_padding { sweep.padded_taps(window) } else { sweep.taps(window) };
                let mut counts = try_collect((0..sweep.output).map(|window| taps(window).len().max(1) as f32))?;
                if counts.iter().all(|&count| count == counts[0]) {
                    counts.truncate(1);
                }
                let counts = self.constant(Tensor::from_slice(DType::F32, &[counts.len()], &counts)?)?;
                values = binary(Binary::Div, &values, &self.repeated(listed(counts, axis, rank), &values.shape)?, 0);
            }
        }
        let mut results = vec![nearest(&values, dtype)];
        if let Pooling::MaxWithIndices { .. } = op {
            let slopes: Vec<_> = geometry::strides(&x.shape).iter().map(|&stride| stride as i64).enumerate().collect();
            let keys = key(&merit(&x, 1), &inverted(&Lazy::ramp(&x.shape, 0, &slopes)));
            let keys = self.windows(keys, sweeps, &Lazy::literal(DType::U64, 0))?;
            let best = self.fold_trailing(keys, &order, &Fold::of(Binary::Max, DType::U64), false)?;
            results.push(cast(&inverted(&cast(&best, DType::U32)), DType::I32));
        }
        Ok(results)
    }
}
