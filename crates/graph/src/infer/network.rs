//! Shapes of products, windows and the other heavy primitives.

use super::{Shape, better, broadcast, expect_shape, floats, integer, list, numeric, one_element, unknown_sizes};
use crate::expr::same_type;
use crate::{BlockFormat, Cell, DType, Dim, Fact, MAX_RANK, Prim, Resize, Result, Sweep, Target, Window, bail, ensure};

/// A shape's leading axes, rows and columns.
fn matrices(shape: &[Dim]) -> Result<(Shape, Dim, Dim)> {
    let [batch @ .., rows, columns] = shape else { bail!("shape {shape:?} needs at least two axes") };
    Ok((Some(batch.to_vec()), *rows, *columns))
}

pub fn matmul(a: &Fact, b: &Fact) -> Result<Shape> {
    let (Some(a), Some(b)) = (&a.shape, &b.shape) else { return Ok(None) };
    let (a_batch, rows, a_depth) = if let [depth] = a[..] { matrices(&[Dim::ONE, depth]) } else { matrices(a) }?;
    let (b_batch, b_depth, columns) = if let [depth] = b[..] { matrices(&[depth, Dim::ONE]) } else { matrices(b) }?;
    ensure!(!a_depth.differs(b_depth), "cannot multiply matrices of shapes {a:?} and {b:?}");
    let mut shape = broadcast(&a_batch, &b_batch)?.unwrap_or_default();
    shape.extend((a.len() > 1).then_some(rows));
    shape.extend((b.len() > 1).then_some(columns));
    Ok(Some(shape))
}

/// Checks that `part` broadcasts to `whole` without enlarging it.
fn expect_within(what: &str, part: &Fact, whole: &Shape) -> Result<()> {
    let (Some(part), Some(whole)) = (&part.shape, whole) else { return Ok(()) };
    let clashes = |(&part, &whole): (&Dim, &Dim)| part != Dim::ONE && part.differs(whole);
    let fits = part.len() <= whole.len() && !part.iter().rev().zip(whole.iter().rev()).any(clashes);
    ensure!(fits, "{what} of shape {part:?} does not broadcast to {whole:?}");
    Ok(())
}

/// Checks the types of two 8-bit operands and their two zero points.
fn check_quantized(inputs: &[&Fact]) -> Result<()> {
    for operand in 0..2 {
        let dtype = same_type(inputs[operand].dtype, inputs[operand + 2].dtype)?;
        ensure!(matches!(dtype, DType::U8 | DType::I8), "it takes uint8 or int8, not {dtype}");
    }
    Ok(())
}

pub fn int_matmul(inputs: &[&Fact]) -> Result<Shape> {
    check_quantized(inputs)?;
    let b_depth_axis = if inputs[1].rank() == Some(1) { -1 } else { -2 };
    for (operand, depth_axis) in [(0, -1), (1, b_depth_axis)] {
        let zero = inputs[operand + 2];
        expect_within("a zero point", zero, &inputs[operand].shape)?;
        ensure!(!zero.dim(depth_axis).differs(Dim::ONE), "a zero point varies along the summed axis");
    }
    matmul(inputs[0], inputs[1])
}

pub fn block_matmul(inputs: &[&Fact], bits: usize, block: usize) -> Result<Shape> {
    let (a, codes) = (inputs[0], inputs[1]);
    ensure!(matches!(bits, 2 | 4 | 8), "weights have {bits} bits; 2, 4 and 8 are supported");
    ensure!(block > 0 && block.is_multiple_of(8 / bits), "blocks of {block} do not fill whole bytes");
    same_type(codes.dtype, DType::U8)?;
    let blocks = a.dim(-1).size().map_or(codes.dim(1), |depth| depth.div_ceil(block).into());
    expect_shape("the weights", codes, &[Dim::UNKNOWN, blocks, (block / (8 / bits)).into()])?;
    for table in &inputs[2..] {
        floats(&[a, table])?;
        expect_shape("the scales or zero points", table, &[codes.dim(0), blocks])?;
    }
    let Some(mut shape) = a.shape.clone() else { return Ok(None) };
    ensure!(shape.pop().is_some(), "cannot multiply a scalar by a matrix");
    shape.push(codes.dim(0));
    Ok(Some(shape))
}

