//! The structure of a model: names, order, opsets, stored tensors, functions and limits.

mod common;

use common::*;
use std::rc::Rc;
use weft_engine::{DType, Files, Options, PortDim, Source};
use weft_onnx::write::{FLOAT, INT64, STRING};
use weft_onnx::{Attribute, AttributeValue, Data, Dim, Function, Graph, Model, Node, Tensor, Type, ValueInfo};

/// From `x`, a list of floats, to `y`.
fn graph(nodes: impl IntoIterator<Item = Node>) -> Graph {
    nodes.into_iter().fold(Graph::default().input("x", FLOAT, &[-1]).output("y"), Graph::node)
}

fn model(nodes: impl IntoIterator<Item = Node>) -> Model {
    Model::new(17, graph(nodes))
}

/// Gives the stored tensor back.
fn holding(tensor: Tensor) -> Model {
    Model::new(21, Graph::default().output(&tensor.name).initializer(tensor))
}

fn stored(data_type: i64, dims: &[i64], data: Data) -> Model {
    holding(Tensor { name: "table".into(), data_type, dims: dims.into(), data })
}

fn function(name: &str, inputs: &[&str], nodes: impl IntoIterator<Item = Node>) -> Function {
    let body = inputs.iter().fold(Graph::default(), |body, input| body.typed_input(input, Type::Undeclared));
    let body = nodes.into_iter().fold(body.output("y"), Graph::node);
    Function { domain: "local".into(), name: name.into(), body, ..Function::default() }
}

#[test]
fn a_long_chain_runs_when_saved_backwards() {
    let name = |index: usize| match index {
        0 => "x".into(),
        20_001 => "y".into(),
        _ => format!("v{index}"),
    };
    let nodes = (0..20_001).rev().map(|index| Node::new("Neg", &[&name(index)], &[&name(index + 1)]));
    let mut session = load(&model(nodes)).unwrap();
    assert_eq!(run_session(&mut session, &[floats(&[1], &[2.0])]).unwrap(), [floats(&[1], &[-2.0])]);
}

#[test]
fn faults_of_structure_name_the_value() {
    assert_refused(load(&model([Node::new("Add", &["x", "ghost"], &["y"]).named("sum")])), &["ghost", "sum", "Add"]);
    assert_refused(load(&model([Node::new("Neg", &["x"], &["z"])])), &["\"y\"", "not defined"]);
    assert_refused(load(&model([Node::new("Neg", &["z"], &["y"]), Node::new("Neg", &["y"], &["z"])])), &["cycle"]);
    assert_refused(load(&model([Node::new("Neg", &["x"], &["y"]), Node::new("Abs", &["x"], &["y"])])), &["twice"]);
}

#[test]
fn what_an_operator_would_ignore_is_refused() {
    let neg = || Node::new("Neg", &["x"], &["y"]);
    assert_refused(load(&model([neg().with("strength", 2)])), &["strength", "Neg"]);
    assert_refused(load(&model([Node::new("Neg", &["x", "x"], &["y"])])), &["input 1"]);
    assert_refused(load(&model([Node::new("Neg", &["x"], &["y", "z"])])), &["output 1"]);
    assert_refused(load(&model([Node::new("Elu", &["x"], &["y"]).with("alpha", "one")])), &["alpha", "float"]);
    assert!(load(&model([Node::new("Neg", &["x", ""], &["y", ""]).with("consumed_inputs", vec![0])])).is_ok());
}

#[test]
fn unsupported_operators_are_listed_together_from_everywhere() {
    let branch = Graph::default().node(Node::new("InBranch", &[], &["z"])).output("z");
    let mut model = model([
        Node::new("my.Custom", &["x"], &["a"]).named("first"),
        Node::new("If", &["a"], &["b"]).with("then_branch", branch),
        Node::new("local.F", &["b"], &["y"]),
    ]);
    model.functions.push(function("F", &["x"], [Node::new("InFunction", &["x"], &["y"])]));
    assert_refused(load(&model), &["my.Custom", "first", "InBranch", "InFunction"]);
}

#[test]
fn opsets_old_unused_and_too_new() {
    let relu = || graph([Node::new("Relu", &["x"], &["y"])]);
    assert!(load(&Model::new(6, relu()).importing("never.used", 99)).is_ok());
    assert_refused(load(&Model::new(99, relu())), &["opset 99"]);
    assert_refused(load(&Model::new(7, graph([Node::new("Scan", &["x"], &["y"])]))), &["Scan before opset 8"]);
}

#[test]
fn dimension_names_never_constrain_feeds_unless_overridden() {
    let list = || Type::Tensor { data_type: FLOAT, shape: Some(vec![Dim::Name("n".into())]) };
    let graph = Graph::default().typed_input("a", list()).typed_input("b", list()).output("y");
    let model = Model::new(17, graph.node(Node::new("Concat", &["a", "b"], &["y"]).with("axis", 0)));
    let feeds = [floats(&[1], &[1.0]), floats(&[2], &[2.0, 3.0])];
    assert_eq!(run(&model, &feeds).unwrap(), [floats(&[3], &[1.0, 2.0, 3.0])]);

    let options = Options { free_dimensions: vec![("n".into(), 2)], ..Options::default() };
    let mut fixed = load_with(&model, Files::default(), &options).unwrap();
    assert_eq!(fixed.outputs()[0].shape, Some(vec![PortDim::Fixed(4)]));
    assert_refused(run_session(&mut fixed, &feeds), &["\"a\""]);
}

