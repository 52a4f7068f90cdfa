use super::{Case, check, property, with_each_byte_dot};
use weft_graph::{Cell, DType, Prim, Result, Tensor, Unary, Value};
use weft_kernels::gemm::Arithmetic;
use weft_kernels::simd::HAS_BYTE_DOT;

/// Shapes of two operands whose leading axes broadcast, either of which may be a vector.
fn operand_shapes(case: &mut Case) -> [Vec<usize>; 2] {
    let (most_rows, most_columns) = case.pick(&[(1, 130), (2, 41), (9, 41), (70, 41)]);
    let (rows, depth, columns) = (case.size(most_rows), case.size(23), case.size(most_columns));
    let batch = case.sizes(2, most_rows.min(3));
    [[rows, depth], [depth, columns]].map(|matrix| match case.random.usize(..8) {
        0 => vec![depth],
        1..4 => matrix.to_vec(),
        4 => [&batch[1..], &matrix].concat(),
        5 => [&[batch[0], 1], &matrix[..]].concat(),
        _ => [&batch[..], &matrix].concat(),
    })
}

#[property]
fn float_products() {
    check(200, &["matmul", "matvec", "pack"], 1e-5, |case| {
        let [a, b] = operand_shapes(case);
        let inputs = [case.input(DType::F32, &a)?, case.weights(DType::F32, &b)?];
        case.add(Prim::MatMul, &inputs)
    });
}

#[property]
fn one_row_times_many_panels() {
    check(40, &["conv"], 1e-5, |case| {
        let (depth, columns) = (case.size(9), 32 * case.size(4) + case.pick(&[0, 0, 1, 8, 23, 24, 27, 31]));
        let (x, weights) = (case.input(DType::F32, &[1, depth, 1])?, case.weights(DType::F32, &[columns, depth, 1])?);
        let inputs = [x, weights, case.weights(DType::F32, &[columns])?];
        let count = case.pick(&[2, 3]);
        case.add(Prim::Conv { window: Default::default(), groups: 1, winograd: false }, &inputs[..count])
    });
}

#[property]
fn products_of_few_rows_are_shared_by_their_columns() {
    check(24, &["product in strips"], 1e-5, |case| {
        let (depth, columns) = (case.size(9), 47 + case.size(110));
        if case.random.bool() {
            let rows = 1 + case.size(10);
            let inputs = [case.input(DType::F32, &[rows, depth])?, case.weights(DType::F32, &[depth, columns])?];
            return case.add(Prim::MatMul, &inputs);
        }
        let shape = [case.size(2), depth, 2 + case.size(2), 2 + case.size(3)];
        let (x, weights) = (case.input(DType::F32, &shape)?, case.weights(DType::F32, &[columns, depth, 2, 2])?);
        let bias = case.weights(DType::F32, &[columns])?;
        case.add(Prim::Conv { window: Default::default(), groups: 1, winograd: false }, &[x, weights, bias])
    });
}

#[property]
fn float64_products() {
    check(40, &["float64 matmul"], 1e-13, |case| {
        let [a, b] = operand_shapes(case);
        let inputs = [case.input(DType::F64, &a)?, case.weights(DType::F64, &b[b.len().saturating_sub(2)..])?];
        Ok(vec![case.builder.add(Prim::MatMul, &inputs)?])
    });
}

#[property]
fn byte_products_are_exact() {
    with_each_byte_dot(|| {
        check(60, &["int8 matmul"], 0.0, |case| {
            let [a, b] = operand_shapes(case);
            let [a_type, b_type] = [(); 2].map(|()| case.pick(&[DType::U8, DType::I8]));
            let b_zero = if b.len() == 2 && case.random.bool() { &b[1..] } else { &[] };
            let inputs = [
                case.input(a_type, &a)?,
                case.weights(b_type, &b)?,
                case.input(a_type, &[])?,
                case.weights(b_type, b_zero)?,
            ];
            case.add(Prim::IntMatMul, &inputs)
        });
    });
}

/// The kernels that small weights reach here, of a general one and one that sums in 16 bits.
pub fn for_small_weights(kernels: [&str; 2]) -> [&str; 1] {
    [kernels[usize::from(Arithmetic::has_short_sums())]]
}

/// Constant codes and their zero point, spread as learnt weights are: most are near it, and a few are anywhere.
pub fn learnt_codes(case: &mut Case, shape: &[usize]) -> Result<[Value; 2]> {
    let (dtype, lowest) = case.pick(&[(DType::U8, 0), (DType::I8, -128)]);
    let (zero, spread) = (lowest + case.pick(&[128, 128, 70, 190]), case.pick(&[20, 40, 63]));
    let mut code = |_| match case.random.usize(..300) {
        0 => lowest + case.random.i64(0..256),
        _ => zero + case.random.i64(-spread..=spread),
    };
    let codes: Vec<i64> = (0..shape.iter().product()).map(&mut code).collect();
    let tensors = [Tensor::from_ints(dtype, shape, &codes)?, Tensor::from_ints(dtype, &[], &[zero])?];
    Ok(tensors.map(|tensor| case.builder.constant(tensor)))
}

