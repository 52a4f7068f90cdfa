//! Attention in slabs, compact weights, and products of constants.

use super::{Case, check, property};
use weft_graph::{Attention, Binary, Builder, Compact, DType, Fact, Levels, Prim, Result, Tensor, Unary, Value};

fn indices(case: &mut Case, shape: &[usize], count: usize) -> Result<Value> {
    let values: Vec<i64> = (0..shape.iter().product()).map(|_| case.random.i64(0..count as i64)).collect();
    Ok(case.feed(Tensor::from_ints(DType::I64, shape, &values)?))
}

/// Heads, queries and keys whose scores are just huge.
fn long(case: &mut Case) -> [usize; 3] {
    [4, 95 + case.size(4), 90 + case.size(9)]
}

#[property]
fn a_relative_bias_is_made_in_slabs() {
    check(4, &["attention", "concat"], 1e-5, |case| {
        let [heads, queries, keys] = long(case);
        let [q, k, v] = [queries, keys, keys].map(|rows| case.input(DType::F32, &[1, heads, rows, 3]));
        let (table, buckets) = (case.weights(DType::F32, &[9, heads])?, indices(case, &[queries, keys], 9)?);
        let (padding, b) = (case.input(DType::F32, &[keys])?, &mut case.builder);
        let bias = b.add(Prim::Gather { axis: 0 }, &[table, buckets])?;
        let bias = b.transpose(bias, &[2, 0, 1])?;
        let bias = b.unsqueeze(bias, &[0])?;
        let bias = b.slice(bias, 2, -(queries as i64), i64::MAX)?;
        let mask = b.binary(Binary::Add, bias, padding)?;
        // Two layers share the bias.
        let (prim, k, v) = (Prim::Attention(Attention { scale: 0.7, has_mask: true, ..Attention::default() }), k?, v?);
        let y = b.add(prim.clone(), &[q?, k, v, mask])?;
        case.add(prim, &[y, k, v, mask])
    });
}

/// Disentangled attention, written out. Gives the result and the probabilities.
fn disentangled(case: &mut Case) -> Result<[Value; 2]> {
    let [heads, queries, keys] = long(case);
    let (q, k) = (case.input(DType::F32, &[heads, queries, 3])?, case.input(DType::F32, &[heads, 3, keys])?);
    let (v, is_seen) = (case.input(DType::F32, &[heads, keys, 2])?, case.input(DType::Bool, &[queries, keys])?);
    let mut scores = case.builder.add(Prim::MatMul, &[q, k])?;
    for (rows, columns, order) in [(queries, keys, [0, 1, 2]), (keys, queries, [0, 2, 1])] {
        let (table, places) = (case.input(DType::F32, &[heads, rows, 5])?, indices(case, &[1, rows, columns], 5)?);
        let b = &mut case.builder;
        let shape = b.ints(&[heads as i64, 1, 1])?;
        let places = b.add(Prim::Expand, &[places, shape])?;
        let term = b.add(Prim::GatherElements { axis: -1 }, &[table, places])?;
        let term = b.transpose(term, &order)?;
        scores = b.binary(Binary::Add, scores, term)?;
    }
    let b = &mut case.builder;
    let (split, lowest) = (b.reshape_to(scores, &[2, 2, queries as i64, -1])?, b.scalar(DType::F32, -1e4)?);
    let masked = b.select(is_seen, split, lowest)?;
    let probabilities = b.add(Prim::Softmax { axis: -1, log: false }, &[masked])?;
    let merged = b.reshape_to(probabilities, &[heads as i64, queries as i64, -1])?;
    Ok([b.add(Prim::MatMul, &[merged, v])?, probabilities])
}

#[property]
fn scores_that_are_written_out_are_made_in_slabs() {
    check(4, &["softmax", "concat"], 1e-5, |case| disentangled(case).and_then(|[y, _]| case.finished(y)));
    check(1, &["softmax"], 1e-5, |case| disentangled(case).map(Vec::from));
}

