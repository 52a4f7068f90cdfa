//! Quantisation, and products of quantised operands. WebNN multiplies only floats.

use super::{Site, product, window};
use crate::recipe::{Arg, Bounds, Constant, EXACT_IN_FLOAT, Form, Operand, Recipe, Source, count};
use weft_graph::{Binary, DType, Reduction, Result, Window, ensure};

/// Calls `quantizeLinear` or `dequantizeLinear`, whose scale and zero point have one shape, of the input's rank.
fn linear(r: &mut Recipe, op: &'static str, [x, scale, zero]: [Operand; 3], dtype: DType) -> Operand {
    let args = [("input", Arg::Operand(x)), ("scale", Arg::Operand(scale)), ("zeroPoint", Arg::Operand(zero))];
    r.call(op, &args, &[], dtype, &r.shape(x))
}

/// A constant of `dtype`, which may have four bits, whose elements `at` gives.
fn codes(r: &mut Recipe, dtype: DType, shape: &[usize], at: &dyn Fn(usize) -> f64) -> Operand {
    let table = r.table(dtype, shape, at);
    packed(r, table, dtype)
}

/// A constant as `dtype`, if that has four bits.
fn packed(r: &mut Recipe, x: Operand, dtype: DType) -> Operand {
    match r.tensor(x).filter(|_| dtype.bits() == 4) {
        Some(tensor) => r.formed(&tensor, Form::Packed, dtype, &r.shape(x)),
        None => x,
    }
}

/// Four-bit elements as int32. `dequantizeLinear` is the one operator that reads them.
pub fn unpacked(r: &mut Recipe, x: Operand) -> Operand {
    let (dtype, ones) = (r.dtype(x), vec![1; r.shape(x).len()]);
    let (scale, zero) = (r.table(DType::F32, &ones, &|_| 1.0), codes(r, dtype, &ones, &|_| 0.0));
    let floats = linear(r, "dequantizeLinear", [x, scale, zero], DType::F32);
    r.bounded(floats, Bounds::of(dtype));
    r.cast(floats, DType::I32)
}

/// A constant scale and zero point as WebNN wants them for `x`, if they qualify: one for the tensor or for each entry of
/// one axis, the scales positive, and the zero points codes of `dtype`.
fn tables(r: &mut Recipe, x: Operand, scale: Operand, zero: Option<Operand>, dtype: DType) -> Option<[Operand; 2]> {
    let scale = r.ranked(scale, r.shape(x).len());
    let (shape, Bounds(low, high)) = (r.shape(scale), r.bounds(scale));
    if !(r.is_constant(scale) && low > 0.0 && high.is_finite()) || shape.iter().filter(|&&size| size > 1).count() > 1 {
        return None;
    }
    let zeros = match zero {
        Some(zero) if r.broadcast(zero, scale) == *shape => r.tensor(zero)?.to_floats().ok()?,
        Some(_) => return None,
        None => vec![0.0],
    };
    let is_code = |&zero: &f64| zero.fract() == 0.0 && Bounds(zero, zero).fit(dtype);
    zeros.iter().all(is_code).then(|| [scale, codes(r, dtype, &shape, &|at| zeros[at % zeros.len()])])
}

/// The two operands of `op` that gave `x`, if the second is constant; otherwise `x` alone.
fn less_constant(r: &Recipe, x: Operand, op: &str) -> (Operand, Option<Operand>) {
    match r.operands_of(x, op)[..] {
        [rest, constant] if r.is_constant(constant) && r.shape(rest) == r.shape(x) => (rest, Some(constant)),
        _ => (x, None),
    }
}

/// `(float(codes) - zero) * scale` under its name.
pub fn as_dequantize(r: &mut Recipe, steps: Operand, scale: Operand) -> Option<Operand> {
    let (floats, zero) = less_constant(r, steps, "sub");
    let &[x] = &r.operands_of(floats, "cast")[..] else { return None };
    let takes = |dtype: &DType| dtype.bits() <= 8 && r.limits.takes("dequantizeLinear", "input", *dtype);
    let own =
        if let Source::Constant(Constant { tensor, .. }) = &r.step(x).source { tensor.dtype() } else { r.dtype(x) };
    let dtype = [own, r.dtype(x)].into_iter().find(takes)?;
    let fits = r.limits.check("dequantizeLinear", "output", r.dtype(steps), r.shape(x).len()).is_ok();
    let [scale, zero] = tables(r, x, scale, zero, dtype).filter(|_| fits)?;
    let x = packed(r, x, dtype);
    Some(linear(r, "dequantizeLinear", [x, scale, zero], r.dtype(steps)))
}

