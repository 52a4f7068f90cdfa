//! Subgraphs and sequences, beyond what the conformance cases reach.

mod common;

use common::*;
use weft_engine::DType;
use weft_onnx::write::{BOOL, FLOAT, INT64};
use weft_onnx::{Graph, Model, Node, Tensor, Type};

fn body(inputs: &[&str], nodes: impl IntoIterator<Item = Node>, outputs: &[&str]) -> Graph {
    let graph = inputs.iter().fold(Graph::default(), |graph, input| graph.typed_input(input, Type::Undeclared));
    outputs.iter().fold(nodes.into_iter().fold(graph, Graph::node), |graph, output| graph.output(output))
}

fn branches(then: Node, otherwise: Node) -> Node {
    let [then, otherwise] = [then, otherwise].map(|node| body(&[], [node], &["result"]));
    Node::new("If", &["flag"], &["y"]).with("then_branch", then).with("else_branch", otherwise)
}

fn flag(value: bool) -> weft_engine::Tensor {
    weft_engine::Tensor::from_slice(DType::Bool, &[], &[u8::from(value)]).unwrap()
}

#[test]
fn branches_read_different_outer_values_even_ones_defined_later() {
    let choice = branches(Node::new("Abs", &["negated"], &["result"]), Node::new("Add", &["x", "w"], &["result"]));
    let graph = body(&[], [choice, Node::new("Neg", &["x"], &["negated"])], &["y"]);
    let graph =
        graph.input("flag", BOOL, &[]).input("x", FLOAT, &[1]).initializer(Tensor::floats("w", &[2], &[1.0, 2.0]));
    let (model, x) = (Model::new(17, graph), floats(&[1], &[3.0]));
    assert_eq!(run(&model, &[flag(true), x.clone()]).unwrap(), [floats(&[1], &[3.0])]);
    assert_eq!(run(&model, &[flag(false), x]).unwrap(), [floats(&[2], &[4.0, 5.0])]);
}

#[test]
fn a_branch_that_cannot_run_on_these_shapes_fails_only_when_taken() {
    let with = |then: Node| {
        let graph = body(&[], [branches(then, Node::new("Neg", &["x"], &["result"]))], &["y"]);
        Model::new(11, graph.input("flag", BOOL, &[]).input("x", FLOAT, &[2]))
    };
    let model = with(Node::new("Squeeze", &["x"], &["result"]).with("axes", vec![0]).named("drop"));
    let x = floats(&[2], &[1.0, 2.0]);
    assert_eq!(run(&model, &[flag(false), x.clone()]).unwrap(), [floats(&[2], &[-1.0, -2.0])]);
    assert_refused(run(&model, &[flag(true), x]), &["drop", "squeeze"]);
    assert_refused(load(&with(Node::new("Neg", &["ghost"], &["result"]))), &["ghost"]);
}

fn looping(step: Node, scanned: &[&str]) -> Model {
    let turn = body(&["turn", "go", "held"], [step], &[&["go", "next"], scanned].concat());
    let outputs = &["y", "stacked"][..1 + scanned.len()];
    let graph = body(&[], [Node::new("Loop", &["turns", "", "x"], outputs).with("body", turn)], outputs);
    Model::new(11, graph.input("turns", INT64, &[]).input("x", FLOAT, &[1]))
}

#[test]
fn a_carried_value_may_grow_in_size_or_in_rank() {
    let feeds = |turns| [ints(&[], &[turns]), floats(&[1], &[7.0])];
    let longer = looping(Node::new("Concat", &["held", "x"], &["next"]).with("axis", 0), &["turn"]);
    assert_eq!(run(&longer, &feeds(2)).unwrap(), [floats(&[3], &[7.0; 3]), ints(&[2], &[0, 1])]);
    assert_eq!(run(&longer, &feeds(0)).unwrap(), [floats(&[1], &[7.0]), ints(&[0], &[])]);
    let deeper = looping(Node::new("Unsqueeze", &["held"], &["next"]).with("axes", vec![0]), &[]);
    assert_eq!(run(&deeper, &feeds(3)).unwrap(), [floats(&[1; 4], &[7.0])]);
    assert_refused(run(&deeper, &feeds(40)), &["rank"]);
}

#[test]
fn loops_nested_to_the_limit_load_though_each_must_be_built_twice() {
    let mut inner = Node::new("Identity", &["grown"], &["next"]);
    for _ in 0..30 {
        let grow = Node::new("Concat", &["held", "x"], &["grown"]).with("axis", 0);
        let turn = body(&["turn", "go", "held"], [grow, inner], &["go", "next"]);
        inner = Node::new("Loop", &["turns", "", "x"], &["next"]).with("body", turn);
    }
    let model = Model::new(17, body(&[], [inner], &["next"]).input("turns", INT64, &[]).input("x", FLOAT, &[1]));
    assert_eq!(run(&model, &[ints(&[], &[1]), floats(&[1], &[7.0])]).unwrap(), [floats(&[2], &[7.0; 2])]);
}

#[test]
fn ifs_nest_to_the_limit_and_no_further() {
    let nested = |depth: usize| {
        let wrap = |inner: Node, _| {
            let [then, otherwise] = [inner, Node::new("Abs", &["x"], &["y"])].map(|node| body(&[], [node], &["y"]));
            Node::new("If", &["flag"], &["y"]).with("then_branch", then).with("else_branch", otherwise)
        };
        let graph = body(&[], [(0..depth).fold(Node::new("Neg", &["x"], &["y"]), wrap)], &["y"]);
        Model::new(17, graph.input("flag", BOOL, &[]).input("x", FLOAT, &[1]))
    };
    assert_eq!(run(&nested(32), &[flag(true), floats(&[1], &[3.0])]).unwrap(), [floats(&[1], &[-3.0])]);
    assert_refused(load(&nested(33)), &["limit is 32"]);
}

