//! Chosen experts and linear attention.

use super::{Case, check, property, with_each_byte_dot};
use weft_graph::{BlockFormat, DType, Prim, Result, Tensor, Value};

/// The shape of the rows, and their experts. A few experts get most rows, so that every kernel has its turn.
fn routing(case: &mut Case, experts: usize) -> Result<([usize; 2], Value)> {
    let (tokens, slots, dtype) = (case.pick(&[1, 1, 2, 7, 30]), case.size(3), case.pick(&[DType::I32, DType::I64]));
    let mut id = |_| case.random.i64(0..experts as i64).min(case.random.i64(-1..experts as i64));
    let ids: Vec<i64> = (0..tokens * slots).map(&mut id).collect();
    Ok(([tokens, case.pick(&[1, slots])], case.feed(Tensor::from_ints(dtype, &[tokens, slots], &ids)?)))
}

/// Codes, scales that keep the weights within one, and often zero points.
fn packed(case: &mut Case, [experts, columns, depth]: [usize; 3], format: BlockFormat) -> Result<Vec<Value>> {
    let table = [experts, columns, depth.div_ceil(format.block)];
    let scales = case.tensor(DType::F32, &table)?.to_floats()?;
    let scales: Vec<f64> = scales.iter().map(|scale| scale / f64::from(1 << format.bits)).collect();
    let mut tables = vec![
        case.weights(DType::U8, &[experts, columns, table[2], format.block * format.bits / 8])?,
        case.feed(Tensor::from_floats(DType::F32, &table, &scales)?),
    ];
    if case.random.bool() {
        tables.push(case.weights(DType::F32, &table)?);
    }
    Ok(tables)
}

#[property]
fn chosen_experts() {
    check(40, &["grouped matmul"], 1e-5, |case| {
        let (experts, columns, depth) = (case.size(5), case.size(30), case.size(20));
        let ([tokens, slots], ids) = routing(case, experts)?;
        let a = case.input(DType::F32, &[tokens, slots, depth])?;
        let weights = case.weights(DType::F32, &[experts, columns, depth])?;
        case.add(Prim::GroupedMatMul(None), &[a, weights, ids])
    });
}

#[property]
fn chosen_packed_experts() {
    check(60, &["quantised grouped matmul"], 1e-3, |case| {
        let format = BlockFormat { bits: case.pick(&[2, 4, 8]), block: case.pick(&[12, 16, 32, 64]), may_round: false };
        let sizes @ [experts, _, depth] = [case.size(4), case.size(60), case.size(70)];
        let ([tokens, slots], ids) = routing(case, experts)?;
        let (a, tables) = (case.input(DType::F32, &[tokens, slots, depth])?, packed(case, sizes, format)?);
        case.add(Prim::GroupedMatMul(Some(format)), &[&[a, tables[0], ids], &tables[1..]].concat())
    });
}

#[property]
fn chosen_four_bit_experts_on_bytes() {
    with_each_byte_dot(|| {
        check(20, &["quantised grouped matmul"], 1e-3, |case| {
            let format = BlockFormat { bits: 4, block: case.pick(&[32, 64]), may_round: true };
            let sizes @ [experts, _, depth] = [case.size(4), case.size(60), case.size(70)];
            let ([tokens, slots], ids) = routing(case, experts)?;
            // Bytes that reach 127 in each run of 32, which rounding leaves as they are.
            let mut input = |at: usize| {
                0.01 * f64::from(if (at % depth).is_multiple_of(32) { 127 } else { case.random.i8(-127..) })
            };
            let inputs: Vec<f64> = (0..tokens * slots * depth).map(&mut input).collect();
            let a = case.feed(Tensor::from_floats(DType::F32, &[tokens, slots, depth], &inputs)?);
            let tables = packed(case, sizes, format)?;
            case.add(Prim::GroupedMatMul(Some(format)), &[&[a, tables[0], ids], &tables[1..]].concat())
        });
    });
}

#[property]
fn linear_attention() {
    check(80, &["linear attention"], 1e-4, |case| {
        let (batch, length, depth, width) = (case.size(2), case.size(5), case.size(9), case.size(37));
        let (keys, sharing, readers) = (case.size(2), case.size(2), case.size(3));
        let heads = keys * sharing;
        let (queries, decays) = (case.pick(&[keys, heads, heads * readers]), case.pick(&[1, depth]));
        let mut inputs = vec![
            case.input(DType::F32, &[batch, length, queries, depth])?,
            case.input(DType::F32, &[batch, length, keys, depth])?,
            case.input(DType::F32, &[batch, length, heads, width])?,
            case.input(DType::F32, &[batch, heads, depth, width])?,
            case.input(DType::F32, &[batch, length, heads, decays])?,
        ];
        if case.random.bool() {
            inputs.push(case.input(DType::F32, &[batch, length, heads])?);
        }
        let history = case.random.bool();
        case.builder.add_many(Prim::LinearAttention { history }, &inputs)
    });
}