/// `cast(clamp(round(x / scale) + zero))` under its name.
pub fn as_quantize(r: &mut Recipe, clamped: Operand, to: DType) -> Option<Operand> {
    let &[shifted] = &r.operands_of(clamped, "clamp")[..] else { return None };
    let (rounded, zero) = less_constant(r, shifted, "add");
    let &[steps] = &r.operands_of(rounded, "roundEven")[..] else { return None };
    let (x, scale) = less_constant(r, steps, "div");
    let suits = to.bits() == 8 && r.bounds(clamped) == Bounds::of(to) && r.dtype(x) == DType::F32;
    r.limits.check("quantizeLinear", "output", to, r.shape(x).len()).ok().filter(|_| suits)?;
    let [scale, zero] = tables(r, x, scale?, zero, to)?;
    // Chromium rounds ties away from zero, or multiplies by the scale's reciprocal. On whole steps neither matters.
    let snapped = r.binary(Binary::Mul, rounded, scale);
    Some(linear(r, "quantizeLinear", [snapped, scale, zero], to))
}

pub fn dynamic(r: &mut Recipe, x: Operand) -> Vec<Operand> {
    let flat = r.reshape(x, &[r.count(x)]);
    let [low, high] = [(Reduction::Min, Bounds(f64::NEG_INFINITY, 0.0)), (Reduction::Max, Bounds(0.0, f64::INFINITY))]
        .map(|(op, side)| {
            let extreme = r.reduce(op, flat, &[0], DType::F32);
            r.clamp(extreme, side)
        });
    let width = r.binary(Binary::Sub, high, low);
    let step = r.with_number(Binary::Div, width, 255.0);
    let (is_flat, one) = (r.binary(Binary::Equal, low, high), r.scalar_like(x, 1.0));
    let scale = r.select(is_flat, one, step);
    let depth = r.function("neg", low, &[]);
    let [steps, zero] = [flat, depth].map(|value| {
        let steps = r.binary(Binary::Div, value, scale);
        r.function("roundEven", steps, &[])
    });
    let shifted = r.binary(Binary::Add, steps, zero);
    let [codes, zero] = [shifted, zero].map(|value| {
        let clamped = r.clamp(value, Bounds::of(DType::U8));
        r.cast(clamped, DType::U8)
    });
    vec![codes, scale, zero]
}

/// The sum of `product` over pieces of the summed axes, each short enough that float32 gets it exactly. One position of
/// those axes adds up `taps` terms.
fn exact_sum(
    r: &mut Recipe,
    [a, b, a_zero, b_zero]: [Operand; 4],
    axes: [usize; 2],
    taps: usize,
    product: &dyn Fn(&mut Recipe, [Operand; 2]) -> Result<Operand>,
) -> Result<Operand> {
    let reach = |x, zero| r.bounds(x).plus(r.bounds(zero).negated()).magnitude().clamp(1.0, 255.0);
    let largest = reach(a, a_zero) * reach(b, b_zero) * taps as f64;
    let (depth, piece) = (r.shape(b)[axes[1]], (EXACT_IN_FLOAT / largest) as usize);
    let is_whole = r.shape(a)[axes[0]] == depth;
    ensure!(
        piece >= if is_whole { 1 } else { depth },
        "its sums are too long to be exact in float32, and WebNN has no integer products"
    );
    let mut total = None;
    for start in (0..depth).step_by(piece) {
        let operands = [(a, a_zero, axes[0]), (b, b_zero, axes[1])].map(|(x, zero, axis)| {
            let x = if piece < depth { r.part(x, axis, start, piece.min(depth - start)) } else { x };
            let (x, zero) = (r.cast(x, DType::F32), r.cast(zero, DType::F32));
            if r.bounds(zero) == Bounds(0.0, 0.0) { x } else { r.binary(Binary::Sub, x, zero) }
        });
        let sums = product(r, operands)?;
        let sums = r.cast(sums, DType::I32);
        total = Some(total.map_or(sums, |total| r.wrapping(Binary::Add, total, sums, DType::I32)));
    }
    Ok(total.unwrap_or(a))
}

