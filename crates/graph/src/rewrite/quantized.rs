//! Keeps quantised weights as they are stored: products and look-ups work on the codes, not on a float copy.

use super::pass::Pass;
use super::pattern::is_half;
use crate::{Binary, DType, Dim, Node, Prim, Tensor, Value, geometry, reference, try_with_capacity};

/// The longest sum of products of 9-bit differences that int32 is sure to hold.
const MAX_INT_DEPTH: i64 = i32::MAX as i64 / (255 * 255);
/// With shorter blocks, the scales would take more room than the codes.
const MIN_BLOCK: usize = 8;
/// How many steps a look-up is moved back through.
const MAX_STEPS: usize = 6;

/// `(codes - zero) * scale`.
#[derive(Clone, Copy)]
struct Dequantized {
    codes: Value,
    zero: Option<Value>,
    scale: Value,
}

fn as_dequantized(p: &Pass, value: Value) -> Option<Dequantized> {
    p.as_either_order(value, Binary::Mul)?.into_iter().find_map(|[steps, scale]| {
        let (floats, zero) = p.as_binary(steps, Binary::Sub).map_or((steps, None), |[x, zero]| (x, Some(zero)));
        let codes = p.as_cast(floats).filter(|&codes| p.dtype(codes).is_integer() && p.dtype(codes).bits() <= 8)?;
        (p.dtype(value) == DType::F32 && p.same_shape(codes, value)).then_some(Dequantized { codes, zero, scale })
    })
}

/// The matrix that `value` is or is the transpose of, and whether it is the latter.
fn untransposed(p: &Pass, value: Value) -> (Value, bool) {
    p.as_transposed(value).filter(|(_, axes)| axes == &[1, 0]).map_or((value, false), |(source, _)| (source, true))
}

pub fn keep_codes(p: &mut Pass, y: Value) -> Option<Value> {
    let Node { prim, inputs, .. } = p.producer(y)?;
    match *prim {
        Prim::MatMul => {
            let [a, b] = inputs[..].try_into().ok()?;
            int_matmul(p, a, b).or_else(|| block_matmul(p, a, b))
        }
        Prim::Conv { .. } => int_conv(p, y),
        Prim::Gather { axis } if p.as_step(inputs[0]).is_some() => {
            let [table, indices] = inputs[..].try_into().ok()?;
            let rank = p.rank(table).filter(|&rank| geometry::axis(axis, rank) == Ok(0))?;
            p.fact(table).dim(0).differs(Dim::ONE).then(|| rows(p, table, indices, rank, MAX_STEPS))?
        }
        _ => None,
    }
}

/// `gather(f(constants), indices) = f(gather(constants, indices))`, along the first of `rank` axes.
fn rows(p: &mut Pass, table: Value, indices: Value, rank: usize, steps: usize) -> Option<Value> {
    if p.rank(table)? < rank {
        return Some(table);
    }
    if p.fact(table).dim(0) == Dim::ONE {
        return p.with_list(Prim::Squeeze, table, &[0]);
    }
    if p.tensor(table).is_some() {
        return p.emit(Prim::Gather { axis: 0 }, &[table, indices]);
    }
    let Node { prim, mut inputs, .. } = p.producer(table).filter(|_| steps > 0)?.clone();
    let (prim, tables) = match prim {
        Prim::Map(_) => (prim, inputs.len()),
        // Scales that are spread over their blocks.
        Prim::Gather { axis } if p.rank(inputs[1])? == 1 => {
            let axis = geometry::axis(axis, rank).ok().filter(|&axis| axis > 0)?;
            (Prim::Gather { axis: axis as i64 - rank as i64 }, 1)
        }
        _ => return None,
    };
    for input in &mut inputs[..tables] {
        *input = rows(p, *input, indices, rank, steps - 1)?;
    }
    p.add(prim, &inputs)
}