/// Codes that are mostly at one end of their range, where sums are largest.
fn extreme_codes(case: &mut Case, shape: &[usize]) -> Result<Tensor> {
    let (dtype, lowest) = case.pick(&[(DType::U8, 0), (DType::I8, -128)]);
    let end = case.pick(&[0, 255]);
    let mut code = |_| lowest + if case.random.usize(..8) == 0 { case.random.i64(0..256) } else { end };
    Tensor::from_ints(dtype, shape, &(0..shape.iter().product()).map(&mut code).collect::<Vec<_>>())
}

#[property]
fn products_with_learnt_bytes_are_exact() {
    with_each_byte_dot(|| {
        check(40, &for_small_weights(["int8 matmul", "int8 matmul, short sums"]), 0.0, |case| {
            let (rows, depth, columns) = (case.pick(&[1, 1, 2, 7, 26]), case.size(70), case.size(80));
            let a = extreme_codes(case, &[rows, depth])?;
            let (a_zero, [b, b_zero]) = (case.input(a.dtype(), &[])?, learnt_codes(case, &[depth, columns])?);
            let b_zero =
                if case.random.usize(..4) == 0 { case.input(case.builder.dtype(b), &[columns])? } else { b_zero };
            let inputs = [case.feed(a), b, a_zero, b_zero];
            case.add(Prim::IntMatMul, &inputs)
        });
    });
}

#[property]
fn weights_that_only_seem_small_are_exact() {
    with_each_byte_dot(|| {
        check(4, &for_small_weights(["int8 matmul", "int8 matmul, short sums"]), 0.0, |case| {
            // No four neighbours are large, but every sum of two words is.
            let weights: Vec<i64> = (0..64 * 21).map(|at| if at / 21 % 4 == 0 { 120 } else { 1 }).collect();
            let (a, b) = (extreme_codes(case, &[5, 64])?, Tensor::from_ints(DType::I8, &[64, 21], &weights)?);
            let zeros = [case.input(a.dtype(), &[])?, case.builder.scalar(DType::I8, 1.0)?];
            let inputs = [case.feed(a), case.builder.constant(b), zeros[0], zeros[1]];
            case.add(Prim::IntMatMul, &inputs)
        });
    });
}

#[property]
fn products_of_extreme_bytes_are_exact() {
    with_each_byte_dot(|| {
        check(24, &["int8 matmul"], 0.0, |case| {
            let (rows, depth, columns) = (case.size(8), case.size(20), case.size(20));
            let [a, b] = [extreme_codes(case, &[rows, depth])?, extreme_codes(case, &[depth, columns])?];
            let zeros = [case.input(a.dtype(), &[])?, case.input(b.dtype(), &[])?];
            let inputs = [case.feed(a), case.builder.constant(b), zeros[0], zeros[1]];
            case.add(Prim::IntMatMul, &inputs)
        });
    });
}

#[property]
fn block_quantised_products() {
    check(80, &["quantised matvec", "quantised matmul"], 2e-3, |case| {
        let (bits, block) = case.pick(&[(4, 32), (4, 64), (4, 16), (8, 16), (8, 48), (8, 7), (2, 16), (4, 6)]);
        let (rows, depth, columns) = (case.pick(&[1, 3, 17]), case.size(100), case.size(70));
        let table = [columns, depth.div_ceil(block)];
        let scales = case
            .tensor(DType::F32, &table)?
            .to_floats()?
            .iter()
            .map(|scale| scale / f64::from(1 << bits))
            .collect::<Vec<_>>();
        let mut inputs = vec![
            case.input(DType::F32, &[1, rows, depth])?,
            case.weights(DType::U8, &[table[0], table[1], block * bits / 8])?,
            case.feed(Tensor::from_floats(DType::F32, &table, &scales)?),
        ];
        if case.random.bool() {
            inputs.push(case.weights(DType::F32, &table)?);
        }
        case.add(Prim::BlockMatMul { bits, block, may_round: false }, &inputs)
    });
}