pub fn grouped_matmul(inputs: &[&Fact], format: Option<BlockFormat>) -> Result<Shape> {
    let (a, weights, ids) = (inputs[0], inputs[1], inputs[2]);
    integer(ids, "the chosen experts")?;
    expect_shape("the chosen experts", ids, &[Dim::UNKNOWN; 2])?;
    let slots = if a.dim(1).size().is_some_and(|slots| slots != 1) { ids.dim(1) } else { Dim::UNKNOWN };
    expect_shape("the input", a, &[ids.dim(0), slots, Dim::UNKNOWN])?;
    if let Some(BlockFormat { bits, block, .. }) = format {
        let one_expert = |stack: &&Fact| {
            ensure!(!stack.dim(0).differs(weights.dim(0)), "the weights and their scales differ in their experts");
            Ok(Fact::new(stack.dtype, stack.shape.as_ref().map(|shape| shape.iter().skip(1).copied().collect())))
        };
        let tables = inputs[1..2].iter().chain(&inputs[3..]).map(one_expert).collect::<Result<Vec<_>>>()?;
        block_matmul(&Vec::from_iter([a].into_iter().chain(&tables)), bits, block)?;
    } else {
        floats(&inputs[..2])?;
        expect_shape("the weights", weights, &[Dim::UNKNOWN, Dim::UNKNOWN, a.dim(2)])?;
    }
    Ok(Some(vec![better(ids.dim(0), a.dim(0)), ids.dim(1), weights.dim(1)]))
}

pub fn linear_attention(inputs: &[&Fact], history: bool) -> Result<Vec<Fact>> {
    let (dtype, q, v, state) = (floats(inputs)?, inputs[0], inputs[2], inputs[3]);
    let [batch, length, query_heads, depth] = [0, 1, 2, 3].map(|axis| q.dim(axis));
    let (key_heads, heads, width, decays) = (inputs[1].dim(2), v.dim(2), v.dim(3), inputs[4].dim(3));
    expect_shape("the queries", q, &[Dim::UNKNOWN; 4])?;
    expect_shape("the keys", inputs[1], &[batch, length, key_heads, depth])?;
    expect_shape("the values", v, &[batch, length, heads, width])?;
    expect_shape("the state", state, &[batch, heads, depth, width])?;
    expect_shape("the decay", inputs[4], &[batch, length, heads, if decays == Dim::ONE { decays } else { depth }])?;
    if let Some(beta) = inputs.get(5) {
        expect_shape("beta", beta, &[batch, length, heads])?;
    }
    let mut output_heads = Dim::UNKNOWN;
    if let (Some(queries), Some(values)) = (query_heads.size(), heads.size()) {
        let divides = |part: usize, whole: usize| whole > 0 && whole.is_multiple_of(part);
        let fits = divides(queries.min(values), queries.max(values))
            && key_heads.size().is_none_or(|keys| divides(keys, values));
        ensure!(fits, "{queries} query heads, {key_heads:?} key heads and {values} value heads cannot be grouped");
        output_heads = queries.max(values).into();
    }
    let shapes = [
        vec![batch, length, output_heads, width],
        vec![batch, heads, depth, width],
        vec![batch, length, heads, depth, width],
    ];
    Ok(shapes.into_iter().take(2 + usize::from(history)).map(|shape| Fact::new(dtype, Some(shape))).collect())
}

/// The output size of a window over `input`.
fn swept(input: Dim, sweep: impl Fn(usize) -> Result<Sweep>) -> Result<Dim> {
    if let Some(size) = input.size() {
        return Ok(sweep(size)?.output.into());
    }
    // With a stride of one, a window that keeps one size keeps them all.
    let keeps_size = sweep(1).is_ok_and(|sweep| sweep.stride == 1 && sweep.output == 1)
        && sweep(2).is_ok_and(|sweep| sweep.output == 2);
    Ok(if keeps_size { input } else { Dim::UNKNOWN })
}