impl Dequantized {
    /// The codes, zero point and scale of an 8-bit operand, with the zero point in the codes' type.
    fn in_bytes(self, p: &mut Pass) -> Option<[Value; 3]> {
        let dtype = Some(p.dtype(self.codes)).filter(|dtype| dtype.bits() == 8)?;
        let zero = match self.zero {
            None => p.scalar(dtype, 0.0)?,
            Some(zero) => p.as_cast(zero).filter(|&codes| p.dtype(codes) == dtype).or_else(|| {
                let codes = exactly(p.tensor(zero)?.to_floats().ok()?, dtype, p.tensor(zero)?.shape())?;
                Some(p.constant(codes))
            })?,
        };
        Some([self.codes, zero, self.scale])
    }
}

/// `numbers` as a tensor of `dtype`, if that holds them all exactly.
fn exactly(numbers: Vec<f64>, dtype: DType, shape: &[usize]) -> Option<Tensor> {
    Tensor::from_floats(dtype, shape, &numbers)
        .ok()
        .filter(|tensor| tensor.to_floats().is_ok_and(|held| held == numbers))
}

/// Whether `table` is the same all along the axis that has `trailing` axes after it.
fn is_level(p: &Pass, table: Value, trailing: usize) -> bool {
    p.dims(table).is_some_and(|dims| dims.iter().rev().nth(trailing).is_none_or(|&dim| dim == Dim::ONE))
}

/// `sums * (a_scale * b_scale)`.
fn rescaled(p: &mut Pass, sums: Value, a_scale: Value, b_scale: Value) -> Option<Value> {
    let (sums, unit) = (p.cast(sums, DType::F32)?, p.binary(Binary::Mul, a_scale, b_scale)?);
    p.binary(Binary::Mul, sums, unit)
}

/// `((a - az) * as) ((w - wz) * ws) = ((a - az) (w - wz)) * (as * ws)`, where neither scale varies along the sum.
fn int_matmul(p: &mut Pass, a: Value, w: Value) -> Option<Value> {
    let depth = p.fact(w).dim(0).value().filter(|_| p.rank(w) == Some(2) && p.rank(a) >= Some(2))?;
    let (w, is_transposed) = untransposed(p, w);
    let [a, a_zero, a_scale] = as_dequantized(p, a)?.in_bytes(p)?;
    let mut weights = as_dequantized(p, w)?.in_bytes(p)?;
    for part in weights.iter_mut().filter(|_| is_transposed) {
        *part = match p.rank(*part)? {
            0 => *part,
            1 => p.with_list(Prim::Unsqueeze, *part, &[1])?,
            _ => p.transpose(*part, vec![1, 0])?,
        };
    }
    let [w, w_zero, w_scale] = weights;
    let tables = [(a_zero, 0), (a_scale, 0), (w_zero, 1), (w_scale, 1)];
    if depth > MAX_INT_DEPTH || !tables.into_iter().all(|(table, trailing)| is_level(p, table, trailing)) {
        return None;
    }
    let sums = p.emit(Prim::IntMatMul, &[a, w, a_zero, w_zero])?;
    rescaled(p, sums, a_scale, w_scale)
}

/// The same for a convolution, with one scale for its input and one for each output channel at most.
fn int_conv(p: &mut Pass, y: Value) -> Option<Value> {
    let Node { prim: Prim::Conv { window, groups, .. }, inputs, .. } = p.producer(y)?.clone() else { return None };
    let [x, x_zero, x_scale] = as_dequantized(p, inputs[0])?.in_bytes(p)?;
    let [w, w_zero, w_scale] = as_dequantized(p, inputs[1])?.in_bytes(p)?;
    let (rank, depth) = (p.rank(w)?, Dim::product(&p.dims(w)?[1..]).value()?);
    let is_per_channel = |table: Value| (0..rank - 1).all(|trailing| is_level(p, table, trailing));
    let is_single = |table: Value| p.fact(table).count() == Dim::ONE;
    if depth > MAX_INT_DEPTH
        || !(is_single(x_zero) && is_single(x_scale) && is_per_channel(w_zero) && is_per_channel(w_scale))
    {
        return None;
    }
    let along_channels = [&[-1], &vec![1; rank - 2][..]].concat();
    let reshape = |p: &mut Pass, x: Value, shape: &[i64]| p.with_list(Prim::Reshape { allow_zero: true }, x, shape);
    let zeros = [reshape(p, x_zero, &[])?, reshape(p, w_zero, &[-1])?];
    let sums = p.emit(Prim::IntConv { window, groups }, &[x, w, zeros[0], zeros[1]])?;
    let w_scale = reshape(p, w_scale, &along_channels)?;
    let product = rescaled(p, sums, x_scale, w_scale)?;
    let Some(&bias) = inputs.get(2) else { return Some(product) };
    let bias = reshape(p, bias, &along_channels)?;
    p.binary(Binary::Add, product, bias)
}

