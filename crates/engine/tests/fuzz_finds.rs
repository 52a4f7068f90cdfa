//! What the fuzzer has found, each reduced to its cause.

mod common;

use common::*;
use weft_onnx::write::{FLOAT, INT8, INT64};
use weft_onnx::{Graph, Model, Node, Tensor, Type};

/// One node from the graph's values to `y`.
fn model(graph: Graph, node: Node) -> Model {
    Model::new(21, graph.node(node).output("y"))
}

fn rankless(name: &str) -> Graph {
    Graph::default().typed_input(name, Type::Tensor { data_type: FLOAT, shape: None })
}

#[test]
fn squeeze_takes_fed_axes_that_turn_out_empty_as_none() {
    let graph = Graph::default().input("x", FLOAT, &[1, 2, 1]).input("axes", INT64, &[-1]);
    let model = model(graph, Node::new("Squeeze", &["x", "axes"], &["y"]));
    let squeezed = |axes: &[i64]| run(&model, &[floats(&[1, 2, 1], &[1.0, 2.0]), ints(&[axes.len()], axes)]).unwrap();
    assert_eq!(squeezed(&[])[0].shape(), [2]);
    assert_eq!(squeezed(&[0])[0].shape(), [2, 1]);
}

#[test]
fn a_fed_scale_of_one_entry_adds_no_axis() {
    for (dims, axis) in [(&[][..], 1), (&[1][..], -2)] {
        let graph = Graph::default().input("scale", FLOAT, &[-1]).initializer(Tensor::raw("x", INT8, dims, vec![3]));
        let model = model(graph, Node::new("DequantizeLinear", &["x", "scale"], &["y"]).with("axis", axis));
        assert_eq!(run(&model, &[floats(&[1], &[2.0])]).unwrap(), [floats(&vec![1; dims.len()], &[6.0])]);
    }
}

#[test]
fn fed_scales_add_no_axis_to_a_quantised_product_with_a_vector() {
    let stored = [("a", &[2, 2][..], vec![1, 2, 3, 4]), ("b", &[2], vec![1, 1]), ("zero", &[], vec![0])];
    let graph = Graph::default().input("scale", FLOAT, &[-1]).initializer(Tensor::floats("one", &[], &[1.0]));
    let graph =
        stored.into_iter().fold(graph, |all, (name, dims, raw)| all.initializer(Tensor::raw(name, INT8, dims, raw)));
    let product = |left, right, scales: &[f32]| {
        let node = Node::new("QLinearMatMul", &[left, "scale", "zero", right, "one", "zero", "one", "zero"], &["y"]);
        let y = run(&model(graph.clone(), node), &[floats(&[scales.len()], scales)]).unwrap().remove(0);
        (y.shape().to_vec(), y.to_ints().unwrap())
    };
    assert_eq!(product("a", "b", &[2.0]), (vec![2], vec![6, 14]));
    assert_eq!(product("a", "b", &[2.0, 3.0]), (vec![2], vec![6, 21]));
    assert_eq!(product("b", "a", &[2.0]), (vec![2], vec![8, 12]));
}

#[test]
fn misshapen_weights_are_refused_when_the_input_s_rank_is_unknown() {
    let grouped = |op_type| Node::new(op_type, &["x", "w"], &["y"]).with("group", 2);
    let cases = [
        (Node::new("MatMul", &["x", "w"], &["y"]), vec![]),
        (Node::new("Conv", &["x", "w"], &["y"]), vec![1]),
        (grouped("Conv"), vec![1, 1, 1]),
        (grouped("ConvTranspose"), vec![1, 1, 1]),
    ];
    for (node, dims) in cases {
        let model = model(rankless("x").initializer(Tensor::floats("w", &dims, &[1.0])), node.named("culprit"));
        assert_refused(run(&model, &[floats(&[1, 2, 1], &[1.0, 2.0])]), &["culprit"]);
    }
}

#[test]
fn a_scatter_refuses_narrow_indices() {
    let graph = Graph::default().input("x", FLOAT, &[2]).input("new", FLOAT, &[1]);
    let graph = graph.initializer(Tensor::raw("at", INT8, &[1, 1], vec![1]));
    let model = model(graph, Node::new("ScatterND", &["x", "at", "new"], &["y"]));
    assert_refused(run(&model, &[floats(&[2], &[1.0, 2.0]), floats(&[1], &[3.0])]), &["indices", "int8"]);
}

#[test]
fn attention_s_values_keep_their_own_type_when_their_rank_is_unknown() {
    let graph = rankless("q").typed_input("v", Type::Tensor { data_type: INT64, shape: None });
    let node = Node { domain: "com.microsoft".into(), ..Node::new("MultiHeadAttention", &["q", "q", "v"], &["y"]) };
    let model = model(graph, node.with("num_heads", 1)).importing("com.microsoft", 1);
    let results = run(&model, &[floats(&[1, 1, 2], &[1.0, 2.0]), ints(&[1, 1, 2], &[3, 4])]).unwrap();
    assert_eq!(results, [floats(&[1, 1, 2], &[3.0, 4.0])]);
}
