//! NaN, infinities, the ends of each type, ties and bad indices: where a browser's operators and ONNX's part ways.

use crate::drafts::plain;
use crate::{open, provider, session};
use wasm_bindgen::JsValue;
use wasm_bindgen_test::wasm_bindgen_test;
use weft_graph::{
    Binary,
    Binary::*,
    Builder, DType,
    DType::{Bool, F32, I8, I32, I64, U8, U32},
    Fact, Prim, Reduction, Result, Tensor, Unary,
    Unary::*,
    Value,
};

const NAN: f64 = f64::NAN;
const INFINITY: f64 = f64::INFINITY;
const FLOATS: [f64; 16] =
    [NAN, INFINITY, -INFINITY, 0.0, 1.0, -1.0, 0.5, -2.5, 3.0, 30.0, -30.0, 88.5, 100.0, -100.0, 1e5, 3e38];

pub fn list(dtype: DType, values: &[f64]) -> Tensor {
    Tensor::from_floats(dtype, &[values.len()], values).unwrap()
}

/// The two lists as a column and a row, so that every pair meets.
pub fn pairs(dtype: DType, left: &[f64], right: &[f64]) -> Vec<Tensor> {
    vec![list(dtype, left).reshaped(&[left.len(), 1]).unwrap(), list(dtype, right)]
}

pub type Build<'a> = &'a dyn Fn(&mut Builder, &[Value]) -> Result<Value>;
/// What is wrong with WebNN's answer, or else why it gave the work away.
type Outcome = std::result::Result<Option<String>, String>;

async fn outcome(feeds: Vec<Tensor>, build: Build<'_>) -> Outcome {
    outcome_on(&provider("{}"), feeds, build).await
}

pub async fn outcome_on(provider: &JsValue, feeds: Vec<Tensor>, build: Build<'_>) -> Outcome {
    let mut b = Builder::default();
    let inputs: Vec<Value> = feeds.iter().map(|feed| b.input(Fact::fixed(feed.dtype(), feed.shape()))).collect();
    let output = build(&mut b, &inputs).unwrap();
    let graph = b.finish(vec![output]);
    let mut session = session(&graph, &open(provider).await).await;
    let got = session.run(feeds.clone(), &[0], &()).await.map_err(|error| error.to_string())?.remove(0);
    let expected = plain::run(&graph, feeds).unwrap().remove(0);
    let is_right = |at: usize| {
        let (got, expected) = (got.float_at(at), expected.float_at(at));
        got == expected
            || got.is_nan() && expected.is_nan()
            || expected.is_finite() && (got - expected).abs() <= 1e-6 + 1e-5 * expected.abs()
    };
    match (0..got.count())
        .find(|&at| if got.dtype().is_float() { !is_right(at) } else { got.int_at(at) != expected.int_at(at) })
    {
        Some(at) => Err(format!("element {at} is {}, not {}", got.float_at(at), expected.float_at(at))),
        None => Ok(session.placements().iter().find_map(|place| place.reason.map(String::from))),
    }
}

#[derive(Default)]
struct Faults(Vec<String>);

impl Faults {
    async fn check(
        &mut self,
        what: &dyn std::fmt::Debug,
        feeds: Vec<Tensor>,
        build: &dyn Fn(&mut Builder, &[Value]) -> Result<Value>,
    ) {
        match outcome(feeds, build).await {
            Ok(None) => {}
            fault => self.0.push(format!("{what:?}: {fault:?}")),
        }
    }

    fn assert_none(self) {
        assert!(self.0.is_empty(), "{}", self.0.join("\n"));
    }
}

#[wasm_bindgen_test]
async fn functions_of_floats() {
    let mut faults = Faults::default();
    let plain =
        [Abs, Neg, Sign, Floor, Ceil, Round, Reciprocal, Sqrt, Exp, Log, Erf, Tanh, Relu, Sigmoid, Softplus, Softsign];
    let shaped = [GeluTanh, Silu, LeakyRelu(0.1), Elu(2.0), ThresholdedRelu(1.0), HardSigmoid(0.2, 0.5), HardSwish];
    for op in plain.into_iter().chain(shaped) {
        faults.check(&op, vec![list(F32, &FLOATS)], &|b, x| b.unary(op, x[0])).await;
    }
    for op in [Sin, Cos, Gelu] {
        faults.check(&op, vec![list(F32, &FLOATS[..15])], &|b, x| b.unary(op, x[0])).await;
    }
    for op in [Add, Sub, Mul, Min, Max, Equal, Less, LessOrEqual] {
        faults.check(&op, pairs(F32, &FLOATS, &FLOATS), &|b, x| b.binary(op, x[0], x[1])).await;
    }
    for (op, number) in [(Min, 6.0), (Max, -1.0), (Max, NAN), (Pow, 3.0), (Pow, 2.0)] {
        faults.check(&(op, number), vec![list(F32, &FLOATS)], &|b, x| b.binary_scalar(op, x[0], number)).await;
    }
    faults
        .check(&Pow, pairs(F32, &[-2.0, 0.0, 1.5, NAN], &[-1.0, 0.0, 0.5, 3.0]), &|b, x| b.binary(Pow, x[0], x[1]))
        .await;
    faults.check(&Bool, vec![list(F32, &FLOATS)], &|b, x| b.cast(x[0], Bool)).await;
    faults.assert_none();
}