/// Constant scales or zero points, as seen from the matrix that they are broadcast or spread over.
struct Table {
    entries: Tensor,
    /// For each axis of the matrix: how many neighbours share an entry, and the distance between entries.
    axes: [(usize, usize); 2],
}

impl Table {
    fn of(p: &Pass, value: Value) -> Option<Table> {
        let is_exact = |&narrow: &Value| p.dtype(narrow).bits() <= 16;
        let value = p.as_cast(value).filter(is_exact).unwrap_or(value);
        let (entries, spread) = match p.producer(value) {
            Some(&Node { prim: Prim::Gather { axis }, ref inputs, .. }) if p.rank(inputs[0])? == 2 => {
                (inputs[0], Some((geometry::axis(axis, 2).ok()?, block_length(p, inputs[1])?)))
            }
            _ => (value, None),
        };
        let entries = p.tensor(entries)?.clone();
        let shape = *[&[1, 1], entries.shape()].concat().last_chunk::<2>()?;
        let mut axes =
            [(shape[0], shape[1]), (shape[1], 1)].map(|(size, step)| (if size == 1 { usize::MAX } else { 1 }, step));
        if let Some((axis, block)) = spread {
            // Indices past the last entry are a fault for a run to report.
            let size = p.fact(value).dim(axis as i64).size().filter(|size| size.div_ceil(block) <= shape[axis])?;
            axes[axis].0 = if size == 1 { usize::MAX } else { block };
        }
        Some(Table { entries, axes })
    }

    fn at(&self, place: [usize; 2]) -> f64 {
        self.entries.float_at(place.iter().zip(self.axes).map(|(index, (run, step))| index / run * step).sum())
    }
}

/// `block`, if `indices` are `0 / block, 1 / block, 2 / block` and so on.
fn block_length(p: &Pass, indices: Value) -> Option<usize> {
    if let Some((places, block)) = p.as_with_number(indices, Binary::Div) {
        let &[start, _, step] = p.as_prim(places, &Prim::Range)? else { return None };
        let counts_up = p.fact(start).scalar()? == 0.0 && p.fact(step).scalar()? == 1.0;
        return (counts_up && block >= 1.0).then_some(block as usize);
    }
    let indices = p.tensor(indices).filter(|indices| indices.rank() == 1)?.to_ints().ok()?;
    let block = indices.iter().take_while(|&&index| index == 0).count().max(1);
    indices.iter().enumerate().all(|(place, &index)| index == (place / block) as i64).then_some(block)
}