pub fn conv(prim: &Prim, inputs: &[&Fact]) -> Result<Shape> {
    let (Prim::Conv { window, groups, .. }
    | Prim::IntConv { window, groups }
    | Prim::ConvTranspose { window, groups, .. }) = prim
    else {
        unreachable!("only convolutions come here")
    };
    let (x, weights) = (inputs[0], inputs[1]);
    let Some(rank) = weights.rank().or(x.rank()) else { return Ok(None) };
    ensure!(rank >= 3, "a convolution needs at least three axes, not {rank}");
    ensure!(*groups > 0, "group must be positive");
    window.check(rank - 2)?;
    let (whole, scaled) = (weights.dim(0), weights.dim(1).times((*groups).into()));
    ensure!(whole.size().is_none_or(|size| size % groups == 0), "{whole:?} channels do not split into {groups} groups");
    let (channels, features) =
        if matches!(prim, Prim::ConvTranspose { .. }) { (whole, scaled) } else { (scaled, whole) };
    let mut shape = vec![Dim::UNKNOWN; rank];
    shape[1] = channels;
    expect_shape("the input", x, &shape)?;
    if let Some(bias) = inputs.get(2) {
        expect_shape("the bias", bias, &[features])?;
    }
    (shape[0], shape[1]) = (x.dim(0), features);
    for (axis, dim) in shape[2..].iter_mut().enumerate() {
        let Some(kernel) = weights.dim(axis as i64 + 2).size() else { continue };
        *dim = swept(x.dim(axis as i64 + 2), |input| match prim {
            Prim::ConvTranspose { output_padding, output_sizes, .. } => {
                let suits = |list: &[usize]| list.is_empty() || list.len() == rank - 2;
                ensure!(suits(output_padding) && suits(output_sizes), "an output list does not suit rank {rank}");
                window.transposed_sweep(axis, input, kernel, output_padding, output_sizes)
            }
            _ => window.sweep(axis, input, kernel, false),
        })?;
    }
    Ok(Some(shape))
}

pub fn int_conv(prim: &Prim, inputs: &[&Fact]) -> Result<Shape> {
    check_quantized(inputs)?;
    one_element(inputs[2], "the input's zero point")?;
    if inputs[3].count().differs(inputs[1].dim(0)) {
        one_element(inputs[3], "the weights' zero point, unless it is for each channel,")?;
    }
    conv(prim, &inputs[..2])
}

pub fn pool(x: &Fact, kernel: &[usize], window: &Window, ceil: bool) -> Result<Shape> {
    numeric(x)?;
    window.check(kernel.len())?;
    expect_shape("the input", x, &vec![Dim::UNKNOWN; kernel.len() + 2])?;
    let mut shape = vec![x.dim(0), x.dim(1)];
    for (axis, &size) in kernel.iter().enumerate() {
        shape.push(swept(x.dim(axis as i64 + 2), |input| window.sweep(axis, input, size, ceil))?);
    }
    Ok(Some(shape))
}

pub fn resize(resize: &Resize, inputs: &[&Fact]) -> Result<Shape> {
    let (x, targets) = (inputs[0], inputs[1]);
    let Some(count) = targets.count().size() else { return Ok(unknown_sizes(x.rank())) };
    ensure!(count <= MAX_RANK, "there are {count} scales or sizes; the limit on rank is {MAX_RANK}");
    let Some(mut shape) = x.shape.clone().or(unknown_sizes(resize.axes.is_none().then_some(count))) else {
        return Ok(None);
    };
    let values = targets.constant.as_ref().map(|targets| targets.to_floats()).transpose()?;
    let roi = inputs.get(2).map_or(Some(Ok(Vec::new())), |roi| roi.constant.as_ref().map(|roi| roi.to_floats()));
    if let (Some(sizes), Some(values), Some(roi)) = (x.sizes(), &values, roi) {
        return Ok(Some(resize.stretches(&sizes, values, &roi?)?.iter().map(|axis| axis.output.into()).collect()));
    }
    let sizes = if resize.target == Target::Sizes { list(targets, "sizes")? } else { None };
    for (index, axis) in resize.resized_axes(count, shape.len())?.into_iter().enumerate() {
        let scale = values.as_ref().filter(|_| resize.target == Target::Scales).map(|scales| scales[index]);
        shape[axis] = match (&sizes, scale) {
            (Some(sizes), _) if sizes[index].is_size() => sizes[index],
            (_, Some(scale)) if scale >= 1.0 && scale.fract() == 0.0 => shape[axis].times(Dim::fixed(scale as i64)),
            _ => Dim::UNKNOWN,
        };
    }
    Ok(Some(shape))
}