#[wasm_bindgen_test]
async fn a_limit_on_one_side_follows_any_step() {
    let weights = |b: &mut Builder, shape: &[usize]| Ok(b.constant(list(F32, &[1.0, -2.0, 0.5, 3.0]).reshaped(shape)?));
    let product = |b: &mut Builder, prim: Prim, x: Value, shape: &[usize]| -> Result<Value> {
        let inputs = [x, weights(b, shape)?];
        b.add(prim, &inputs)
    };
    let conv = || Prim::Conv { window: Default::default(), groups: 1, winograd: false };
    let steps: [(&str, &[usize], Build); 4] = [
        ("MatMul", &[2, 2], &|b, x| product(b, Prim::MatMul, x[0], &[2, 2])),
        ("Conv", &[1, 2, 2, 1], &|b, x| product(b, conv(), x[0], &[2, 2, 1, 1])),
        ("Relu", &[4], &|b, x| b.unary(Relu, x[0])),
        ("Min", &[4], &|b, x| b.binary_scalar(Min, x[0], 1.0)),
    ];
    let mut faults = Faults::default();
    for (name, shape, step) in steps {
        for (op, limit) in [(Max, 2.0), (Max, 1e-3), (Max, 0.0), (Max, -1.0), (Min, 2.0), (Min, INFINITY)] {
            let feeds = [list(F32, &[-7.0, -0.5, 2.5, 9.0]), list(Bool, &[1.0, 1.0, 0.0, 1.0])];
            // The reshape that makes an output would hide the fault, and a `where` does not.
            let limited = |b: &mut Builder, x: &[Value]| {
                let y = step(b, x).and_then(|y| b.binary_scalar(op, y, limit))?;
                b.select(x[1], y, x[0])
            };
            faults.check(&(name, op, limit), feeds.map(|feed| feed.reshaped(shape).unwrap()).into(), &limited).await;
        }
    }
    faults.assert_none();
}

#[wasm_bindgen_test]
async fn integers_wrap_and_round_as_onnx_says() {
    let mut faults = Faults::default();
    for dtype in [I8, U8, I32, U32, I64] {
        let [low, high] = dtype.integer_range().unwrap().map(|end| end.clamp(-(2f64.powi(52)), 2f64.powi(52)));
        let values = [low, low.max(-7.0), 0.0, 1.0, 7.0, high];
        for op in [Add, Sub, Mul, Min, Max, Less] {
            faults.check(&(op, dtype), pairs(dtype, &values, &values), &|b, x| b.binary(op, x[0], x[1])).await;
        }
        for op in [Div, Mod, Fmod] {
            let feeds = pairs(dtype, &[low.max(-7.0), 0.0, 6.0, 100.0], &[low.max(-2.0) + f64::from(low == 0.0), 3.0]);
            faults.check(&(op, dtype), feeds, &|b, x| b.binary(op, x[0], x[1])).await;
        }
        for op in [Abs, Neg, Sign, Relu, Not] {
            faults.check(&(op, dtype), vec![list(dtype, &values)], &|b, x| b.unary(op, x[0])).await;
        }
        for to in [Bool, U8, I8, I32, I64, F32] {
            faults.check(&(dtype, to), vec![list(dtype, &values)], &|b, x| b.cast(x[0], to)).await;
        }
        faults
            .check(&("sum", dtype), vec![list(dtype, &[high; 3])], &|b, x| b.reduce(Reduction::Sum, x[0], &[0], false))
            .await;
    }
    faults.assert_none();
}

