//! Mutations of a model's structure. One that finds nothing to work on leaves the model as it is.

use crate::{any, any_mut, edit_list, float, integer, pick, tensors};
use fastrand::Rng;
use weft_onnx::write::BOOL;
use weft_onnx::{AttributeValue, Function, Graph, Model, Node, Opset, Tensor, Type};

pub fn model(rng: &mut Rng, model: &mut Model, donor: &Model) -> Option<()> {
    match rng.u8(..32) {
        0 => any_mut(rng, &mut model.opsets)?.version = rng.i64(0..=weft_ops::LATEST_OPSET + 1),
        1 | 2 => append(rng, model, donor)?,
        3 => wrap(rng, model),
        4..9 => tensors::all(rng, &mut model.graph.initializers)?,
        9..18 => any_mut(rng, &mut model.graph.initializers).map(|stored| tensors::one(rng, stored))?,
        _ => graph(rng, &mut model.graph, &donor.graph)?,
    }
    Some(())
}

fn names(graph: &Graph) -> Vec<String> {
    let ports =
        graph.inputs.iter().map(|input| &input.name).chain(graph.initializers.iter().map(|stored| &stored.name));
    ports.chain(graph.nodes.iter().flat_map(|node| &node.outputs)).cloned().chain([String::new()]).collect()
}

fn graph(rng: &mut Rng, graph: &mut Graph, donor: &Graph) -> Option<()> {
    let name = pick(rng, &names(graph));
    let node = any_mut(rng, &mut graph.nodes)?;
    let like = donor.nodes.iter().find(|other| other.op_type == node.op_type).or(any(rng, &donor.nodes))?;
    match rng.u8(..20) {
        0..8 => any_mut(rng, &mut node.attributes).and_then(|chosen| attribute(rng, &mut chosen.value, donor))?,
        8..11 => {
            let mut added = any(rng, &like.attributes)?.clone();
            if rng.bool() {
                attribute(rng, &mut added.value, donor);
            }
            node.attributes.retain(|attribute| attribute.name != added.name);
            node.attributes.push(added);
        }
        11 => node.attributes.retain(|_| rng.bool()),
        12 | 13 => edit_list(rng, &mut node.inputs, name),
        14 => {
            let mut added = any(rng, &donor.initializers)?.clone();
            added.name = format!("{}+{}", added.name, graph.initializers.len());
            edit_list(rng, &mut node.inputs, added.name.clone());
            graph.initializers.push(added);
        }
        15 => {
            edit_list(rng, &mut node.outputs, format!("{name}+"));
            graph.outputs.clear();
            *graph = node.outputs.clone().iter().fold(std::mem::take(graph), |graph, name| graph.output(name));
        }
        16 => {
            let row = pick(rng, &weft_ops::operators().collect::<Vec<_>>());
            (node.domain, node.op_type) = (row.domain.into(), row.name.into());
            node.attributes.clear();
        }
        17 => {
            *node =
                Node { inputs: node.inputs.clone(), outputs: node.outputs.clone(), ..any(rng, &donor.nodes)?.clone() }
        }
        18 => rng.shuffle(&mut graph.nodes),
        _ => {
            let port = weft_onnx::ValueInfo { name, declared: Type::Undeclared };
            let ports = if rng.u8(..4) == 0 { &mut graph.inputs } else { &mut graph.outputs };
            edit_list(rng, ports, port);
        }
    }
    Some(())
}

fn attribute(rng: &mut Rng, value: &mut AttributeValue, donor: &Graph) -> Option<()> {
    let (integer, float) = (integer(rng), float(rng));
    match value {
        AttributeValue::Int(value) => *value = integer,
        AttributeValue::Float(value) => *value = float,
        AttributeValue::Ints(values) => edit_list(rng, values, integer),
        AttributeValue::Floats(values) => edit_list(rng, values, float),
        AttributeValue::String(text) => {
            let mut letters: Vec<char> = text.chars().collect();
            let letter = pick(rng, &['.', ',', '-', '>', 'i', 'j', 'Z', 'é', ' ']);
            edit_list(rng, &mut letters, letter);
            *text = letters.into_iter().collect();
        }
        AttributeValue::Strings(values) => {
            let entry = any(rng, values).filter(|_| integer > 0).cloned().unwrap_or_default();
            edit_list(rng, values, entry);
        }
        AttributeValue::Tensor(stored) => tensors::one(rng, stored),
        AttributeValue::Graph(body) => graph(rng, body, donor)?,
        other => *other = AttributeValue::Int(integer),
    }
    Some(())
}

/// Feeds one of the model's values to the donor's nodes, so that operators meet which no seed has together.
fn append(rng: &mut Rng, model: &mut Model, donor: &Model) -> Option<()> {
    let joint = any(rng, &model.graph.outputs)?.name.clone();
    let replaced = &donor.graph.initializers.first()?.name;
    let rename = |name: &mut String| match name.as_str() {
        "" => {}
        _ if name == replaced => name.clone_from(&joint),
        _ => name.push('\''),
    };
    let mut added = donor.graph.clone();
    added.initializers.retain(|stored| stored.name != *replaced);
    added.nodes.iter_mut().flat_map(|node| node.inputs.iter_mut().chain(&mut node.outputs)).for_each(rename);
    added.outputs.iter_mut().for_each(|port| rename(&mut port.name));
    added.initializers.iter_mut().for_each(|stored| rename(&mut stored.name));
    model.graph.nodes.extend(added.nodes);
    model.graph.initializers.extend(added.initializers);
    model.graph.outputs = added.outputs;
    model.opsets.extend(donor.opsets.iter().cloned());
    Some(())
}

/// Moves all the nodes into a function, a branch or a loop.
fn wrap(rng: &mut Rng, model: &mut Model) {
    let main = &mut model.graph;
    let mut body = Graph { nodes: std::mem::take(&mut main.nodes), outputs: main.outputs.clone(), ..Graph::default() };
    let (node, control) = match rng.u8(..3) {
        0 => {
            let inputs: Vec<&str> = main.initializers.iter().map(|stored| stored.name.as_str()).collect();
            body = inputs.iter().fold(body, |body, name| body.typed_input(name, Type::Undeclared));
            let name = format!("F{}", model.functions.len());
            let call = Node::new(&format!("local.{name}"), &inputs, &[]);
            model.opsets.push(Opset { domain: "local".into(), version: 1 });
            model.functions.push(Function { domain: "local".into(), name, body, ..Function::default() });
            (call, None)
        }
        1 => {
            let branch = Node::new("If", &["flag"], &[]).with("then_branch", body.clone()).with("else_branch", body);
            (branch, Some(Tensor::raw("flag", BOOL, &[], vec![rng.u8(..2)])))
        }
        _ => {
            body = body.typed_input("turn", Type::Undeclared).typed_input("go", Type::Undeclared);
            body.outputs.insert(0, body.inputs[1].clone());
            (Node::new("Loop", &["turns"], &[]).with("body", body), Some(Tensor::ints("turns", &[], &[integer(rng)])))
        }
    };
    main.nodes.push(Node { outputs: main.outputs.iter().map(|output| output.name.clone()).collect(), ..node });
    main.initializers.extend(control);
}