/// A tensor that is read only when asked.
fn in_file(tensor: Tensor) -> Result<Tensor> {
    let (dtype, shape) = (tensor.dtype(), tensor.shape().to_vec());
    let read = move |start: usize, bytes: &mut [u8]| bytes.copy_from_slice(&tensor.bytes()[start..][..bytes.len()]);
    Tensor::in_file(dtype, &shape, Box::new(read))
}

fn compact(case: &mut Case, shape @ [depth, columns]: [usize; 2], block: usize) -> Result<Compact> {
    let dtype = case.pick(&[DType::F16, DType::F16, DType::BF16, DType::U8]);
    if dtype == DType::U8 {
        let codes = in_file(case.tensor(dtype, &[depth * columns / 2])?)?;
        let scales = case.tensor(DType::F32, &[depth * columns / block])?;
        let levels = std::array::from_fn(|_| case.random.f32() - 0.5);
        return Ok(Compact::Levels(Levels { levels, codes, scales, block, shape }));
    }
    let mut halves = case.tensor(dtype, &shape)?;
    // A subnormal number, or one that is not finite in float16.
    halves.view_mut::<u16>()[0] = case.pick(&[0x83ff, 0x0001, 0x83ff, 0xfc00, 0x7e00]);
    Ok(Compact::Halves(in_file(halves)?))
}

#[property]
fn compact_weights() {
    check(60, &["compact matmul"], 1e-5, |case| {
        let block = case.pick(&[2, 6, 16]);
        let shape @ [depth, _] = [block * case.size(3), case.size(110)];
        let (rows, weights) = (case.pick(&[1, 1, 2, 13, 250]), Tensor::from_compact(compact(case, shape, block)?)?);
        let inputs = [case.input(DType::F32, &[rows, depth])?, case.builder.constant(weights)];
        case.add(Prim::MatMul, &inputs)
    });
}

#[property]
fn every_finite_float16_widens_exactly() {
    check(1, &["compact matmul"], 0.0, |case| {
        // Enough normal numbers for the subnormal ones to be rare.
        let finite = (0..=u16::MAX).filter(|bits| bits & 0x7c00 != 0x7c00);
        let bits: Vec<u16> = finite.chain(std::iter::repeat_n(0x3c00, 1 << 19)).collect();
        let halves = in_file(Tensor::from_slice(DType::F16, &[1, bits.len()], &bits)?)?;
        let one = case.feed(Tensor::from_floats(DType::F32, &[1, 1], &[1.0])?);
        let weights = case.builder.constant(Tensor::from_compact(Compact::Halves(halves))?);
        Ok(vec![case.builder.add(Prim::MatMul, &[one, weights])?])
    });
}

/// `x` plus a product of constants that is too large for the builder to fold.
fn with_constant_product(b: &mut Builder, x: Value, [left, right]: [Tensor; 2]) -> Result<Value> {
    let inputs = [b.constant(left), b.constant(right)];
    let product = b.add(Prim::MatMul, &inputs)?;
    let curved = b.unary(Unary::Tanh, product)?;
    let turned = b.transpose(curved, &[1, 0])?;
    b.binary(Binary::Add, x, turned)
}

#[property]
fn products_of_constants_are_computed_at_load() {
    check(2, &["map"], 1e-5, |case| {
        let constants = [case.tensor(DType::F32, &[90, 70])?, case.tensor(DType::F32, &[70, 60])?];
        let x = case.input(DType::F32, &[60, 90])?;
        Ok(vec![with_constant_product(&mut case.builder, x, constants)?])
    });
    let mut b = Builder::default();
    let constants = [[90, 70], [70, 60]].map(|shape| Tensor::zeros(DType::F32, &shape).unwrap());
    let x = b.input(Fact::fixed(DType::F32, &[60, 90]));
    let y = with_constant_product(&mut b, x, constants).unwrap();
    let mut graph = b.finish(vec![y]);
    assert_eq!(graph.nodes.len(), 4);
    crate::constants::fold_products(&mut graph);
    assert_eq!(graph.nodes.len(), 1);
}