#[wasm_bindgen_test]
async fn rows_with_nan_and_ties() {
    let rows =
        [[NAN, 1.0, 2.0], [1.0, NAN, NAN], [3.0, 3.0, 3.0], [1.0, 2.0, 2.0], [-INFINITY; 3], [0.0, -INFINITY, 0.0]];
    let feeds = || vec![Tensor::from_floats(F32, &[rows.len(), 3], rows.as_flattened()).unwrap()];
    let mut faults = Faults::default();
    for op in [Reduction::Min, Reduction::Max, Reduction::Sum, Reduction::Mean] {
        faults.check(&op, feeds(), &|b, x| b.reduce(op, x[0], &[1], false)).await;
    }
    let picks = [0, 1, 2, 3].map(|kind| Prim::ArgReduce {
        axis: 1,
        largest: kind < 2,
        last_index: kind % 2 == 1,
        keep_dims: false,
    });
    for prim in picks.into_iter().chain([true, false].map(|log| Prim::Softmax { axis: 1, log })) {
        faults.check(&prim, feeds(), &|b, x| b.add(prim.clone(), x)).await;
    }
    faults.assert_none();
}

#[wasm_bindgen_test]
async fn softmax_keeps_its_axis_between_transposes_that_cancel() {
    let mut faults = Faults::default();
    for (there, back) in [(&[1, 0][..], &[1, 0][..]), (&[0, 2, 1], &[0, 2, 1]), (&[0, 3, 1, 2], &[0, 2, 3, 1])] {
        let shape = &[2, 3, 4, 5][..there.len()];
        let values: Vec<f64> = (0..shape.iter().product::<usize>()).map(|at| ((at * at) as f64).sin()).collect();
        for (axis, log) in (0..there.len() as i64).flat_map(|axis| [(axis, false), (axis, true)]) {
            let build = |b: &mut Builder, x: &[Value]| {
                let x = b.unary(Neg, x[0])?;
                let turned = b.transpose(x, there)?;
                let softened = b.add(Prim::Softmax { axis, log }, &[turned])?;
                let restored = b.transpose(softened, back)?;
                b.unary(Neg, restored)
            };
            faults.check(&(there, axis, log), vec![Tensor::from_floats(F32, shape, &values).unwrap()], &build).await;
        }
    }
    faults.assert_none();
}

#[wasm_bindgen_test]
async fn quantisation_rounds_ties_to_even() {
    let halves: Vec<f64> = (0..300).map(|step| (f64::from(step) + 0.5) * 0.1).collect();
    let quantize = |b: &mut Builder, x: &[Value]| {
        let steps = b.binary_scalar(Div, x[0], 0.1)?;
        let mut y = b.unary(Round, steps)?;
        for (op, number) in [(Add, 3.0), (Max, 0.0), (Min, 255.0)] {
            y = b.binary_scalar(op, y, number)?;
        }
        b.cast(y, U8)
    };
    assert_eq!(outcome(vec![list(F32, &halves)], &quantize).await, Ok(None));
}

#[wasm_bindgen_test]
async fn faults_in_the_data_are_errors() {
    let gather = |op: Option<Unary>| {
        move |b: &mut Builder, x: &[Value]| {
            let indices = op.map_or(Ok(x[1]), |op| b.unary(op, x[1]))?;
            b.add(Prim::Gather { axis: 0 }, &[x[0], indices])
        }
    };
    let feeds = |index| vec![list(F32, &[1.0, 2.0, 3.0]), list(I64, &[0.0, index])];
    assert_eq!(outcome(feeds(-3.0), &gather(None)).await, Ok(None));
    assert_eq!(outcome(feeds(3.0), &gather(Some(Neg))).await, Ok(None));
    assert!(outcome(feeds(3.0), &gather(None)).await.unwrap_err().contains("index 3 is out of range"));
    assert!(outcome(feeds(2f64.powi(32)), &gather(Some(Neg))).await.unwrap_err().contains("out of range"));
    let divide = |b: &mut Builder, x: &[Value]| b.binary(Binary::Div, x[0], x[1]);
    assert!(outcome(pairs(I32, &[1.0], &[0.0]), &divide).await.unwrap_err().contains("division by zero"));
}

#[wasm_bindgen_test]
async fn values_that_webnn_would_get_wrong_move_the_node() {
    let divide = |b: &mut Builder, x: &[Value]| b.binary(Binary::Div, x[0], x[1]);
    assert!(outcome(pairs(I64, &[2f64.powi(40)], &[3.0]), &divide).await.unwrap().unwrap().contains("32-bit"));
    assert!(outcome(pairs(I32, &[i32::MIN.into()], &[-1.0]), &divide).await.unwrap().is_some());
    assert!(outcome(vec![list(F32, &[1e10])], &|b, x| b.unary(Sin, x[0])).await.unwrap().unwrap().contains("angles"));
}
