//! The primitives that combine or rank elements along an axis.

use super::{Case, check, property};
use weft_graph::{Binary, DType, Prim, Reduction, Result, Tensor, Value};

fn shape(case: &mut Case) -> Vec<usize> {
    let rank = case.size(4);
    match case.random.usize(..8) {
        0 => vec![case.size(4), 1020 + case.size(20)],
        _ => case.sizes(rank, [0, 2500, 70, 14, 7][rank]),
    }
}

/// Numbers with many ties, and among floats sometimes NaN, infinities and both zeros.
fn rankable(case: &mut Case, shape: &[usize]) -> Result<Value> {
    let dtype = case.pick(&[DType::F32, DType::F32, DType::I32, DType::U8, DType::I8]);
    if case.random.bool() {
        return case.input(dtype, shape);
    }
    let floats = [f64::NAN, -f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -0.0, 0.0, 1e-42, -1e-42];
    let odd: &[f64] =
        if dtype == DType::F32 { &floats[case.random.usize(..6)..] } else { &[2147483647.0, -2147483648.0] };
    let (rarity, low) = (case.pick(&[1, 30, 1000]), case.pick(&[-9, -4, 0]));
    let mut value =
        |_| if case.random.usize(..rarity) == 0 { case.pick(odd) } else { case.random.i32(low..low + 9).into() };
    let values: Vec<f64> = (0..shape.iter().product()).map(&mut value).collect();
    Ok(case.feed(Tensor::from_floats(dtype, shape, &values)?))
}

#[property]
fn positions_of_extremes() {
    check(400, &["arg reduce"], 0.0, |case| {
        let shape = shape(case);
        let (x, axis) = (rankable(case, &shape)?, case.random.i64(0..shape.len() as i64));
        let [largest, last_index, keep_dims] = [(); 3].map(|()| case.random.bool());
        Ok(vec![case.builder.add(Prim::ArgReduce { axis, largest, last_index, keep_dims }, &[x])?])
    });
}

#[property]
fn top_elements() {
    check(240, &["top"], 0.0, |case| {
        let shape = shape(case);
        let (x, axis) = (rankable(case, &shape)?, case.random.usize(..shape.len()));
        let most = case.pick(&[1, 5, shape[axis]]).min(shape[axis]);
        let count = case.size(most) as i64;
        let inputs = [x, case.builder.ints(&[count])?];
        case.builder.add_many(Prim::TopK { axis: axis as i64, largest: case.random.bool() }, &inputs)
    });
}

const SUMMABLE: [DType; 7] = [DType::F32, DType::F32, DType::F32, DType::I64, DType::I32, DType::I8, DType::U16];

#[property]
fn running_sums_and_products() {
    check(240, &["accumulate"], 0.0, |case| {
        let (shape, dtype) = (shape(case), case.pick(&SUMMABLE));
        let inputs = [case.input(dtype, &shape)?, case.builder.int(case.random.i64(-1..shape.len() as i64))?];
        let (op, exclusive, reverse) = (case.pick(&[Binary::Add, Binary::Mul]), case.random.bool(), case.random.bool());
        Ok(vec![case.builder.add(Prim::Accumulate { op, exclusive, reverse }, &inputs)?])
    });
}

#[property]
fn reductions_of_integers_and_products() {
    use Reduction::*;
    check(240, &["reduce"], 1e-6, |case| {
        let (shape, dtype) = (shape(case), case.pick(&SUMMABLE));
        let (x, keep_dims) = (case.input(dtype, &shape)?, case.random.bool());
        let axes: Vec<i64> = (0..shape.len() as i64).filter(|_| case.random.bool()).collect();
        let op = case.pick(if dtype == DType::F32 { &[Product] } else { &[Sum, Mean, Product, Min, Max] });
        Ok(vec![case.builder.reduce(op, x, &axes, keep_dims)?])
    });
}

#[property]
fn the_narrowest_types_are_reduced() {
    check(40, &["reduce"], 0.0, |case| {
        let dtype = case.pick(&[DType::U4, DType::I4, DType::U2, DType::I2]);
        let (x, op) = (case.input(dtype, &[3, 2])?, case.pick(&[Reduction::Max, Reduction::Min, Reduction::Sum]));
        Ok(vec![case.builder.add(Prim::Reduce { op, keep_dims: false }, &[x])?])
    });
}
