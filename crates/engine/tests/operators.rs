//! What the conformance cases cannot show of the basic operators: their errors, and the random ones' distributions.

mod common;

use common::*;
use weft_engine::{DType, Tensor};
use weft_onnx::{Graph, Model, Node, Type};

/// A model of one node that is named "subject", and whose inputs have the types of `feeds` and no declared shapes.
fn model(mut node: Node, feeds: &[Tensor]) -> Model {
    node.inputs = (0..feeds.len()).map(|index| format!("x{index}")).collect();
    let mut graph = node.outputs.iter().fold(Graph::default(), |graph, output| graph.output(output));
    for (name, feed) in node.inputs.iter().zip(feeds) {
        let data_type = (1..).find(|&code| DType::from_onnx(code) == Some(feed.dtype())).unwrap();
        graph = graph.typed_input(name, Type::Tensor { data_type, shape: None });
    }
    Model::new(26, graph.node(node.named("subject")))
}

fn node(op_type: &str) -> Node {
    Node::new(op_type, &[], &["y"])
}

fn apply(node: Node, feeds: &[Tensor]) -> Result<Vec<Tensor>, String> {
    run(&model(node, feeds), feeds)
}

fn zeros(shape: &[usize]) -> Tensor {
    Tensor::zeros(DType::F32, shape).unwrap()
}

fn list(values: &[i64]) -> Tensor {
    ints(&[values.len()], values)
}

fn text(value: String) -> Tensor {
    Tensor::from_strings(&[1], vec![value]).unwrap()
}

#[test]
fn bad_inputs_are_errors_that_name_the_node_and_the_cause() {
    let halves = || Node::new("Split", &[], &["a", "b"]);
    let einsum = |equation: &str| node("Einsum").with("equation", equation);
    let cases = [
        (node("Div"), vec![list(&[1, 2]), list(&[1, 0])], "division by zero"),
        (node("Mod"), vec![list(&[1]), list(&[0])], "division by zero"),
        (node("Add"), vec![zeros(&[2]), zeros(&[3])], "broadcast"),
        (node("Add"), vec![zeros(&[1]), list(&[1])], "int64"),
        (node("Gather"), vec![zeros(&[2]), list(&[-3])], "out of range"),
        (node("Gather"), vec![zeros(&[0]), list(&[0])], "out of range"),
        (node("GatherElements"), vec![zeros(&[2]), list(&[1 << 32])], "out of range"),
        (node("GatherND"), vec![zeros(&[2, 2]), list(&[0, i64::MIN])], "out of range"),
        (node("ScatterND"), vec![zeros(&[2]), ints(&[1, 1], &[2]), zeros(&[1])], "out of range"),
        (node("ReverseSequence"), vec![zeros(&[2, 1]), list(&[3])], "out of range"),
        (node("TensorScatter"), vec![zeros(&[1, 2, 1]), zeros(&[1, 2, 1]), list(&[1])], "out of range"),
        (node("DeformConv"), vec![zeros(&[1, 1, 2, 3]), zeros(&[1, 1, 1, 1]), zeros(&[1, 2, 3, 2])], "the offsets"),
        (halves(), vec![zeros(&[5]), list(&[2, 2])], "reshape"),
        (halves().with("num_outputs", 3), vec![zeros(&[6])], "num_outputs"),
        (node("Tile"), vec![zeros(&[2, 2]), list(&[2])], "a repeat for each axis"),
        (node("Tile"), vec![zeros(&[2]), list(&[1 << 40])], "too large"),
        (node("Expand"), vec![text("long".repeat(1 << 16)), list(&[1 << 16])], "too large"),
        (node("Pad"), vec![zeros(&[3]), list(&[-2, -2])], "remove more"),
        (node("Pad").with("mode", "mirror"), vec![zeros(&[3]), list(&[1, 1])], "mirror"),
        (node("Range"), vec![list(&[0]), list(&[5]), list(&[0])], "zero"),
        (node("TopK"), vec![zeros(&[2]), list(&[3])], "k is 3"),
        (node("Cast").with("to", 1), vec![text("seven".into())], "seven"),
        (node("BitCast").with("to", 7), vec![zeros(&[2])], "int64"),
        (einsum("ab,bc"), vec![zeros(&[2, 3]), zeros(&[2, 3])], "summed axis"),
        (einsum("aa"), vec![zeros(&[2, 3])], "repeated label"),
        (einsum("ab->c"), vec![zeros(&[2, 3])], "\"c\""),
        (einsum("a.é"), vec![zeros(&[2, 3])], "not a term"),
        (node("Det"), vec![zeros(&[2, 3])], "square"),
        (node("DFT"), vec![zeros(&[1, 4, 3])], "size 1 or 2"),
        (node("DFT"), vec![zeros(&[1, 4, 1]), list(&[1 << 30])], "too large"),
        (node("Relu").with("alpha", 0.5), vec![zeros(&[1])], "alpha"),
    ];
    for (node, feeds, cause) in cases {
        assert_refused(apply(node, &feeds), &["subject", cause]);
    }
}

