//! What the conformance cases cannot show of the language-model operators: their errors.

mod common;

use common::*;
use weft_engine::{DType, Tensor};
use weft_onnx::{Graph, Model, Node, Type};

/// A model of one node of `com.microsoft`. A feed of `None` is left out.
fn apply(mut node: Node, feeds: &[Option<Tensor>]) -> Result<Vec<Tensor>, String> {
    node.domain = "com.microsoft".into();
    let mut graph = Graph::default().output("y");
    for (index, feed) in feeds.iter().enumerate() {
        node.inputs.push(if feed.is_some() { format!("x{index}") } else { String::new() });
        if let Some(feed) = feed {
            let data_type = (1..).find(|&code| DType::from_onnx(code) == Some(feed.dtype())).unwrap();
            graph = graph.typed_input(&node.inputs[index], Type::Tensor { data_type, shape: None });
        }
    }
    let model = Model::new(21, graph.node(node.named("subject"))).importing("com.microsoft", 1);
    run(&model, &Vec::from_iter(feeds.iter().flatten().cloned()))
}

fn node(op_type: &str) -> Node {
    Node::new(op_type, &[], &["y"])
}

fn zeros(shape: &[usize]) -> Option<Tensor> {
    Some(floats(shape, &vec![0.0; shape.iter().product()]))
}

fn bytes(shape: &[usize]) -> Option<Tensor> {
    Tensor::zeros(DType::U8, shape).ok()
}

/// Three experts of eight by eight.
fn experts(tokens: usize, logits: [usize; 2]) -> Vec<Option<Tensor>> {
    vec![zeros(&[tokens, 8]), zeros(&logits), zeros(&[3, 8, 8]), None, zeros(&[3, 8, 8])]
}

fn packed_experts(scales: &[usize]) -> Vec<Option<Tensor>> {
    vec![zeros(&[2, 8]), zeros(&[2, 3]), bytes(&[3, 8, 4]), zeros(scales), None, bytes(&[3, 8, 4]), zeros(&[3, 8])]
}

#[test]
fn bad_inputs_are_errors_that_name_the_node_and_the_cause() {
    let linear = |queries: i64, values: i64| {
        node("LinearAttention").with("update_rule", "linear").with("q_num_heads", queries).with("kv_num_heads", values)
    };
    let sequences = |widths: [usize; 3]| widths.map(|width| zeros(&[1, 2, width])).to_vec();
    let rotary = |sections: &[i64]| node("MRotaryEmbedding").with("mrope_section", sections.to_vec());
    let turned =
        |place| vec![zeros(&[1, 1, 1, 8]), Some(ints(&[3, 1, 1], &[0, place, 0])), zeros(&[5, 4]), zeros(&[5, 4])];
    let cases = [
        (node("MoE").with("k", 4), experts(2, [2, 3]), "k is 4"),
        (node("MoE"), experts(2, [2, 4]), "reshape"),
        (node("MoE"), experts(2, [1, 3]), "reshape"),
        (node("MoE").with("use_sparse_mixer", 1), experts(2, [2, 3]), "use_sparse_mixer"),
        (node("MoE").with("activation_type", "mish"), experts(2, [2, 3]), "mish"),
        (node("QMoE").with("quant_type", "fp4"), packed_experts(&[3, 8]), "fp4"),
        (node("QMoE").with("weights_prepacked", 1), packed_experts(&[3, 8]), "prepacked"),
        (node("QMoE").with("fc2_expert_weight_bits", 3), packed_experts(&[3, 8]), "3 bits"),
        (node("QMoE"), packed_experts(&[24]), "rank 2 or 3"),
        (node("QMoE"), packed_experts(&[3, 7]), "reshape"),
        (linear(2, 3), sequences([4, 2, 6]), "cannot be grouped"),
        (linear(1, 1), sequences([2, 4, 2]), "cannot be grouped"),
        (linear(1, 1), [sequences([2, 2, 2]), vec![zeros(&[1, 1, 2, 3])]].concat(), "the state"),
        (linear(1, 1).with("state_window", 2), sequences([2, 2, 2]), "state_window"),
        (rotary(&[2, 2]), turned(0), "three entries"),
        (rotary(&[2, 2, 2]), turned(0), "adds up to 6"),
        (rotary(&[2, 1, 1]), turned(5), "out of range"),
        (node("Inverse"), vec![zeros(&[2, 3])], "square"),
    ];
    for (node, feeds, cause) in cases {
        assert_refused(apply(node, &feeds), &["subject", cause]);
    }
}

#[test]
fn no_tokens_give_no_results() {
    assert_eq!(apply(node("MoE").with("k", 2), &experts(0, [0, 3])).unwrap(), [zeros(&[0, 8]).unwrap()]);
}
