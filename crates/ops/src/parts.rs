//! Which parts of the engine a model needs.
//!
//! The package's build moves whatever can be reached only through a static named `PART_NAME` into a file of its own,
//! which is fetched on demand. The rows of such operators stay behind, and their functions go.

use crate::Operator;
use crate::families::PART_OPERATORS;
use std::hint::black_box;
use weft_graph::hash::HashSet;
use weft_onnx::{AttributeValue, Model};

/// Hidden from the optimiser, which would otherwise copy the rows' addresses to where they are used.
pub(crate) fn rare_families() -> &'static [&'static [Operator]] {
    black_box(&PART_OPERATORS)
}

/// The parts that must be loaded before `model` is imported.
pub fn parts_needed(model: &Model) -> Vec<&'static str> {
    let rare: HashSet<[&str; 2]> =
        rare_families().iter().copied().flatten().map(|row| [row.domain, row.name]).collect();
    let (mut graphs, mut attributes) = (vec![&model.graph], Vec::new());
    for function in &model.functions {
        graphs.push(&function.body);
        attributes.extend(&function.defaults);
    }
    loop {
        while let Some(attribute) = attributes.pop() {
            if let AttributeValue::Graph(body) = &attribute.value {
                graphs.push(body);
            }
        }
        let Some(graph) = graphs.pop() else { return Vec::new() };
        for node in &graph.nodes {
            if rare.contains(&[node.domain.as_str(), node.op_type.as_str()]) {
                return vec!["operators"];
            }
            attributes.extend(&node.attributes);
        }
    }
}

#[test]
fn a_rare_operator_is_found_wherever_it_is() {
    use weft_onnx::{Attribute, Function, Graph, Node};
    let graph = |domain: &str, op_type: &str, attributes| Graph {
        nodes: vec![Node { domain: domain.into(), op_type: op_type.into(), attributes, ..Node::default() }],
        ..Graph::default()
    };
    let holding = |body| vec![Attribute { name: "body".into(), value: AttributeValue::Graph(Box::new(body)) }];
    for (domain, op_type, is_rare) in [("", "Gelu", false), ("com.microsoft", "Gelu", true), ("", "Det", true)] {
        let alone = || graph(domain, op_type, Vec::new());
        let of_function = |function| Model { functions: vec![function], ..Model::default() };
        for model in [
            Model { graph: alone(), ..Model::default() },
            Model { graph: graph("", "Loop", holding(graph("", "If", holding(alone())))), ..Model::default() },
            of_function(Function { body: alone(), ..Function::default() }),
            of_function(Function { defaults: holding(alone()), ..Function::default() }),
        ] {
            assert_eq!(parts_needed(&model), if is_rare { &["operators"][..] } else { &[] }, "{model:?}");
        }
    }
}
