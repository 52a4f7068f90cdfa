use crate::{assert_refused, js, json};
use js_sys::{Array, Uint8Array};
use wasm_bindgen::prelude::*;
use wasm_bindgen_test::wasm_bindgen_test;
use weft_core::{InferenceSession, Model};
use weft_onnx::write::{BOOL, FLOAT, INT64};
use weft_onnx::{Graph, Node};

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
    let mut run = |feeds: &str, fetch| session.run(&list(feeds), &[fetch], None, f64::INFINITY, false);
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

    assert!(session.run(&feeds(1 << 60), &[0], None, 0.0, false).unwrap().is_none());
    assert_refused(session.run(&feeds(1), &[0], None, 0.0, false), "in the middle of a run");
    session.cancel();
    assert_refused(session.resume(), "no run to resume");

    let mut outputs = session.run(&feeds(101), &[0], None, 0.0, true).unwrap();
    while outputs.is_none() {
        outputs = session.resume().unwrap();
    }
    assert_eq!(json(&outputs.unwrap()), NEGATED_ONE);
    assert!(json(&session.take_steps().unwrap()).contains(r#""opType":"Neg""#));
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
