//! Respells the parts of a scikit-learn export that tract lacks or gets wrong, in operators that it has.

use tract_onnx::pb::attribute_proto::AttributeType;
use tract_onnx::pb::tensor_proto::DataType;
use tract_onnx::pb::{AttributeProto, GraphProto, NodeProto, TensorProto};
use tract_onnx::tract_hir::internal::{TractResult, ensure};

pub fn respell(graph: &mut GraphProto) -> TractResult<()> {
    for node in std::mem::take(&mut graph.node) {
        match (node.op_type.as_str(), &node.input[..], &node.output[..]) {
            ("Scaler", [_], [_]) => scaler(graph, &node)?,
            ("LinearClassifier", _, [_, ..]) => number_classes(graph, node, "classlabels_ints"),
            ("TreeEnsembleClassifier", _, [_, ..]) => number_classes(graph, two_columns(node)?, "classlabels_int64s"),
            _ => graph.node.push(node),
        }
    }
    Ok(())
}

fn step(op_type: &str, input: Vec<String>, output: String, attribute: Vec<AttributeProto>) -> NodeProto {
    NodeProto { op_type: op_type.into(), input, output: vec![output], attribute, ..Default::default() }
}

fn attribute(name: &str, kind: AttributeType) -> AttributeProto {
    AttributeProto { name: name.into(), r#type: kind.into(), ..Default::default() }
}

/// Most pipelines start with one. It is `(float(x) - offset) * scale`.
fn scaler(graph: &mut GraphProto, node: &NodeProto) -> TractResult<()> {
    let name = |part: &str| format!("{}/weft/{part}", node.output[0]);
    for (attribute, default) in [("offset", 0.0), ("scale", 1.0)] {
        let float_data = node.get_attr_opt_vec(attribute)?.unwrap_or(vec![default]);
        let (name, dims, data_type) = (name(attribute), vec![float_data.len() as i64], DataType::Float.into());
        graph.initializer.push(TensorProto { name, dims, data_type, float_data, ..Default::default() });
    }
    let to_float = AttributeProto { i: DataType::Float as i64, ..attribute("to", AttributeType::Int) };
    graph.node.extend([
        step("Cast", node.input.clone(), name("float"), vec![to_float]),
        step("Sub", vec![name("float"), name("offset")], name("centred"), Vec::new()),
        step("Mul", vec![name("centred"), name("scale")], node.output[0].clone(), Vec::new()),
    ]);
    Ok(())
}

/// tract's classifiers take only integer labels, so named classes are numbered and looked up afterwards.
fn number_classes(graph: &mut GraphProto, mut node: NodeProto, integer_labels: &str) {
    let Some(labels) = node.attribute.iter_mut().find(|attribute| attribute.name == "classlabels_strings") else {
        return graph.node.push(node);
    };
    let ints = (0..labels.strings.len() as i64).collect();
    let numbers = AttributeProto { ints, ..attribute(integer_labels, AttributeType::Ints) };
    let table = vec![
        AttributeProto { name: "cats_strings".into(), ..std::mem::replace(labels, numbers.clone()) },
        AttributeProto { name: "cats_int64s".into(), ..numbers },
        attribute("default_string", AttributeType::String),
    ];
    let number = format!("{}/weft/number", node.output[0]);
    let label = std::mem::replace(&mut node.output[0], number.clone());
    graph.node.extend([node, step("CategoryMapper", vec![number], label, table)]);
}

/// Trees for two classes store only the second one's score, and tract then picks the wrong label. This writes out the
/// first one's too: `1 - score` where scores are probabilities, and `-score` where they are margins.
fn two_columns(mut node: NodeProto) -> TractResult<NodeProto> {
    let in_doubles = node.attribute.iter().any(|attribute| attribute.name.ends_with("_as_tensor"));
    ensure!(!in_doubles, "node \"{}\": tract does not read trees that are stored as float64", node.name);
    let labels = node.attribute.iter().filter(|attribute| attribute.name.starts_with("classlabels_"));
    let classes: usize = labels.map(|labels| labels.ints.len() + labels.strings.len()).sum();
    if classes != 2 || node.get_attr_slice::<i64>("class_ids")?.iter().any(|&class| class != 0) {
        return Ok(node);
    }
    let is_probability = node.get_attr_opt("post_transform")?.unwrap_or("NONE") == "NONE"
        && node.get_attr_slice::<f32>("class_weights")?.iter().all(|&weight| weight >= 0.0);
    let base = node.get_attr_opt_slice::<f32>("base_values")?.and_then(|values| values.last().copied()).unwrap_or(0.0);
    node.attribute.retain(|attribute| attribute.name != "base_values");
    for list in &mut node.attribute {
        match list.name.as_str() {
            "class_ids" => list.ints = [0, 1].repeat(list.ints.len()),
            "class_treeids" | "class_nodeids" => list.ints = list.ints.iter().flat_map(|&id| [id, id]).collect(),
            "class_weights" => list.floats = list.floats.iter().flat_map(|&weight| [-weight, weight]).collect(),
            _ => {}
        }
    }
    let floats = vec![f32::from(is_probability) - base, base];
    node.attribute.push(AttributeProto { floats, ..attribute("base_values", AttributeType::Floats) });
    Ok(node)
}