#[test]
fn the_one_overflowing_integer_division_wraps() {
    let feeds = [ints(&[1, 1], &[i64::MIN]), list(&[-1])];
    assert_eq!(apply(node("Div"), &feeds).unwrap(), [ints(&[1, 1], &[i64::MIN])]);
    assert_eq!(apply(node("Mod"), &feeds).unwrap(), [ints(&[1, 1], &[0])]);
}

#[test]
fn a_list_with_no_elements_joins_a_tensor_of_any_rank() {
    let join = Node::new("Concat", &["nothing", "x"], &["y"]).with("axis", 1);
    let graph = Graph::default().input("x", 1, &[1, 2]).initializer(weft_onnx::Tensor::floats("nothing", &[0], &[]));
    let x = floats(&[1, 2], &[1.0, 2.0]);
    assert_eq!(run(&Model::new(13, graph.node(join).output("y")), std::slice::from_ref(&x)).unwrap(), [x]);
}

#[test]
fn casts_to_a_bare_exponent_round_as_asked() {
    for (mode, powers) in [("up", [2.0, 2.0, 4.0]), ("down", [1.0, 1.0, 4.0]), ("nearest", [1.0, 2.0, 4.0])] {
        let narrow = Node::new("Cast", &["x"], &["narrow"]).with("to", 24).with("round_mode", mode);
        let graph = Graph::default().input("x", 1, &[3]).node(narrow);
        let graph = graph.node(Node::new("Cast", &["narrow"], &["y"]).with("to", 1)).output("y");
        assert_eq!(run(&Model::new(24, graph), &[floats(&[3], &[1.4, 1.5, 4.0])]).unwrap(), [floats(&[3], &powers)]);
    }
}

const SAMPLES: usize = 20_001;

#[track_caller]
fn assert_moments(node: Node, feeds: &[Tensor], mean: f64, deviation: f64) {
    let values =
        apply(node.with("seed", 3.0), feeds).map_or_else(|error| panic!("{error}"), |y| y[0].to_floats().unwrap());
    assert_eq!(values.len(), SAMPLES);
    let average = |term: &dyn Fn(f64) -> f64| values.iter().map(|&value| term(value)).sum::<f64>() / SAMPLES as f64;
    let found = [average(&|value| value), average(&|value| (value - mean).powi(2)).sqrt()];
    assert!((found[0] - mean).abs().max((found[1] - deviation).abs()) < 0.03 * deviation, "{found:?}");
}

#[test]
fn random_operators_have_their_distributions() {
    let filled = |value: f32| floats(&[SAMPLES], &vec![value; SAMPLES]);
    let shape = vec![SAMPLES as i64];
    assert_moments(
        node("RandomNormal").with("shape", shape.clone()).with("mean", 5.0).with("scale", 2.0),
        &[],
        5.0,
        2.0,
    );
    assert_moments(node("RandomNormalLike").with("dtype", 10), &[filled(9.0)], 0.0, 1.0);
    assert_moments(
        node("RandomUniform").with("shape", shape).with("low", -2.0).with("high", 4.0),
        &[],
        1.0,
        3f64.sqrt(),
    );
    assert_moments(node("RandomUniformLike"), &[filled(9.0)], 0.5, 12f64.sqrt().recip());
    assert_moments(node("Bernoulli"), &[filled(0.2)], 0.2, 0.4);
    let logits = floats(&[1, 3], &[100.0, f32::NEG_INFINITY, 100.0 + 4f32.ln()]);
    assert_moments(node("Multinomial").with("sample_size", SAMPLES as i64), &[logits], 1.6, 0.8);
    let training = Tensor::from_ints(DType::Bool, &[], &[1]).unwrap();
    assert_moments(node("Dropout"), &[filled(1.0), floats(&[], &[0.2]), training], 1.0, 0.5);
}

#[test]
fn a_seed_repeats_a_stream_across_sessions_and_each_run_continues_it() {
    let two_runs = |node: &Node| {
        let mut session = load(&model(node.clone(), &[])).unwrap();
        [(); 2].map(|()| run_session(&mut session, &[]).unwrap())
    };
    let unseeded = node("RandomUniform").with("shape", vec![4]);
    let seeded = unseeded.clone().with("seed", 1.0);
    let [first, second] = two_runs(&seeded);
    assert_ne!(first, second);
    assert_eq!(two_runs(&seeded), [first, second]);
    assert_ne!(two_runs(&unseeded), two_runs(&unseeded));
}
