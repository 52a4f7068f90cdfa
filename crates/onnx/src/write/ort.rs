//! Writes the parts of an `.ort` file that the reader uses, mirroring it.

use flatbuffers::{FlatBufferBuilder as Builder, Push, UnionWIPOffset, WIPOffset, field_index_to_field_offset};

use super::is_sparse;
use crate::{Attribute, AttributeValue, Data, Dim, Graph, Model, Node, Opset, Tensor, Type, ValueInfo};

type Offset = WIPOffset<UnionWIPOffset>;

/// Scalars are little-endian, so eight bytes serve a field of any width.
enum Field {
    Scalar(i64),
    Child(Offset),
}

fn table(builder: &mut Builder, fields: impl IntoIterator<Item = (u16, Field)>) -> Field {
    let start = builder.start_table();
    for (slot, field) in fields {
        match field {
            Field::Scalar(value) => builder.push_slot_always(field_index_to_field_offset(slot), value),
            Field::Child(child) => builder.push_slot_always(field_index_to_field_offset(slot), child),
        }
    }
    Field::Child(builder.end_table(start).as_union_value())
}

fn offset(field: Field) -> Offset {
    match field {
        Field::Child(child) => child,
        Field::Scalar(_) => unreachable!("only tables and strings are pointed to"),
    }
}

fn string(builder: &mut Builder, text: impl AsRef<str>) -> Field {
    Field::Child(builder.create_string(text.as_ref()).as_union_value())
}

fn vector<T: Push + 'static>(builder: &mut Builder, items: &[T]) -> Field {
    Field::Child(builder.create_vector(items).as_union_value())
}

fn each<T>(builder: &mut Builder, items: impl IntoIterator<Item = T>, write: fn(&mut Builder, T) -> Field) -> Field {
    let children: Vec<Offset> = items.into_iter().map(|item| offset(write(builder, item))).collect();
    vector(builder, &children)
}

pub fn model(model: &Model) -> Vec<u8> {
    let builder = &mut Builder::new();
    let fields = [(1, each(builder, &model.opsets, opset)), (7, graph(builder, &model.graph))];
    let model = table(builder, fields);
    let session = table(builder, [(1, model)]);
    builder.finish(offset(session), Some(crate::ort::IDENTIFIER));
    builder.finished_data().to_vec()
}

fn opset(builder: &mut Builder, opset: &Opset) -> Field {
    let domain = string(builder, &opset.domain);
    table(builder, [(0, domain), (1, Field::Scalar(opset.version))])
}

fn graph(builder: &mut Builder, graph: &Graph) -> Field {
    let fields = [
        (0, each(builder, graph.initializers.iter().filter(|tensor| !is_sparse(tensor)), tensor)),
        (1, each(builder, graph.outputs.iter().chain(&graph.inputs), value_info)),
        (2, each(builder, &graph.nodes, node)),
        (5, each(builder, graph.inputs.iter().map(|input| &input.name), string)),
        (6, each(builder, graph.outputs.iter().map(|output| &output.name), string)),
        (7, each(builder, graph.initializers.iter().filter(|tensor| is_sparse(tensor)), tensor)),
    ];
    table(builder, fields)
}

fn node(builder: &mut Builder, node: &Node) -> Field {
    let fields = [
        (0, string(builder, &node.name)),
        (2, string(builder, &node.domain)),
        (5, string(builder, &node.op_type)),
        (8, each(builder, &node.inputs, string)),
        (9, each(builder, &node.outputs, string)),
        (10, each(builder, &node.attributes, attribute)),
    ];
    table(builder, fields)
}

fn attribute(builder: &mut Builder, attribute: &Attribute) -> Field {
    let value = match &attribute.value {
        AttributeValue::Float(value) => Some((3, Field::Scalar(value.to_bits().into()))),
        AttributeValue::Int(value) => Some((4, Field::Scalar(*value))),
        AttributeValue::String(value) => Some((5, string(builder, value))),
        AttributeValue::Tensor(value) => Some((6, tensor(builder, value))),
        AttributeValue::Graph(value) => Some((7, graph(builder, value))),
        AttributeValue::Floats(values) => Some((8, vector(builder, values))),
        AttributeValue::Ints(values) => Some((9, vector(builder, values))),
        AttributeValue::Strings(values) => Some((10, each(builder, values, string))),
        AttributeValue::Type(_) | AttributeValue::Reference(_) | AttributeValue::Other => None,
    };
    let fields = [(0, string(builder, &attribute.name)), (2, Field::Scalar(attribute.value.kind()))];
    table(builder, fields.into_iter().chain(value))
}

fn value_info(builder: &mut Builder, info: &ValueInfo) -> Field {
    let fields = [(0, string(builder, &info.name)), (2, value_type(builder, &info.declared))];
    table(builder, fields)
}

fn value_type(builder: &mut Builder, declared: &Type) -> Field {
    let (kind, fields) = match declared {
        Type::Tensor { data_type, shape } => {
            let shape = shape.as_ref().map(|dims| {
                let dims = each(builder, dims, dim);
                (1, table(builder, [(0, dims)]))
            });
            (1, shape.into_iter().chain([(0, Field::Scalar(*data_type))]).collect())
        }
        Type::Sequence(element) => (2, vec![(0, value_type(builder, element))]),
        Type::Other(_) => (3, Vec::new()),
        Type::Optional(_) | Type::Undeclared => (0, Vec::new()),
    };
    let value = table(builder, fields);
    table(builder, [(1, Field::Scalar(kind)), (2, value)])
}

fn dim(builder: &mut Builder, dim: &Dim) -> Field {
    let fields = match dim {
        Dim::Value(size) => vec![(0, Field::Scalar(1)), (1, Field::Scalar(*size))],
        Dim::Name(name) => vec![(0, Field::Scalar(2)), (2, string(builder, name))],
        Dim::Unknown => Vec::new(),
    };
    let value = table(builder, fields);
    table(builder, [(0, value)])
}

/// A `Tensor` table, or a `SparseTensor` for sparse data.
fn tensor(builder: &mut Builder, dense: &Tensor) -> Field {
    let mut fields = vec![(2, vector(builder, &dense.dims))];
    if let Data::Sparse { values, indices } = &dense.data {
        fields.extend([(0, tensor(builder, values)), (1, tensor(builder, indices))]);
    } else {
        fields.extend([(0, string(builder, &dense.name)), (3, Field::Scalar(dense.data_type))]);
    }
    match &dense.data {
        Data::Raw(bytes) => fields.push((4, vector(builder, &bytes.to_vec()))),
        Data::Strings(strings) => fields.push((5, each(builder, strings, string))),
        _ => {}
    }
    table(builder, fields)
}