#[property]
fn four_bit_products_on_bytes() {
    let kernels: &[&str] = if HAS_BYTE_DOT { &["four-bit matvec", "four-bit matmul"] } else { &["quantised matvec"] };
    with_each_byte_dot(|| {
        check(24, kernels, 2e-3, |case| {
            let (block, rows) = (case.pick(&[32, 64, 128]), case.pick(&[1, 2, 4, 11]));
            let (depth, columns) = (case.size(140), case.size(70));
            // Each run of 32 is its own multiple of bytes that reach 127, which rounding leaves as they are.
            let mut input = |at: usize| {
                let (at, step) = (at % depth, 0.002 * (1 + at % depth / 32 + at / depth % 3) as f64);
                step * if at % 32 == 0 { case.pick(&[-127.0, 127.0]) } else { case.random.i8(-127..).into() }
            };
            let inputs: Vec<f64> = (0..rows * depth).map(&mut input).collect();
            let table = [columns, depth.div_ceil(block)];
            let mut inputs = vec![
                case.feed(Tensor::from_floats(DType::F32, &[rows, depth], &inputs)?),
                case.weights(DType::U8, &[table[0], table[1], block / 2])?,
                case.weights(DType::F32, &table)?,
            ];
            if case.random.bool() {
                inputs.push(case.weights(DType::F32, &table)?);
            }
            case.add(Prim::BlockMatMul { bits: 4, block, may_round: true }, &inputs)
        });
    });
}

#[property]
fn attention() {
    check(300, &["attention"], 1e-5, |case| {
        let [most_queries, most_keys, most_width] =
            [[2, 9, 60], [3, 21, 110], [5, 14, 34]].map(|most| case.pick(&most));
        let (queries, keys, depth, width) =
            (case.size(most_queries), case.size(most_keys), case.size(11), case.size(most_width));
        let (heads, group) = (case.size(2), case.size(3));
        let shared = case.pick(&[1, group]);
        let mut inputs = vec![
            case.input(DType::F32, &[heads, group, queries, depth])?,
            case.input(DType::F32, &[heads, shared, keys, depth])?,
            case.input(DType::F32, &[heads, shared, keys, width])?,
        ];
        match case.random.usize(..3) {
            0 => inputs.push(case.broadcast_input(&[heads, group, queries, keys])?),
            1 => {
                let mask: Vec<f64> = (0..queries * keys).map(|_| case.pick(&[0.0, f64::NEG_INFINITY])).collect();
                inputs.push(case.feed(Tensor::from_floats(DType::F32, &[queries, keys], &mask)?));
            }
            _ => {}
        }
        let (has_mask, has_sinks, has_bounds) = (inputs.len() > 3, case.random.bool(), case.random.usize(..3) > 0);
        if has_sinks {
            inputs.push(case.broadcast_input(&[heads, group, queries, 1])?);
        }
        if has_bounds {
            // A window that slides, and may start before the keys, end after them, or be empty.
            let (entries, rows) = (case.pick(&[1, heads]), case.pick(&[1, queries, queries]));
            let (reach, mut pairs) = (keys as i64, Vec::new());
            for _ in 0..entries {
                let (first, size) = (case.random.i64(-reach..=reach), case.random.i64(-1..=2 * reach));
                pairs.extend((first..).take(rows).flat_map(|first| [first, first + size]));
            }
            inputs.push(case.feed(Tensor::from_ints(DType::I32, &[entries, 1, rows, 2], &pairs)?));
        }
        let (scale, softcap) = (case.pick(&[0.3, 4.0, -1.0]), case.pick(&[0.0, 0.0, 0.7, 30.0]));
        let zero_masked_rows = case.random.bool();
        let options = weft_graph::Attention { scale, softcap, zero_masked_rows, has_mask, has_sinks, has_bounds };
        Ok(vec![case.builder.add(Prim::Attention(options), &inputs)?])
    });
}

#[property]
fn recurrent_layers() {
    check(90, &["recurrent"], 1e-4, |case| {
        let flag = case.random.bool();
        let cell = case.pick(&[Cell::Rnn, Cell::Gru { linear_before_reset: flag }, Cell::Lstm { input_forget: flag }]);
        let (steps, batch, depth, hidden) = (case.random.usize(0..5), case.size(4), case.size(6), case.size(10));
        let width = cell.gates() * hidden;
        let lengths: Vec<i64> = (0..batch).map(|_| case.random.i64(0..=steps as i64)).collect();
        let mut inputs = vec![
            case.input(DType::F32, &[steps, batch, depth])?,
            case.weights(DType::F32, &[width, depth])?,
            case.weights(DType::F32, &[width, hidden])?,
            case.weights(DType::F32, &[2 * width])?,
            case.feed(Tensor::from_ints(DType::I32, &[batch], &lengths)?),
            case.input(DType::F32, &[batch, hidden])?,
        ];
        if let Cell::Lstm { .. } = cell {
            inputs.push(case.input(DType::F32, &[batch, hidden])?);
            if case.random.bool() {
                inputs.push(case.weights(DType::F32, &[3 * hidden])?);
            }
        }
        let activations =
            (1..cell.gates().max(2)).map(|_| case.pick(&[Unary::Sigmoid, Unary::Tanh, Unary::Softsign])).collect();
        let prim =
            Prim::Recurrent { cell, activations, clip: case.pick(&[None, Some(0.7)]), reverse: case.random.bool() };
        case.builder.add_many(prim, &inputs)
    });
}