/// `a ((codes - zero) * scale)` for a constant matrix of codes, which may be transposed before or after.
fn block_matmul(p: &mut Pass, a: Value, weights: Value) -> Option<Value> {
    let [depth, width] =
        p.fact(weights).sizes()?[..].try_into().ok().filter(|sizes: &[usize; 2]| !sizes.contains(&0))?;
    let (matrix, is_transposed) = untransposed(p, weights);
    let matrix = p.as_cast(matrix).filter(|_| is_half(p.dtype(a))).unwrap_or(matrix);
    let Dequantized { codes, zero, scale } = as_dequantized(p, matrix)?;
    let (stored, is_stored_transposed) = untransposed(p, codes);
    let stored = p.tensor(stored)?.clone();
    let (scale, zero) = (Table::of(p, scale)?, zero.map_or(Some(None), |zero| Table::of(p, zero).map(Some))?);

    let runs = [Some(&scale), zero.as_ref()]
        .map(|table| table.map_or(usize::MAX, |table| table.axes[usize::from(is_transposed)].0));
    let (bits, run) = (stored.dtype().bits(), runs[0].min(runs[1]));
    let block = if run >= depth { depth.next_multiple_of(8 / bits) } else { run };
    if block < MIN_BLOCK || runs.iter().any(|&other| other < depth && other % block != 0) || block % (8 / bits) != 0 {
        return None;
    }
    // Signed codes become unsigned by moving them, and their zero point, up by half their range.
    let lift = if stored.dtype().is_signed_integer() { 1 << (bits - 1) } else { 0 };
    let (dtype, blocks) = (p.dtype(a), depth.div_ceil(block));
    let for_each_block = |entry: &dyn Fn([usize; 2]) -> f64| {
        let mut entries = try_with_capacity(width * blocks).ok()?;
        for (column, row) in (0..width).flat_map(|column| (0..depth).step_by(block).map(move |row| (column, row))) {
            entries.push(entry(if is_transposed { [column, row] } else { [row, column] }));
        }
        exactly(entries, dtype, &[width, blocks])
    };
    let scales = for_each_block(&|place| scale.at(place))?;
    let zeros = for_each_block(&|place| zero.as_ref().map_or(0.0, |zero| zero.at(place)) + f64::from(lift))?;
    let by_column = match is_transposed == is_stored_transposed {
        true => reference::evaluate(&Prim::Transpose { permutation: None }, vec![stored]).ok()?.pop()?,
        false => stored,
    };
    let mut inputs = vec![a, p.constant(packed(by_column, lift, block)?), p.constant(scales)];
    if (0..zeros.count()).any(|index| zeros.float_at(index) != f64::from(1 << (bits - 1))) {
        inputs.push(p.constant(zeros));
    }
    p.emit(Prim::BlockMatMul { bits, block, may_round: false }, &inputs)
}

/// Rows of codes, each plus `lift`, packed into whole blocks. Bytes that are so already are not copied.
fn packed(codes: Tensor, lift: u8, block: usize) -> Option<Tensor> {
    let (bits, &[width, depth]) = (codes.dtype().bits(), codes.shape()) else { return None };
    let per_byte = 8 / bits;
    let shape = [width, depth.div_ceil(block), block / per_byte];
    if codes.dtype() == DType::U8 && depth % block == 0 {
        return codes.reshaped(&shape).ok();
    }
    let mut packed = Tensor::zeros(DType::U8, &shape).ok()?;
    for (packed, row) in packed.bytes_mut().chunks_mut(shape[1] * shape[2]).zip(codes.bytes().chunks(depth)) {
        for (byte, codes) in packed.iter_mut().zip(row.chunks(per_byte)) {
            *byte = codes.iter().enumerate().map(|(at, code)| code.wrapping_add(lift) << (at * bits)).sum();
        }
    }
    Some(packed)
}

/// Whether `value` is bytes that a chain of steps with constants makes from an integer product. Such a chain is a
/// requantising epilogue, which is not fused with what reads it.
pub fn is_requantized_product(p: &Pass, mut value: Value) -> bool {
    /// A cast, a scale, a bias and a clip, then the six steps of quantising, with two to spare.
    const MAX_EPILOGUE_STEPS: usize = 13;
    if !matches!(p.dtype(value), DType::U8 | DType::I8) {
        return false;
    }
    for _ in 0..=MAX_EPILOGUE_STEPS {
        match p.producer(value) {
            Some(Node { prim: Prim::IntConv { .. } | Prim::IntMatMul, .. }) => return true,
            Some(Node { prim: Prim::Map(_), inputs, .. }) if inputs[1..].iter().all(|&x| p.tensor(x).is_some()) => {
                value = inputs[0];
            }
            _ => return false,
        }
        if p.dtype(value).bits() == 8 {
            return false;
        }
    }
    false
}
