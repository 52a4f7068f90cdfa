//! Which parts of the engine a model needs.
//!
//! The package's build moves whatever can be reached only through a static named `PART_NAME` into a file of its own,
//! which is fetched on demand. The rows of such operators stay behind, and their functions go.

use crate::Operator;
use crate::families::PART_OPERATORS;
use std::hint::black_box;
use weft_graph::DType;
use weft_graph::hash::HashSet;
use weft_onnx::{Attribute, AttributeValue, Model, Type};

/// Hidden from the optimiser, which would otherwise copy the rows' addresses to where they are used.
pub(crate) fn rare_families() -> &'static [&'static [Operator]] {
    let door: &&[&[Operator]] = black_box(&PART_OPERATORS);
    door
}

fn is_text(data_type: i64) -> bool {
    DType::from_onnx(data_type) == Some(DType::String)
}

fn may_be_text(declared: &Type) -> bool {
    match declared {
        Type::Tensor { data_type, .. } => is_text(*data_type),
        Type::Sequence(inner) | Type::Optional(inner) => may_be_text(inner),
        Type::Undeclared | Type::Other(_) => true,
    }
}

/// Whether it holds strings, or may name their type.
fn may_make_text(Attribute { name, value }: &Attribute) -> bool {
    let names_a_type = name == "to" || name.ends_with("type") || name.ends_with("precision");
    match value {
        AttributeValue::Tensor(tensor) => is_text(tensor.data_type),
        AttributeValue::Int(code) => names_a_type && is_text(*code),
        _ => names_a_type || name.starts_with("value_string"),
    }
}

/// The parts that must be loaded before `model` is imported. Besides the rare operators, that part has the
/// reading of numbers from strings, so any model that can make a string needs it.
pub fn parts_needed(model: &Model) -> Vec<&'static str> {
    let needed = vec!["operators"];
    if model.graph.inputs.iter().any(|input| may_be_text(&input.declared)) {
        return needed;
    }
    let rare: HashSet<[&str; 2]> =
        rare_families().iter().copied().flatten().map(|row| [row.domain, row.name]).collect();
    let (mut graphs, mut attributes) = (vec![&model.graph], Vec::new());
    for function in &model.functions {
        graphs.push(&function.body);
        attributes.extend(&function.defaults);
    }
    loop {
        while let Some(attribute) = attributes.pop() {
            if may_make_text(attribute) {
                return needed;
            }
            if let AttributeValue::Graph(body) = &attribute.value {
                graphs.push(body);
            }
        }
        let Some(graph) = graphs.pop() else { return Vec::new() };
        if graph.initializers.iter().any(|tensor| is_text(tensor.data_type)) {
            return needed;
        }
        for node in &graph.nodes {
            if rare.contains(&[node.domain.as_str(), node.op_type.as_str()]) {
                return needed;
            }
            attributes.extend(&node.attributes);
        }
    }
}

#[test]
fn a_rare_operator_is_found_wherever_it_is() {
    use weft_onnx::{Function, Graph, Node};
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

#[test]
fn strings_are_found_wherever_they_come_from() {
    use weft_onnx::{Data, Graph, Node, Tensor, ValueInfo};
    let needs = |graph| !parts_needed(&Model { graph, ..Model::default() }).is_empty();
    let with = |name: &str, value| {
        let attributes = vec![Attribute { name: name.into(), value }];
        Graph { nodes: vec![Node { attributes, ..Node::default() }], ..Graph::default() }
    };
    let fed = |declared| Graph { inputs: vec![ValueInfo { name: "x".into(), declared }], ..Graph::default() };
    for (data_type, expected) in [(1, false), (8, true)] {
        let tensor = || Tensor { name: "w".into(), data_type, dims: vec![0], data: Data::Strings(Vec::new()) };
        let declared = || Type::Tensor { data_type, shape: None };
        for graph in [
            fed(declared()),
            fed(Type::Optional(Box::new(declared()))),
            Graph { initializers: vec![tensor()], ..Graph::default() },
            with("value", AttributeValue::Tensor(Box::new(tensor()))),
            with("to", AttributeValue::Int(data_type)),
        ] {
            assert_eq!(needs(graph.clone()), expected, "{graph:?}");
        }
    }
    assert!(needs(with("value_strings", AttributeValue::Strings(Vec::new()))));
    assert!(needs(with("to", AttributeValue::Reference("to".into()))));
    assert!(!needs(with("group", AttributeValue::Int(8))));
    assert!(!needs(with("mode", AttributeValue::String("linear".into()))));
}
