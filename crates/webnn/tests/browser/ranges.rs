//! Sums that are long for float32, and values that are large for float16.

use crate::drafts::plain;
use crate::special_values::Build;
use crate::{modest, open, provider, session};
use wasm_bindgen::JsValue;
use wasm_bindgen_test::wasm_bindgen_test;
use weft_graph::Binary::{Add, Div, Mul, Pow};
use weft_graph::DType::{F16, F32};
use weft_graph::{Builder, DType, Fact, Pooling, Prim, Reduction, Tensor, Unary, Window};

/// Checks that WebNN computes all of `build` from an `x` of `dtype`, to within `tolerance` times the largest result that
/// the reference gives in float64.
async fn check(what: &str, provider: &JsValue, x: &Tensor, tolerance: f64, build: Build<'_>) {
    let graph_of = |dtype: DType| {
        let mut b = Builder::default();
        let input = b.input(Fact::fixed(dtype, x.shape()));
        let output = build(&mut b, &[input]).unwrap();
        b.finish(vec![output])
    };
    let wide = Tensor::from_floats(DType::F64, x.shape(), &x.to_floats().unwrap()).unwrap();
    let expected = plain::run(&graph_of(DType::F64), vec![wide]).unwrap().remove(0);
    let mut session = session(&graph_of(x.dtype()), &open(provider).await).await;
    let got = session.run(vec![x.clone()], &[0], &()).await.unwrap().remove(0);
    let got = Tensor::from_floats(DType::F64, got.shape(), &got.to_floats().unwrap()).unwrap();
    assert_eq!(plain::difference(&got, &expected, tolerance * plain::reach(&expected)), None, "{what}");
    assert!(session.placements().iter().all(|place| place.reason.is_none()), "{what} left WebNN");
}

#[wasm_bindgen_test]
async fn long_sums_stay_accurate() {
    // Terms that all round the same way are the worst for a running total. The sizes are prime.
    let shape = [1, 2, 307, 311];
    let values: Vec<f64> = (0..shape.iter().product()).map(|at: usize| [2.1, 2.3, 2.6][at % 3]).collect();
    let x = Tensor::from_floats(F32, &shape, &values).unwrap();
    let pool = |kernel: [usize; 2]| Prim::Pool {
        op: Pooling::Average { count_padding: false },
        kernel: kernel.to_vec(),
        window: Window::default(),
        ceil: false,
    };
    let builds: [(&str, Build); 7] = [
        ("sum", &|b, x| b.reduce(Reduction::Sum, x[0], &[1, 2, 3], false)),
        ("mean", &|b, x| b.reduce(Reduction::Mean, x[0], &[2, 3], false)),
        ("sum over axes that lie apart", &|b, x| {
            let apart = b.reshape_to(x[0], &[307, 2, 311])?;
            let squares = b.binary(Mul, apart, apart)?;
            b.reduce(Reduction::Sum, squares, &[0, 2], true)
        }),
        ("instance norm", &|b, x| b.add(Prim::Norm { axis: 2, epsilon: 1e-5, center: true }, x)),
        ("root mean square", &|b, x| b.add(Prim::Norm { axis: 1, epsilon: 1e-5, center: false }, x)),
        ("pool of all", &|b, x| b.add(pool([307, 311]), x)),
        ("pool of nearly all", &|b, x| b.add(pool([306, 311]), x)),
    ];
    for (what, build) in builds {
        check(what, &provider("{}"), &x, 5e-5, build).await;
    }
}

#[wasm_bindgen_test]
async fn float16_may_overflow_on_the_way_to_a_step_that_shrinks_it() {
    let values: Vec<f64> = (0..600).map(|at| f64::from(200 + at * 7 % 400)).collect();
    let x = Tensor::from_floats(F16, &[2, 300], &values).unwrap();
    // Too many weights to be converted while lowering.
    let project = |b: &mut Builder, x, weight: f64| {
        let weights: Vec<f64> = (0..300 * 220).map(|at| weight * f64::from(1 + at % 7)).collect();
        let weights = b.constant(Tensor::from_floats(b.dtype(x), &[300, 220], &weights)?);
        b.add(Prim::MatMul, &[x, weights])
    };
    let builds: [(&str, Build); 4] = [
        ("square, then weights", &|b, x| b.binary(Mul, x[0], x[0]).and_then(|y| project(b, y, 2f64.powi(-14)))),
        ("mean of squares, then root", &|b, x| {
            let squares = b.binary_scalar(Pow, x[0], 2.0)?;
            let mean = b.reduce(Reduction::Mean, squares, &[1], false)?;
            b.unary(Unary::Sqrt, mean)
        }),
        ("sum, then quotient", &|b, x| b.reduce(Reduction::Sum, x[0], &[1], true).and_then(|y| b.binary(Div, x[0], y))),
        ("gate, weights, then norm", &|b, x| {
            let gated = b.binary(Mul, x[0], x[0])?;
            let projected = project(b, gated, 1.0)?;
            let raised = b.binary_scalar(Add, projected, 1.0)?;
            b.add(Prim::Norm { axis: -1, epsilon: 1e-5, center: false }, &[raised])
        }),
    ];
    for provider in [provider("{}"), provider(r#"{ "deviceType": "npu" }"#), modest().await] {
        for (what, build) in builds {
            check(what, &provider, &x, 1e-3, build).await;
        }
    }
    let scaled: Build = &|b, x| project(b, x[0], 1.0).and_then(|y| b.binary_scalar(Div, y, 1024.0));
    check("weights, then quotient", &provider("{}"), &x, 1e-3, scaled).await;
}
