use crate::drafts::{Draft, fixed};
use crate::{becomes, becomes_in, lacks, rewritten, work};
use weft_graph::{DType, DType::*, Padding, Prim, Tensor, Value, Window};

/// Above the size at which the builder would dequantise at once.
const DEPTH: usize = 67;
const WIDTH: usize = 62;

/// Dequantises `codes` with scales, and usually zero points, of shape `tables`.
fn dequantized(d: &Draft, codes: Value, tables: &[usize]) -> Option<Value> {
    let zero = (!d.one_in(3)).then(|| d.codes(d.dtype(codes), tables));
    d.dequantized(codes, zero, d.floats(tables, 0.002, 0.01))
}

/// Dequantises `codes` with tables that have an entry for each `block` along `axis`.
fn dequantized_in_blocks(d: &Draft, codes: Value, axis: usize, block: usize) -> Option<Value> {
    let mut shape = d.fact(codes).sizes()?;
    let blocks: Vec<i64> = (0..shape[axis]).map(|place| (place / block) as i64).collect();
    shape[axis] = shape[axis].div_ceil(block);
    let spread = |table| d.with_list(Prim::Gather { axis: axis as i64 }, table, &blocks);
    let zero = if d.one_in(3) { None } else { Some(spread(d.codes(d.dtype(codes), &shape))?) };
    d.dequantized(codes, zero, spread(d.floats(&shape, 0.002, 0.01))?)
}

fn rows(d: &Draft, dtype: DType) -> Value {
    d.input_of(dtype, &[d.size(1..=2), fixed(DEPTH)])
}

/// `[DEPTH, WIDTH]` weights with scales for the whole or for each column, stored either way round.
fn weights(d: &Draft, dtype: DType) -> Option<Value> {
    let (by_column, by_row): (&[usize], &[usize]) = if d.one_in(2) { (&[], &[]) } else { (&[WIDTH], &[WIDTH, 1]) };
    match d.between(0..=2) {
        0 => dequantized(d, d.codes(dtype, &[DEPTH, WIDTH]), by_column),
        1 => dequantized(d, d.transpose(d.codes(dtype, &[WIDTH, DEPTH]), &[1, 0])?, by_column),
        _ => d.transpose(dequantized(d, d.codes(dtype, &[WIDTH, DEPTH]), by_row)?, &[1, 0]),
    }
}

#[test]
fn a_product_reads_quantised_weights_as_they_are() {
    becomes("BlockMatMul", |d| d.matmul(rows(d, F32), weights(d, d.pick(&[U8, I8, U4, I4, U2, I2]))?));
}

#[test]
fn a_product_reads_weights_in_blocks() {
    for float in [F32, F16] {
        becomes_in(float, "BlockMatMul", |d| {
            let (dtype, block) = (d.pick(&[U8, I8, U4, I4]), d.pick(&[16, 32, 128]));
            let weights = match d.one_in(2) {
                true => d.cast(dequantized_in_blocks(d, d.codes(dtype, &[DEPTH, WIDTH]), 0, block)?, float),
                false => {
                    let stored = dequantized_in_blocks(d, d.codes(dtype, &[WIDTH, DEPTH]), 1, block)?;
                    d.transpose(d.cast(stored, float)?, &[1, 0])
                }
            };
            d.matmul(rows(d, float), weights?)
        });
    }
}

#[test]
fn scales_that_vary_along_the_sum_are_folded_instead() {
    becomes("MatMul", |d| d.matmul(rows(d, F32), dequantized_in_blocks(d, d.codes(I4, &[DEPTH, WIDTH]), 1, 8)?));
    becomes("MatMul", |d| d.matmul(rows(d, F32), dequantized(d, d.codes(U8, &[DEPTH, WIDTH]), &[DEPTH, 1])?));
    becomes("MatMul", |d| d.matmul(rows(d, F32), dequantized_in_blocks(d, d.codes(U4, &[DEPTH, WIDTH]), 0, 9)?));
}

fn ids(d: &Draft) -> Value {
    let ids =
        |count: usize| (0..2 * count).map(|_| d.between(0..=2 * WIDTH - 1) as i64 - WIDTH as i64).collect::<Vec<_>>();
    d.fed(d.size(1..=3).map(|count| Tensor::from_ints(I64, &[2, count], &ids(count)).unwrap()))
}

#[test]
fn a_look_up_comes_before_dequantising() {
    for graph in rewritten(|d| {
        let codes = d.codes(d.pick(&[U8, I4]), &[WIDTH, DEPTH]);
        let table = match d.between(0..=4) {
            4 => dequantized_in_blocks(d, codes, 1, 16),
            choice => dequantized(d, codes, [&[][..], &[WIDTH, 1], &[DEPTH], &[1, DEPTH]][choice]),
        }?;
        Some(vec![d.add(Prim::Gather { axis: 0 }, &[table, ids(d)])?])
    }) {
        let is_float_table = |tensor: &Tensor| tensor.dtype() == F32 && tensor.count() == WIDTH * DEPTH;
        assert!(!graph.facts.iter().filter_map(|fact| fact.constant.as_ref()).any(is_float_table));
        assert!(work(&graph).starts_with("Gather"));
    }
}

#[test]
fn a_tied_table_is_kept_once() {
    for graph in rewritten(|d| {
        let table = d.codes(U8, &[WIDTH, DEPTH]);
        let embedded = d.add(Prim::Gather { axis: 0 }, &[table, ids(d)])?;
        Some(vec![embedded, d.matmul(rows(d, F32), dequantized(d, d.transpose(table, &[1, 0])?, &[])?)?])
    }) {
        let storage = |node: usize, input: usize| graph.constant(graph.nodes[node].inputs[input]).unwrap().identity();
        assert_eq!(work(&graph), "Gather BlockMatMul");
        assert!(storage(0, 0) == storage(1, 1));
    }
}

#[test]
fn a_product_of_two_quantised_operands_is_done_in_integers() {
    let product = |d: &Draft, tables| d.matmul(dequantized(d, rows(d, d.pick(&[U8, I8])), tables)?, weights(d, I8)?);
    becomes("IntMatMul Cast+Mul", |d| product(d, &[]));
    lacks("IntMatMul", |d| product(d, &[DEPTH]));
}

#[test]
fn so_is_a_convolution() {
    let conv = |d: &Draft, input_tables: &[usize], weight_tables: &[usize]| {
        let x = dequantized(d, d.input_of(U8, &[fixed(1), fixed(48), d.size(1..=3)]), input_tables)?;
        let weights = dequantized(d, d.codes(I8, &[58, 24, 3]), weight_tables)?;
        let window = Window { padding: Padding::Explicit(vec![[1, 1]]), ..Window::default() };
        d.add(Prim::Conv { window, groups: 2, winograd: false }, &[x, weights, d.weights(&[58])])
    };
    becomes("IntConv Cast+Mul+Add", |d| conv(d, &[], d.pick(&[&[][..], &[58, 1, 1]])));
    lacks("IntConv", |d| conv(d, &[48, 1], &[]));
    lacks("IntConv", |d| conv(d, &[], &[24, 1]));
}
