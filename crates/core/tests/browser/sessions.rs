use crate::{assert_refused, js, json};
use js_sys::{Array, Uint8Array};
use wasm_bindgen::convert::TryFromJsValue;
use wasm_bindgen::prelude::*;
use wasm_bindgen_test::wasm_bindgen_test;
use weft_core::{Devices, InferenceSession, Model, Task};
use weft_onnx::write::{BOOL, FLOAT, INT64};
use weft_onnx::{Data, Graph, Node, Tensor};

fn create(model: Model) -> Result<InferenceSession, JsError> {
    let session = InferenceSession::create(model, &JsValue::UNDEFINED, &Devices::new(), js("() => {}").into())?;
    Ok(InferenceSession::try_from_js_value(session).unwrap())
}

fn load(graph: Graph) -> InferenceSession {
    let bytes = Uint8Array::from(&weft_onnx::Model::new(17, graph).to_onnx()[..]);
    create(Model::new(&Array::of1(&bytes), false).unwrap()).unwrap()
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
    let mut run = |feeds: &str, fetch| session.run(list(feeds), vec![fetch], None, f64::INFINITY, false, false);
    assert_refused(run("[]", 0), "1 inputs, not 0");
    assert_refused(run(&format!("[{ONE}]"), 1), "not an output");
    assert_refused(run("[{type: 'float', dims: [], data: []}]", 0), "input \"x\": type must be one of");
    assert_eq!(json(&run(&format!("[{ONE}]"), 0).unwrap()), NEGATED_ONE);
}

#[wasm_bindgen_test]
fn a_long_run_waits_to_be_polled_or_cancelled() {
    let body = Graph::default().input("turn", INT64, &[]).input("go", BOOL, &[]).input("before", FLOAT, &[1]);
    let body = body.node(Node::new("Neg", &["before"], &["after"])).output("go").output("after");
    let flip = Node::new("Loop", &["turns", "", "x"], &["y"]).with("body", body);
    let mut session = load(Graph::default().input("turns", INT64, &[]).input("x", FLOAT, &[1]).node(flip).output("y"));
    let feeds = |turns: u64| list(&format!("[{{type: 'int64', dims: [], data: BigInt64Array.of({turns}n)}}, {ONE}]"));
    let task_of = |started: Result<JsValue, JsError>| Task::try_from_js_value(started.unwrap()).unwrap();

    let mut task = task_of(session.run(feeds(1 << 60), vec![0], None, 0.0, false, false));
    assert_refused(session.run(feeds(1), vec![0], None, 0.0, false, false), "in the middle of a run");
    session.cancel();
    assert_refused(task.poll(), "cancelled");

    let mut task = task_of(session.run(feeds(101), vec![0], None, 0.0, true, false));
    let outputs = std::iter::repeat_with(|| task.poll().unwrap()).find(|result| !result.is_undefined());
    assert_eq!(json(&outputs.unwrap()), NEGATED_ONE);
    assert!(json(&session.take_steps().unwrap()).contains(r#""opType":"Neg""#));
}

fn chunks(bytes: &[u8], random: &mut fastrand::Rng) -> Array {
    let (most, mut rest, chunks) = (random.choice([9, 500, 50_000]).unwrap(), bytes, Array::new());
    while !rest.is_empty() {
        chunks.push(&Uint8Array::from(rest.split_off(..random.usize(..=most).min(rest.len())).unwrap()));
    }
    chunks
}

#[wasm_bindgen_test]
fn weights_arrive_whole_however_the_files_are_cut_and_owned_chunks_are_freed() {
    const COUNT: usize = 9000;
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
    let external: Vec<u8> = (0..15_003).flat_map(|value| (value as f32).to_le_bytes()).collect();

    let mut random = fastrand::Rng::with_seed(1);
    for is_owned in [false, true].repeat(4) {
        let mut parsed = Model::new(&chunks(&model, &mut random), is_owned).unwrap();
        let weights = chunks(&external, &mut random);
        parsed.add_file("w".into(), &weights, is_owned);
        let mut session = create(parsed).unwrap();
        let left: u32 = weights.iter().map(|chunk| Uint8Array::from(chunk).length()).sum();
        assert_eq!(left as usize, if is_owned { 0 } else { external.len() });
        let outputs =
            Array::from(&session.run(Array::new(), (0..5).collect(), None, f64::INFINITY, false, false).unwrap());
        for (output, first) in outputs.iter().zip([3, 7, 7, 100, 6000]) {
            let data = js_sys::Float32Array::from(js_sys::Reflect::get(&output, &"data".into()).unwrap());
            assert!(data.to_vec() == ramp(first));
        }
        let cut = &model[..random.usize(100..4 * COUNT)];
        assert_refused(Model::new(&chunks(cut, &mut random), is_owned), "truncated");
    }
}

#[wasm_bindgen_test]
fn an_empty_or_detached_file_is_refused() {
    assert_refused(Model::new(&Array::new(), false), "empty");
    let bytes = Uint8Array::from(
        &weft_onnx::Model::new(17, Graph::default().input("x", FLOAT, &[1]).output("x")).to_onnx()[..],
    );
    let model = Model::new(&Array::of1(&bytes), false).unwrap();
    js_sys::Function::from(js("(bytes) => bytes.buffer.transfer()")).call1(&bytes, &bytes).unwrap();
    assert_refused(create(model), "detached");
}