pub fn int_matmul(r: &mut Recipe, site: &Site) -> Result<Operand> {
    let (a, b) = (site.inputs[0], site.inputs[1]);
    let axes = [r.shape(a).len() - 1, r.shape(b).len().saturating_sub(2)];
    exact_sum(r, [a, b, site.inputs[2], site.inputs[3]], axes, 1, &|r, [a, b]| Ok(product::matmul(r, a, b)))
}

pub fn int_conv(r: &mut Recipe, site: &Site, window: &Window, groups: usize) -> Result<Operand> {
    let filter = r.shape(site.inputs[1]);
    let mut per_channel = vec![1; filter.len()];
    per_channel[0] = r.count(site.inputs[3]);
    let operands =
        [site.inputs[0], site.inputs[1], r.reshape(site.inputs[2], &[]), r.reshape(site.inputs[3], &per_channel)];
    exact_sum(r, operands, [1, 1], count(&filter[2..]), &|r, operands| window::conv(r, &operands, window, groups))
}

/// The weights stay packed where the context has a four-bit type, and are dequantised as part of the graph.
pub fn block_matmul(r: &mut Recipe, site: &Site, bits: usize, block: usize) -> Operand {
    let (a, scales, zeros) = (site.inputs[0], site.inputs[2], site.inputs.get(3).copied());
    let (columns, blocks) = (r.shape(scales)[0], r.shape(scales)[1]);
    let (matrix, middle) = ([columns, blocks * block], f64::from(1 << (bits - 1)));
    let takes = |dtype| r.limits.takes("dequantizeLinear", "input", dtype);
    // How to store the codes, and what that takes off each.
    let storage = match bits {
        4 if takes(DType::U4) => Some((Form::Plain, DType::U4, 0.0)),
        4 if takes(DType::I4) => Some((Form::SignedNibbles, DType::I4, 8.0)),
        8 if takes(DType::U8) => Some((Form::Plain, DType::U8, 0.0)),
        _ => None,
    };
    let stored = storage.zip(site.constants[1]);
    // `dequantizeLinear` is promised only for positive scales and whole zero points.
    let is_positive = |scales| Bounds::of_elements(scales).0 > 0.0;
    let is_scaled = stored.is_some() && zeros.is_none() && site.constants[2].is_some_and(is_positive);
    let mut weights = match stored {
        Some(((form, dtype, lost), tensor)) => {
            let table = if is_scaled { [columns, blocks] } else { [1, 1] };
            let scale = if is_scaled { scales } else { r.table(site.dtype, &table, &|_| 1.0) };
            let operands = [r.formed(tensor, form, dtype, &matrix), scale, codes(r, dtype, &table, &|_| middle - lost)];
            linear(r, "dequantizeLinear", operands, site.dtype)
        }
        None => {
            let codes = split_bytes(r, site.inputs[1], bits, site.dtype);
            r.with_number(Binary::Sub, codes, middle)
        }
    };
    if !is_scaled {
        let offsets = zeros.map(|zeros| (Binary::Sub, r.with_number(Binary::Sub, zeros, middle)));
        weights = r.reshape(weights, &[columns * blocks, block]);
        for (op, table) in offsets.into_iter().chain([(Binary::Mul, scales)]) {
            let column = r.reshape(table, &[columns * blocks, 1]);
            weights = r.binary(op, weights, column);
        }
    }
    let (weights, depth) = (r.reshape(weights, &matrix), r.shape(a).last().copied().unwrap_or(1));
    let weights = r.part(weights, 1, 0, depth);
    product::gemm(r, a, weights, true)
}

/// A row of floats for each byte, with its codes from the lowest bits up. Even float16 does this exactly.
fn split_bytes(r: &mut Recipe, bytes: Operand, bits: usize, dtype: DType) -> Operand {
    let column = r.reshape(bytes, &[r.count(bytes), 1]);
    let floats = r.cast(column, dtype);
    let [with_higher, higher] = [0, 1].map(|further| {
        let shifts = r.table(dtype, &[8 / bits], &|code| 1.0 / f64::from(1 << ((code + further) * bits)));
        let shifted = r.binary(Binary::Mul, floats, shifts);
        r.function("floor", shifted, &[])
    });
    let higher = r.with_number(Binary::Mul, higher, f64::from(1 << bits));
    r.binary(Binary::Sub, with_higher, higher)
}