#[test]
fn outputs_may_be_inputs_constants_repeats_or_wrongly_declared() {
    let mut graph = graph([Node::new("Neg", &["x"], &["y"])]).input("w", INT64, &[1]);
    graph = graph.initializer(Tensor::ints("w", &[1], &[7])).output("x").output("w").output("y");
    let stale = Type::Tensor { data_type: INT64, shape: Some(vec![Dim::Value(5); 3]) };
    graph.outputs[0] = ValueInfo { name: "y".into(), declared: stale };
    let model = Model::new(17, graph);
    let session = load(&model).unwrap();
    assert_eq!((session.inputs().len(), session.outputs()[0].dtype), (1, Some(DType::F32)));
    let (x, y) = (floats(&[1], &[1.0]), floats(&[1], &[-1.0]));
    assert_eq!(run(&model, std::slice::from_ref(&x)).unwrap(), [y.clone(), x, ints(&[1], &[7]), y]);
}

#[test]
fn stored_tensors_in_every_encoding() {
    let int4 = run(&stored(22, &[3], Data::Varints(vec![0xf1, 0x01, 0x02].into())), &[]).unwrap();
    assert_eq!(int4[0].view::<i8>(), [1, -1, 2]);
    assert_eq!(run(&stored(9, &[2], Data::Raw(vec![0, 7].into())), &[]).unwrap()[0].bytes(), [0, 1]);
    assert_eq!(run(&holding(Tensor::strings("s", &[1], &["é"])), &[]).unwrap()[0].strings(), ["é"]);
    assert_eq!(run(&holding(Tensor::strings("s", &[0], &[])), &[]).unwrap()[0].shape(), [0]);

    let sparse = |indices: Tensor| {
        let values = Box::new(Tensor::floats("table", &[2], &[5.0, 6.0]));
        run(&stored(FLOAT, &[2, 2], Data::Sparse { values, indices: Box::new(indices) }), &[])
    };
    let dense = [floats(&[2, 2], &[0.0, 5.0, 6.0, 0.0])];
    assert_eq!(sparse(Tensor::ints("", &[2], &[1, 2])).unwrap(), dense);
    assert_eq!(sparse(Tensor::ints("", &[2, 2], &[0, 1, 1, 0])).unwrap(), dense);
    assert_refused(sparse(Tensor::ints("", &[2], &[1, 4])), &["table", "index 4"]);
}

#[test]
fn bad_stored_tensors_are_named() {
    let raw = |data_type, dims: &[i64]| load(&stored(data_type, dims, Data::Raw(vec![0; 8].into())));
    assert_refused(raw(FLOAT, &[3]), &["table", "8 bytes", "12"]);
    assert_refused(raw(FLOAT, &[-2]), &["table", "-2"]);
    assert_refused(raw(FLOAT, &[1 << 20, 1 << 20]), &["table", "too large"]);
    assert_refused(raw(FLOAT, &[1; 33]), &["table", "rank 33"]);
    assert_refused(raw(STRING, &[1]), &["table", "strings"]);
    assert_refused(raw(14, &[1]), &["table", "complex"]);
}

#[test]
fn external_data_is_read_from_its_range() {
    let external = |offset| stored(INT64, &[1], Data::External { location: "w.bin".into(), offset, length: None });
    let file: Rc<dyn Source> = Rc::new([3i64.to_le_bytes(), 4i64.to_le_bytes()].concat());
    let open =
        |offset| load_with(&external(offset), Files::from_iter([("w.bin".into(), file.clone())]), &Options::default());
    assert_eq!(run_session(&mut open(8).unwrap(), &[]).unwrap(), [ints(&[1], &[4])]);
    assert_refused(open(9), &["w.bin", "truncated"]);
    assert_refused(open(u64::MAX), &["w.bin"]);
    assert_refused(load(&external(0)), &["w.bin", "table"]);
}

#[test]
fn functions_take_attributes_defaults_overloads_and_absent_inputs() {
    let passing =
        |op: &str, to: &str| Node::new(op, &["x"], &["y"]).with(to, AttributeValue::Reference("slope".into()));
    let mut leaky = function("Leaky", &["x"], [passing("LeakyRelu", "alpha")]);
    leaky.defaults.push(Attribute { name: "slope".into(), value: 0.5.into() });
    let overload =
        Function { overload: "negate".into(), ..function("Leaky", &["x"], [Node::new("Neg", &["x"], &["y"])]) };
    let outer = function("Outer", &["x"], [passing("local.Leaky", "slope")]);
    let clip = function("Clip", &["x", "low"], [Node::new("Clip", &["x", "low"], &["y"])]);
    let mut model = model([
        Node::new("local.Outer", &["x"], &["a"]),
        Node::new("local.Outer", &["a"], &["b"]).with("slope", 0.25),
        Node::new("local.Clip", &["b"], &["c"]),
        Node { overload: "negate".into(), ..Node::new("local.Leaky", &["c"], &["y"]) },
    ]);
    model.functions = vec![leaky, overload, outer, clip];
    assert_eq!(run(&model, &[floats(&[1], &[-16.0])]).unwrap(), [floats(&[1], &[2.0])]);
}

#[test]
fn functions_see_no_outer_names_and_expand_within_limits() {
    let calling = |functions| load(&Model { functions, ..model([Node::new("local.F0", &["x"], &["y"])]) });
    assert_refused(
        calling(vec![function("F0", &["a"], [Node::new("Neg", &["x"], &["y"])])]),
        &["\"x\"", "not defined"],
    );
    assert_refused(calling(vec![function("F0", &["x"], [Node::new("local.F0", &["x"], &["y"])])]), &["recurse"]);
    let doubling = |level: usize| {
        let inner = if level == 40 { "Neg".into() } else { format!("local.F{}", level + 1) };
        function(&format!("F{level}"), &["x"], [Node::new(&inner, &["x"], &["t"]), Node::new(&inner, &["t"], &["y"])])
    };
    assert_refused(calling((0..=40).map(doubling).collect()), &["too large", "500000"]);
}
