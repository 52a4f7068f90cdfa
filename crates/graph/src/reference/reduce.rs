//! The primitives that combine or rank the elements along axes. Partial results stay wide, and round once at the end.

use super::scalar;
use super::walk::{self, Axis, Offsets, Runs, advance};
use crate::element::{BLOCK, Wide, float, widen};
use crate::{Binary, DType, Reduction, Result, Tensor, geometry, try_filled, try_with_capacity};
use std::collections::BinaryHeap;

/// The value that `op` leaves others unchanged by, which is also the result over no elements.
fn identity(op: Binary, dtype: DType) -> Wide {
    let highest = match dtype {
        DType::Bool => 1,
        _ if dtype.is_signed_integer() => i64::MAX >> (64 - dtype.bits()),
        _ => -1,
    };
    match (op, dtype.is_float()) {
        (Binary::Mul, true) => widen(1.0),
        (Binary::Min, true) => widen(f64::INFINITY),
        (Binary::Max, true) => widen(f64::NEG_INFINITY),
        (Binary::Mul, false) => 1,
        (Binary::Min, false) if highest < 0 => (u64::MAX >> (64 - dtype.bits())) as Wide,
        (Binary::Min, false) => highest,
        (Binary::Max, false) if dtype.is_signed_integer() => !highest,
        _ => 0,
    }
}

pub fn reduce(reduction: Reduction, x: &Tensor, axes: Option<&Tensor>, output: &mut Tensor) -> Result<()> {
    let op = match reduction {
        Reduction::Sum | Reduction::Mean => Binary::Add,
        Reduction::Product => Binary::Mul,
        Reduction::Min => Binary::Min,
        Reduction::Max => Binary::Max,
    };
    let reduced = geometry::axis_mask(axes.map(Tensor::to_ints).transpose()?.as_deref(), x.rank())?;
    let kept: Vec<usize> = x.shape().iter().zip(reduced).map(|(&size, gone)| if gone { 1 } else { size }).collect();
    let (dtype, count) = (x.dtype(), x.count());
    let combine = scalar::binary(op, dtype);
    let mut totals = try_filled(identity(op, dtype), output.count())?;
    let mut targets = Runs::new(&walk::broadcast(&kept, x.shape()));
    let mut block = [0; BLOCK];
    let mut read = 0;
    while read < count {
        let (start, run) = targets.take(BLOCK);
        x.load(read, &mut block[..run.size]);
        for (index, &value) in block[..run.size].iter().enumerate() {
            let total = &mut totals[advance(start, index, run.step)];
            *total = combine(*total, value);
        }
        read += run.size;
    }
    if reduction == Reduction::Mean {
        let terms = count / totals.len();
        let divisor = if dtype.is_float() { widen(terms as f64) } else { terms as Wide };
        let divide = scalar::binary(Binary::Div, dtype);
        totals.iter_mut().for_each(|total| *total = divide(*total, divisor));
    }
    output.store(0, &totals, true);
    Ok(())
}

/// Where each line along `axis` starts, and how it runs.
fn lines(shape: &[usize], axis: i64) -> Result<(Offsets, Axis)> {
    let mut axes = walk::dense(shape);
    let line = axes.remove(geometry::axis(axis, shape.len())?);
    Ok((Offsets::new(&axes, 0), line))
}

/// An integer that orders elements from the worst to the best. NaN is the largest number.
fn merit(value: Wide, dtype: DType, largest: bool) -> i64 {
    let order = match dtype {
        DType::U64 => value ^ i64::MIN,
        _ if !dtype.is_float() => value,
        _ if float(value).is_nan() => i64::MAX,
        _ if value < 0 => -(value & i64::MAX),
        _ => value,
    };
    if largest { order } else { !order }
}

pub fn arg_reduce(x: &Tensor, axis: i64, largest: bool, last_index: bool, output: &mut Tensor) -> Result<()> {
    let (starts, line) = lines(x.shape(), axis)?;
    let dtype = x.dtype();
    for (start, result) in starts.zip(output.view_mut::<i64>()) {
        let mut best = i64::MIN;
        for index in 0..line.size {
            let value = x.wide_at(advance(start, index, line.step));
            // NaN wins either way, to point at what `Reduce` gives.
            let merit = merit(value, dtype, largest || dtype.is_float() && float(value).is_nan());
            if merit > best || merit == best && last_index {
                (best, *result) = (merit, index as i64);
            }
        }
    }
    Ok(())
}

pub fn accumulate(op: Binary, exclusive: bool, reverse: bool, inputs: &[Tensor], output: &mut Tensor) -> Result<()> {
    let x = &inputs[0];
    let (starts, line) = lines(x.shape(), inputs[1].int_at(0))?;
    let combine = scalar::binary(op, x.dtype());
    for start in starts {
        let mut total = identity(op, x.dtype());
        for index in 0..line.size {
            let at = advance(start, if reverse { line.size - 1 - index } else { index }, line.step);
            let next = combine(total, x.wide_at(at));
            output.store(at, &[if exclusive { total } else { next }], true);
            total = next;
        }
    }
    Ok(())
}

pub fn top(x: &Tensor, axis: i64, largest: bool, outputs: &mut [Tensor]) -> Result<()> {
    let (starts, line) = lines(x.shape(), axis)?;
    let (targets, top) = lines(outputs[0].shape(), axis)?;
    let mut entries = try_with_capacity(line.size)?;
    for (start, target) in starts.zip(targets) {
        let value = |index: usize| x.wide_at(advance(start, index, line.step));
        // Inverting the index puts the earlier of two equal elements first.
        entries.clear();
        entries.extend((0..line.size).map(|index| (merit(value(index), x.dtype(), largest), !index)));
        let mut heap = BinaryHeap::from(entries);
        for (place, (_, inverted)) in (0..top.size).zip(std::iter::from_fn(|| heap.pop())) {
            let to = advance(target, place, top.step);
            outputs[0].store(to, &[value(!inverted)], true);
            outputs[1].view_mut::<i64>()[to] = !inverted as i64;
        }
        entries = heap.into_vec();
    }
    Ok(())
}
