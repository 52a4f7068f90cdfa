//! Checks and adjusts a graph before tract sees it.

use std::collections::{BTreeSet, HashSet};

use tract_onnx::Onnx;
use tract_onnx::pb::tensor_shape_proto::{Dimension, dimension};
use tract_onnx::pb::{GraphProto, ValueInfoProto, type_proto};
use tract_onnx::tract_hir::internal::{HashMap, TractResult, bail};

/// The inputs that no initializer supplies.
pub fn feeds(graph: &GraphProto) -> impl Iterator<Item = &ValueInfoProto> {
    let initialized: HashSet<&str> = graph.initializer.iter().map(|tensor| tensor.name.as_str()).collect();
    graph.input.iter().filter(move |input| !initialized.contains(input.name.as_str()))
}

/// Lists every operator that tract lacks, where tract itself would stop at the first.
pub fn check_operators(graph: &GraphProto, onnx: &Onnx) -> TractResult<()> {
    let (mut pending, mut missing) = (vec![graph], BTreeSet::new());
    while let Some(graph) = pending.pop() {
        for node in &graph.node {
            pending.extend(node.attribute.iter().filter_map(|attribute| attribute.g.as_ref()));
            if !onnx.op_register.0.contains_key(&node.op_type) {
                missing.insert(node.op_type.as_str());
            }
        }
    }
    if missing.is_empty() {
        return Ok(());
    }
    let advice = if missing.contains("ZipMap") { ". Export with the skl2onnx option zipmap=False" } else { "" };
    bail!("tract does not support these operators: {}{advice}", Vec::from_iter(missing).join(", "))
}

fn dimensions(values: &mut [ValueInfoProto]) -> impl Iterator<Item = &mut Dimension> {
    let types = values.iter_mut().filter_map(|value| value.r#type.as_mut()?.value.as_mut());
    types.filter_map(|type_proto::Value::TensorType(tensor)| tensor.shape.as_mut()).flat_map(|shape| &mut shape.dim)
}

pub fn override_dimensions(graph: &mut GraphProto, sizes: &HashMap<String, i64>) {
    for dim in dimensions(&mut graph.input).chain(dimensions(&mut graph.output)) {
        if let Some(dimension::Value::DimParam(name)) = &dim.value
            && let Some(&size) = sizes.get(name)
        {
            dim.value = Some(dimension::Value::DimValue(size));
        }
    }
}

/// tract can leave a size open only under a name.
pub fn name_unknown_dimensions(graph: &mut GraphProto) {
    for (index, dim) in dimensions(&mut graph.input).enumerate() {
        match &dim.value {
            Some(dimension::Value::DimValue(0..)) => {}
            Some(dimension::Value::DimParam(name)) if !["", "?"].contains(&name.as_str()) => {}
            _ => dim.value = Some(dimension::Value::DimParam(format!("weft_size_{index}"))),
        }
    }
}