pub fn attention(options: crate::Attention, inputs: &[&Fact]) -> Result<Shape> {
    let [mask, sinks, bounds] = options.optional(inputs);
    if let Some(bounds) = bounds {
        same_type(bounds.dtype, DType::I32)?;
        ensure!(bounds.rank() != Some(0) && !bounds.dim(-1).differs(Dim::fixed(2)), "bounds come in pairs");
    }
    let (Some(q), Some(k), Some(v)) = (&inputs[0].shape, &inputs[1].shape, &inputs[2].shape) else { return Ok(None) };
    let ((q_batch, queries, q_depth), (k_batch, keys, k_depth)) = (matrices(q)?, matrices(k)?);
    let (v_batch, values, width) = matrices(v)?;
    let fits = !q_depth.differs(k_depth) && !keys.differs(values);
    ensure!(fits, "queries {q:?}, keys {k:?} and values {v:?} do not fit together");
    let mut batch = broadcast(&broadcast(&q_batch, &k_batch)?, &v_batch)?;
    for (name, input, columns) in [("mask", mask, keys), ("sinks", sinks, Dim::ONE), ("bounds", bounds, Dim::fixed(2))]
    {
        let Some(input) = input else { continue };
        batch.iter_mut().for_each(|shape| shape.extend([queries, columns]));
        batch = broadcast(&batch, &input.shape)?;
        let Some(shape) = &mut batch else { return Ok(None) };
        let matrix = shape.split_off(shape.len() - 2);
        let enlarged = matrix[0].differs(queries) || matrix[1].differs(columns);
        ensure!(!enlarged, "the {name} cannot be larger than the scores of queries {q:?} and keys {k:?}");
    }
    batch.iter_mut().for_each(|shape| shape.extend([queries, width]));
    Ok(batch)
}

pub fn recurrent(inputs: &[&Fact], cell: Cell, activations: usize) -> Result<Vec<Fact>> {
    let (x, lengths) = (inputs[0], inputs[4]);
    let dtype = same_type(floats(&inputs[..4])?, floats(&inputs[5..])?)?;
    let needed = cell.gates().max(2) - 1;
    ensure!(activations == needed, "the cell takes {needed} activations, not {activations}");
    integer(lengths, "sequence_lens")?;
    let (batch, hidden) = (x.dim(1), better(inputs[2].dim(1), inputs[5].dim(1)));
    let times = |count: usize| hidden.times(count.into());
    expect_shape("the input", x, &[Dim::UNKNOWN; 3])?;
    expect_shape("W", inputs[1], &[times(cell.gates()), x.dim(2)])?;
    expect_shape("R", inputs[2], &[times(cell.gates()), hidden])?;
    expect_shape("B", inputs[3], &[times(2 * cell.gates())])?;
    expect_shape("sequence_lens", lengths, &[batch])?;
    if let Some(peepholes) = inputs.get(7) {
        expect_shape("P", peepholes, &[times(3)])?;
    }
    let mut outputs = vec![Fact::new(dtype, Some(vec![x.dim(0), batch, hidden]))];
    for state in inputs[5..].iter().take(2) {
        expect_shape("an initial state", state, &[batch, hidden])?;
        outputs.push(Fact::new(dtype, Some(vec![batch, hidden])));
    }
    Ok(outputs)
}
