//! Reads ONNX Runtime's `.ort` files: one function for each table of its `ort.fbs`, by slot number.
//!
//! Kernel choices and the records of optimisations saved for run time are skipped: the graph is complete without.

use std::collections::HashMap;

use crate::file::{File, Nesting};
use crate::flat::Table;
use crate::{
    Attribute, AttributeValue, Data, Dim, Graph, Metadata, Model, Node, Opset, Result, Tensor, Type, ValueInfo,
    canonical_domain,
};

/// Bytes 4 to 8 of the file.
pub(crate) const IDENTIFIER: &str = "ORTM";

fn int32(file: &mut File, table: Table, slot: u16) -> Result<i64> {
    Ok(i32::from_le_bytes(file.scalar(table, slot)?).into())
}

fn int64(file: &mut File, table: Table, slot: u16) -> Result<i64> {
    Ok(i64::from_le_bytes(file.scalar(table, slot)?))
}

pub(crate) fn model(file: &mut File) -> Result<Model> {
    let session = Table(file.follow(0)?);
    let model = file.required_child(session, 1)?;
    let main = file.required_child(model, 7)?;
    let metadata = Metadata {
        producer_name: file.label(model, 2)?,
        producer_version: file.label(model, 3)?,
        domain: file.label(model, 4)?,
        // The converter writes this for a model that states none.
        version: Some(int64(file, model, 5)?).filter(|&version| version != i64::MAX).unwrap_or(0),
        description: file.label(model, 6)?,
        custom: file.children(model, 9, |file, entry| Ok((file.label(entry, 0)?, file.label(entry, 1)?)))?,
    };
    Ok(Model { opsets: file.children(model, 1, opset)?, graph: graph(file, main)?, functions: Vec::new(), metadata })
}

fn opset(file: &mut File, table: Table) -> Result<Opset> {
    Ok(Opset { domain: canonical_domain(file.label(table, 0)?), version: int64(file, table, 1)? })
}

fn graph(file: &mut File, table: Table) -> Result<Graph> {
    file.descend(Nesting::Graphs)?;
    let mut initializers = file.children(table, 0, tensor)?;
    initializers.extend(file.children(table, 7, sparse_tensor)?);
    let values: HashMap<String, Table> =
        file.children(table, 1, |file, value| Ok((file.label(value, 0)?, value)))?.into_iter().collect();
    let graph = Graph {
        name: String::new(),
        nodes: file.children(table, 2, node)?,
        initializers,
        inputs: ports(file, table, 5, &values)?,
        outputs: ports(file, table, 6, &values)?,
    };
    file.ascend(Nesting::Graphs);
    Ok(graph)
}

/// Inputs and outputs are only names. Their types are among those of all the graph's `values`.
fn ports(file: &mut File, graph: Table, slot: u16, values: &HashMap<String, Table>) -> Result<Vec<ValueInfo>> {
    let mut ports = Vec::new();
    for name in file.labels(graph, slot)? {
        let declared = values.get(&name).map_or(Ok(Type::Undeclared), |&value| value_type(file, value, 2))?;
        file.push(&mut ports, ValueInfo { name, declared })?;
    }
    Ok(ports)
}

fn node(file: &mut File, table: Table) -> Result<Node> {
    Ok(Node {
        name: file.label(table, 0)?,
        domain: canonical_domain(file.label(table, 2)?),
        op_type: file.label(table, 5)?,
        overload: String::new(),
        inputs: file.labels(table, 8)?,
        outputs: file.labels(table, 9)?,
        attributes: file.children(table, 10, attribute)?,
    })
}

fn attribute(file: &mut File, table: Table) -> Result<Attribute> {
    use AttributeValue as Value;
    let value = match int32(file, table, 2)? {
        1 => Value::Float(f32::from_le_bytes(file.scalar(table, 3)?)),
        2 => Value::Int(int64(file, table, 4)?),
        3 => Value::String(file.label(table, 5)?),
        4 => Value::Tensor(Box::new(file.required_child(table, 6).and_then(|child| tensor(file, child))?)),
        5 => Value::Graph(Box::new(file.required_child(table, 7).and_then(|child| graph(file, child))?)),
        6 => Value::Floats(file.scalars(table, 8, f32::from_le_bytes)?),
        7 => Value::Ints(file.scalars(table, 9, i64::from_le_bytes)?),
        8 => Value::Strings(file.labels(table, 10)?),
        _ => Value::Other,
    };
    Ok(Attribute { name: file.label(table, 0)?, value })
}

fn value_type(file: &mut File, parent: Table, slot: u16) -> Result<Type> {
    let Some(info) = file.child(parent, slot)? else { return Ok(Type::Undeclared) };
    let Some(value) = file.child(info, 2)? else { return Ok(Type::Undeclared) };
    Ok(match file.scalar(info, 1)? {
        [1] => Type::Tensor {
            data_type: int32(file, value, 0)?,
            shape: file.child(value, 1)?.map(|shape| file.children(shape, 0, dim)).transpose()?,
        },
        [2] => {
            file.descend(Nesting::Types)?;
            let element = value_type(file, value, 0)?;
            file.ascend(Nesting::Types);
            Type::Sequence(Box::new(element))
        }
        [3] => Type::Other("map"),
        _ => Type::Undeclared,
    })
}

fn dim(file: &mut File, table: Table) -> Result<Dim> {
    let Some(value) = file.child(table, 0)? else { return Ok(Dim::Unknown) };
    Ok(match file.scalar(value, 0)? {
        [1] => Dim::Value(int64(file, value, 1)?),
        [2] => Dim::Name(file.label(value, 2)?),
        _ => Dim::Unknown,
    })
}

fn tensor(file: &mut File, table: Table) -> Result<Tensor> {
    let strings = file.labels(table, 5)?;
    let (start, count) = file.vector(table, 4)?;
    Ok(Tensor {
        name: file.label(table, 0)?,
        data_type: int32(file, table, 3)?,
        dims: file.scalars(table, 2, i64::from_le_bytes)?,
        data: if strings.is_empty() { Data::Raw(file.range(start, count)?) } else { Data::Strings(strings) },
    })
}

fn sparse_tensor(file: &mut File, table: Table) -> Result<Tensor> {
    let (values, indices) = (file.required_child(table, 0)?, file.required_child(table, 1)?);
    Ok(Tensor::sparse(tensor(file, values)?, tensor(file, indices)?, file.scalars(table, 2, i64::from_le_bytes)?))
}
