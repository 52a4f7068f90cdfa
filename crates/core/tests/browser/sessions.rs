use crate::{assert_refused, js, json};
use js_sys::{Array, Uint8Array};
use wasm_bindgen::prelude::*;
use wasm_bindgen_test::wasm_bindgen_test;
use weft_core::{InferenceSession, Intake, Model};
use weft_onnx::write::{BOOL, FLOAT, INT64};
use weft_onnx::{Data, Graph, Node, Tensor};

fn load(graph: Graph) -> InferenceSession {
    let bytes = Uint8Array::from(&weft_onnx::Model::new(17, graph).to_onnx()[..]);
    InferenceSession::create(Model::new(&bytes).unwrap(), &JsValue::UNDEFINED).unwrap()
}

fn list(expression: &str) -> Array {
    js(expression).into()
}

const NEGATED_ONE: &str = r#"[{"type":"float32","dims":[1],"data":{"0":-1}}]"#;
const ONE: &str = "{type: 'float32', dims: [1], data: Float32Array.of(1)}";

#[wasm_bindgen_test]
fn a_short_run_answers_at_once() {
    let mut session =
        load(Graph::default().input("x", FLOAT, &[-1]).node(Node::new("Neg", &["x"], &["y"])).output("y"));
    assert!(
        json(&session.describe().unwrap()).contains(r#"{"name":"x","isTensor":true,"type":"float32","shape":[""]}"#)
    );
    let mut run = |feeds: &str, fetch| session.run(&list(feeds), &[fetch], None, f64::INFINITY, false, false);
    assert_refused(run("[]", 0), "1 inputs, not 0");
    assert_refused(run(&format!("[{ONE}]"), 1), "not an output");
    assert_refused(run("[{type: 'float', dims: [], data: []}]", 0), "input \"x\": type must be one of");
    assert_eq!(json(&run(&format!("[{ONE}]"), 0).unwrap().unwrap()), NEGATED_ONE);
}

#[wasm_bindgen_test]
fn a_long_run_waits_to_be_resumed_or_cancelled() {
    let body = Graph::default().input("turn", INT64, &[]).input("go", BOOL, &[]).input("before", FLOAT, &[1]);
    let body = body.node(Node::new("Neg", &["before"], &["after"])).output("go").output("after");
    let flip = Node::new("Loop", &["turns", "", "x"], &["y"]).with("body", body);
    let mut session = load(Graph::default().input("turns", INT64, &[]).input("x", FLOAT, &[1]).node(flip).output("y"));
    let feeds = |turns: u64| list(&format!("[{{type: 'int64', dims: [], data: BigInt64Array.of({turns}n)}}, {ONE}]"));

    assert!(session.run(&feeds(1 << 60), &[0], None, 0.0, false, false).unwrap().is_none());
    assert_refused(session.run(&feeds(1), &[0], None, 0.0, false, false), "in the middle of a run");
    session.cancel();
    assert_refused(session.resume(), "no run to resume");

    let mut outputs = session.run(&feeds(101), &[0], None, 0.0, true, false).unwrap();
    while outputs.is_none() {
        outputs = session.resume().unwrap();
    }
    assert_eq!(json(&outputs.unwrap()), NEGATED_ONE);
    assert!(json(&session.take_steps().unwrap()).contains(r#""opType":"Neg""#));
}

fn poured(mut intake: Intake, bytes: &[u8], random: &mut fastrand::Rng) -> Intake {
    let (most, mut rest) = (random.choice([3, 500, 50_000]).unwrap(), bytes);
    while !rest.is_empty() {
        intake.push(&rest.split_off(..random.usize(..=most).min(rest.len())).unwrap().into());
    }
    intake
}

#[wasm_bindgen_test]
fn streamed_weights_arrive_whole_however_the_files_are_cut() {
    const COUNT: usize = 5000;
    let ramp = |from: usize| Vec::from_iter((from..from + COUNT).map(|value| value as f32));
    let outside = |name: &str, first: usize| {
        let data = Data::External { location: "w".into(), offset: 4 * first as u64, length: Some(4 * COUNT as u64) };
        Tensor { data, ..Tensor::floats(name, &[COUNT as i64], &ramp(0)) }
    };
    // Of the external ones, two coincide and two overlap.
    let firsts = [("a", 7), ("b", 7), ("c", 100), ("d", 6000)];
    let graph = Graph::default().initializer(Tensor::floats("own", &[COUNT as i64], &ramp(3))).output("own");
    let graph = firsts.iter().fold(graph, |graph, &(name, first)| graph.initializer(outside(name, first)).output(name));
    let model = weft_onnx::Model::new(17, graph).to_onnx();
    let external: Vec<u8> = (0..11_003).flat_map(|value| (value as f32).to_le_bytes()).collect();

    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..8 {
        let mut parsed = Model::from_intake(poured(Intake::for_model(), &model, &mut random)).unwrap();
        parsed.add_intake("w".into(), poured(parsed.intake_for("w"), &external, &mut random));
        let mut session = InferenceSession::create(parsed, &JsValue::UNDEFINED).unwrap();
        let outputs = session.run(&Array::new(), &[0, 1, 2, 3, 4], None, f64::INFINITY, false, false).unwrap().unwrap();
        for (output, first) in outputs.iter().zip([3, 7, 7, 100, 6000]) {
            let data = js_sys::Float32Array::from(js_sys::Reflect::get(&output, &"data".into()).unwrap());
            assert!(data.to_vec() == ramp(first));
        }
        let cut = &model[..random.usize(100..4 * COUNT)];
        assert_refused(Model::from_intake(poured(Intake::for_model(), cut, &mut random)), "truncated");
    }
}

#[wasm_bindgen_test]
fn an_empty_or_detached_file_is_refused() {
    assert_refused(Model::new(&Uint8Array::new_with_length(0)), "empty");
    let bytes = Uint8Array::from(
        &weft_onnx::Model::new(17, Graph::default().input("x", FLOAT, &[1]).output("x")).to_onnx()[..],
    );
    let model = Model::new(&bytes).unwrap();
    js_sys::Function::from(js("(bytes) => bytes.buffer.transfer()")).call1(&bytes, &bytes).unwrap();
    assert_refused(InferenceSession::create(model, &JsValue::UNDEFINED), "detached");
}