#[test]
fn a_counted_loop_that_must_collect_too_much_is_refused_on_its_first_turn() {
    // A second turn would fail in another way.
    let steps = [Node::new("Gather", &["x", "turn"], &["row"])];
    let repeat = Node::new("Loop", &["turns", ""], &["y"]).with("body", body(&["turn", "go"], steps, &["go", "row"]));
    let model = Model::new(17, body(&[], [repeat], &["y"]).input("turns", INT64, &[]).input("x", FLOAT, &[1, -1]));
    let attempt = |turns, width| run(&model, &[ints(&[], &[turns]), floats(&[1, width], &vec![0.0; width])]);
    assert_refused(attempt((1 << 22) + 1, 1), &["turns", "4194304"]);
    assert_refused(attempt(1 << 20, 1024), &["too large"]);
    assert_refused(attempt(1 << 22, 1), &["index 1"]);
}

fn running_sum() -> Graph {
    body(&["sum", "item"], [Node::new("Add", &["sum", "item"], &["next"])], &["next", "next"])
}

#[test]
fn scan_follows_axes_and_directions() {
    let scan = Node::new("Scan", &["start", "x"], &["last", "sums"])
        .with("body", running_sum())
        .with("num_scan_inputs", 1)
        .with("scan_input_axes", vec![-1])
        .with("scan_input_directions", vec![1])
        .with("scan_output_axes", vec![1])
        .with("scan_output_directions", vec![1]);
    let graph = body(&[], [scan], &["last", "sums"]).input("start", FLOAT, &[2]).input("x", FLOAT, &[2, -1]);
    let feeds = [floats(&[2], &[0.0; 2]), floats(&[2, 3], &[1.0, 2.0, 3.0, 10.0, 20.0, 30.0])];
    let sums = floats(&[2, 3], &[6.0, 5.0, 3.0, 60.0, 50.0, 30.0]);
    assert_eq!(run(&Model::new(11, graph), &feeds).unwrap(), [floats(&[2], &[6.0, 60.0]), sums]);
}

#[test]
fn scan_8_reverses_each_row_within_its_own_length() {
    let scan = Node::new("Scan", &["lengths", "start", "x"], &["last", "sums"]).with("body", running_sum());
    let graph = body(&[], [scan.with("num_scan_inputs", 1).with("directions", vec![1])], &["last", "sums"]);
    let graph = graph.input("lengths", INT64, &[2]).input("start", FLOAT, &[2]).input("x", FLOAT, &[2, 3]);
    let feeds = [ints(&[2], &[3, 2]), floats(&[2], &[0.0; 2]), floats(&[2, 3], &[1.0, 2.0, 3.0, 10.0, 20.0, 30.0])];
    let sums = floats(&[2, 3], &[3.0, 5.0, 6.0, 20.0, 30.0, 0.0]);
    assert_eq!(run(&Model::new(8, graph), &feeds).unwrap(), [floats(&[2], &[6.0, 30.0]), sums]);
}

#[test]
fn a_sequence_is_split_edited_mapped_and_joined() {
    let scale = body(&["item"], [Node::new("Mul", &["item", "first"], &["scaled"])], &["scaled"]);
    let nodes = [
        Node::new("SplitToSequence", &["x"], &["items"]).with("keepdims", 0),
        Node::new("SequenceAt", &["items", "place"], &["first"]),
        Node::new("SequenceErase", &["items"], &["fewer"]),
        Node::new("SequenceInsert", &["fewer", "first", "place"], &["edited"]),
        Node::new("SequenceMap", &["edited"], &["mapped"]).with("body", scale),
        Node::new("ConcatFromSequence", &["mapped"], &["y"]).with("axis", 0).with("new_axis", 1),
        Node::new("SequenceLength", &["items"], &["length"]),
    ];
    let model = Model::new(17, body(&[], nodes, &["y", "length"]).input("x", FLOAT, &[-1]).input("place", INT64, &[]));
    let x = floats(&[3], &[2.0, 3.0, 4.0]);
    assert_eq!(run(&model, &[x.clone(), ints(&[], &[0])]).unwrap(), [floats(&[3], &[4.0, 4.0, 6.0]), ints(&[], &[3])]);
    assert_refused(run(&model, &[x, ints(&[], &[3])]), &["SequenceAt", "position 3"]);
}

#[test]
fn a_loop_collects_into_a_sequence_that_enters_as_an_optional() {
    let steps = [
        Node::new("OptionalGetElement", &["held"], &["list"]),
        Node::new("SequenceInsert", &["list", "turn"], &["next"]),
    ];
    let nodes = [
        Node::new("SequenceEmpty", &[], &["none"]).with("dtype", INT64),
        Node::new("Optional", &["none"], &["maybe"]),
        Node::new("Loop", &["turns", "", "maybe"], &["all"])
            .with("body", body(&["turn", "go", "held"], steps, &["go", "next"])),
        Node::new("ConcatFromSequence", &["all"], &["y"]).with("axis", 0).with("new_axis", 1),
    ];
    let model = Model::new(18, body(&[], nodes, &["y"]).input("turns", INT64, &[]));
    assert_eq!(run(&model, &[ints(&[], &[3])]).unwrap(), [ints(&[3], &[0, 1, 2])]);
    assert_refused(run(&model, &[ints(&[], &[0])]), &["ConcatFromSequence", "empty"]);
}
