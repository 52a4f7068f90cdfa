//! 64-bit integers on a context that has none, as on macOS: small values stay on it, and large ones move, but are right.

use crate::modest;
use crate::special_values::{Build, list, outcome_on, pairs};
use wasm_bindgen_test::wasm_bindgen_test;
use weft_graph::Binary::{Add, Div, Equal, Less, Max, Min, Mod, Mul, Sub};
use weft_graph::DType::{F32, I32, I64, U32, U64};
use weft_graph::{Builder, Prim, Reduction, Result, Tensor, Unary, Value};

/// Each first step gives integers of which nothing is known before the run.
const FIRST_STEPS: [(&str, Build); 6] = [
    ("sum", &|b, x| b.reduce(Reduction::Sum, x[0], &[0], true)),
    ("mean", &|b, x| b.reduce(Reduction::Mean, x[0], &[0], true)),
    ("running sum", &|b, x| {
        let inputs = [x[0], b.int(0)?];
        b.add(Prim::Accumulate { op: Add, exclusive: false, reverse: false }, &inputs)
    }),
    ("square", &|b, x| b.binary(Mul, x[0], x[0])),
    ("multiple", &|b, x| b.binary_scalar(Mul, x[0], 100_000.0)),
    ("floor", &|b, x| {
        let floats = b.cast(x[0], F32)?;
        let halves = b.binary_scalar(Mul, floats, 0.5)?;
        b.cast(halves, I64)
    }),
];

/// What exports do with a length.
fn then(b: &mut Builder, x: Value) -> Result<Value> {
    let less = b.binary_scalar(Sub, x, 1.0)?;
    let clipped = b.binary_scalar(Min, less, i64::MAX as f64)?;
    let mut parts = vec![b.unary(Unary::Abs, clipped)?];
    for op in [Add, Mul, Div, Mod, Max, Less, Equal] {
        let result = b.binary_scalar(op, clipped, 3.0)?;
        parts.push(b.cast(result, I64)?);
    }
    let narrowed = b.cast(less, I32)?;
    parts.push(b.cast(narrowed, I64)?);
    b.concat(&parts, 0)
}

#[wasm_bindgen_test]
async fn small_integers_stay_on_the_context_and_large_ones_move() {
    let provider = modest().await;
    for (name, first) in FIRST_STEPS {
        let build: Build = &|b, x| first(b, x).and_then(|y| then(b, y));
        assert_eq!(outcome_on(&provider, vec![list(I64, &[1.0, 1.0, 0.0, -7.0])], build).await, Ok(None), "{name}");
        for large in [2e9, 1e12] {
            let moved = outcome_on(&provider, vec![list(I64, &[large; 4])], build).await;
            assert!(matches!(moved, Ok(Some(_))), "{name} of {large}: {moved:?}");
        }
    }
}

#[wasm_bindgen_test]
async fn what_no_type_can_hold_moves() {
    let provider = modest().await;
    let product: Build = &|b, x| b.reduce(Reduction::Product, x[0], &[0], true).and_then(|y| then(b, y));
    let huge: Build = &|b, x| b.binary_scalar(Add, x[0], 1e12).and_then(|y| then(b, y));
    for build in [product, huge] {
        let moved = outcome_on(&provider, vec![list(I64, &[1e5, 1e5, 3.0])], build).await;
        assert!(matches!(moved, Ok(Some(_))), "{moved:?}");
    }
}

#[wasm_bindgen_test]
async fn unsigned_differences_wrap() {
    let provider = modest().await;
    for dtype in [U32, U64] {
        let build: Build = &|b, x| b.binary(Sub, x[0], x[1]).and_then(|y| b.binary(Less, y, x[0]));
        let found = outcome_on(&provider, pairs(dtype, &[1.0, 5.0], &[2.0, 3.0]), build).await;
        assert!(found.is_ok(), "{dtype}: {found:?}");
    }
}

#[wasm_bindgen_test]
async fn a_sum_serves_as_an_index() {
    let build: Build = &|b, x| {
        let length = b.reduce(Reduction::Sum, x[1], &[1], false)?;
        let last = b.binary_scalar(Sub, length, 1.0)?;
        b.add(Prim::Gather { axis: 0 }, &[x[0], last])
    };
    let feeds = |mask: [i64; 4]| vec![list(F32, &[5.0, 6.0, 7.0]), Tensor::from_ints(I64, &[1, 4], &mask).unwrap()];
    let provider = modest().await;
    assert_eq!(outcome_on(&provider, feeds([1, 1, 0, 0]), build).await, Ok(None));
    assert!(outcome_on(&provider, feeds([1; 4]), build).await.unwrap_err().contains("out of range"));
}
