//! What classical models refuse. The conformance cases have their results.

mod common;

use common::*;
use weft_onnx::write::FLOAT;
use weft_onnx::{Graph, Model, Node};

fn model(nodes: impl IntoIterator<Item = Node>, outputs: &[&str]) -> Model {
    let graph = outputs.iter().fold(Graph::default().input("x", FLOAT, &[-1, 2]), |graph, name| graph.output(name));
    Model::new(17, nodes.into_iter().fold(graph, Graph::node))
}

fn classifier(coefficients: &[f32]) -> Node {
    let node = Node::new("ai.onnx.ml.LinearClassifier", &["x"], &["label", "scores"]);
    node.with("classlabels_ints", vec![4, 9]).with("coefficients", coefficients.to_vec())
}

#[test]
fn a_zip_map_fails_only_the_runs_that_fetch_it() {
    let zip = Node::new("ai.onnx.ml.ZipMap", &["scores"], &["maps"]).with("classlabels_int64s", vec![4, 9]);
    let mut session = load(&model([classifier(&[1.0, 0.0, 0.0, 1.0]), zip], &["label", "maps"])).unwrap();
    let x = floats(&[2, 2], &[1.0, 2.0, 2.0, 1.0]);
    assert_refused(run_session(&mut session, std::slice::from_ref(&x)), &["ZipMap", "fetch only", "zipmap=False"]);
    assert_eq!(pollster::block_on(session.run(vec![x], &[0], &())).unwrap(), [ints(&[2], &[9, 4])]);
}

#[test]
fn faults_of_weights_and_categories_are_named() {
    assert_refused(load(&model([classifier(&[1.0; 5])], &["label"])), &["coefficients", "2 rows"]);
    assert_refused(load(&model([classifier(&[1.0; 6])], &["label"])), &["3 features, not 2"]);
    let strict = Node::new("ai.onnx.ml.OneHotEncoder", &["x"], &["y"]).with("cats_int64s", vec![1]).with("zeros", 0);
    assert_refused(run(&model([strict], &["y"]), &[floats(&[1, 2], &[1.0, 2.0])]), &["element 1", "categories"]);
}
