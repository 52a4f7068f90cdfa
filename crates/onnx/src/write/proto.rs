//! Writes `.onnx` files, mirroring the reader.

use super::{INT64, is_sparse};
use crate::{Attribute, AttributeValue, Data, Dim, Function, Graph, Model, Node, Opset, Tensor, Type, ValueInfo};

const IR_VERSION: i64 = 10;

#[derive(Default)]
struct Message(Vec<u8>);

impl Message {
    fn varint(mut self, mut value: u64) -> Message {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
        self
    }

    fn int(self, field: u64, value: i64) -> Message {
        self.varint(field << 3).varint(value as u64)
    }

    fn float(self, field: u64, value: f32) -> Message {
        let mut message = self.varint(field << 3 | 5);
        message.0.extend(value.to_le_bytes());
        message
    }

    fn bytes(self, field: u64, bytes: impl AsRef<[u8]>) -> Message {
        let mut message = self.varint(field << 3 | 2).varint(bytes.as_ref().len() as u64);
        message.0.extend(bytes.as_ref());
        message
    }

    fn ints(self, field: u64, values: &[i64]) -> Message {
        values.iter().fold(self, |message, &value| message.int(field, value))
    }

    fn each(self, field: u64, items: impl IntoIterator<Item: AsRef<[u8]>>) -> Message {
        items.into_iter().fold(self, |message, item| message.bytes(field, item))
    }
}

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

pub fn model(model: &Model) -> Vec<u8> {
    let message = Message::default().int(1, IR_VERSION).bytes(7, graph(&model.graph));
    message.each(8, model.opsets.iter().map(opset)).each(25, model.functions.iter().map(function)).0
}

fn opset(opset: &Opset) -> Message {
    Message::default().bytes(1, &opset.domain).int(2, opset.version)
}

fn function(function: &Function) -> Message {
    Message::default()
        .bytes(1, &function.name)
        .each(4, function.body.inputs.iter().map(|input| &input.name))
        .each(5, function.body.outputs.iter().map(|output| &output.name))
        .each(7, function.body.nodes.iter().map(node))
        .each(9, function.opsets.iter().map(opset))
        .bytes(10, &function.domain)
        .each(11, function.defaults.iter().map(attribute))
        .bytes(13, &function.overload)
}

fn graph(graph: &Graph) -> Message {
    Message::default()
        .each(1, graph.nodes.iter().map(node))
        .each(5, graph.initializers.iter().filter(|tensor| !is_sparse(tensor)).map(tensor))
        .each(11, graph.inputs.iter().map(value_info))
        .each(12, graph.outputs.iter().map(value_info))
        .each(15, graph.initializers.iter().filter(|tensor| is_sparse(tensor)).map(tensor))
}

fn node(node: &Node) -> Message {
    Message::default()
        .each(1, &node.inputs)
        .each(2, &node.outputs)
        .bytes(3, &node.name)
        .bytes(4, &node.op_type)
        .each(5, node.attributes.iter().map(attribute))
        .bytes(7, &node.domain)
        .bytes(8, &node.overload)
}

fn attribute(attribute: &Attribute) -> Message {
    let message = Message::default().bytes(1, &attribute.name).int(20, attribute.value.kind());
    match &attribute.value {
        AttributeValue::Float(value) => message.float(2, *value),
        AttributeValue::Int(value) => message.int(3, *value),
        AttributeValue::String(value) => message.bytes(4, value),
        AttributeValue::Tensor(value) => message.bytes(if is_sparse(value) { 22 } else { 5 }, tensor(value)),
        AttributeValue::Graph(value) => message.bytes(6, graph(value)),
        AttributeValue::Floats(values) => values.iter().fold(message, |message, &value| message.float(7, value)),
        AttributeValue::Ints(values) => message.ints(8, values),
        AttributeValue::Strings(values) => message.each(9, values),
        AttributeValue::Type(value) => message.bytes(14, value_type(value)),
        AttributeValue::Reference(name) => message.bytes(21, name),
        AttributeValue::Other => message,
    }
}

fn value_info(info: &ValueInfo) -> Message {
    Message::default().bytes(1, &info.name).bytes(2, value_type(&info.declared))
}

fn value_type(declared: &Type) -> Message {
    let message = Message::default();
    match declared {
        Type::Undeclared => message,
        Type::Tensor { data_type, shape } => {
            let shape = shape.as_ref().map(|dims| Message::default().each(1, dims.iter().map(dim)));
            message.bytes(1, Message::default().int(1, *data_type).each(2, shape))
        }
        Type::Sequence(element) => message.bytes(4, Message::default().bytes(1, value_type(element))),
        Type::Optional(element) => message.bytes(9, Message::default().bytes(1, value_type(element))),
        Type::Other(_) => message.bytes(5, []),
    }
}

fn dim(dim: &Dim) -> Message {
    match dim {
        Dim::Value(size) => Message::default().int(1, *size),
        Dim::Name(name) => Message::default().bytes(2, name),
        Dim::Unknown => Message::default(),
    }
}

/// A `TensorProto`, or a `SparseTensorProto` for sparse data.
fn tensor(dense: &Tensor) -> Message {
    let message = Message::default().ints(1, &dense.dims).int(2, dense.data_type).bytes(8, &dense.name);
    match &dense.data {
        Data::Raw(bytes) => message.bytes(9, bytes.to_vec()),
        Data::Varints(bytes) => message.bytes(if dense.data_type == INT64 { 7 } else { 5 }, bytes.to_vec()),
        Data::Strings(strings) => message.each(6, strings),
        Data::External { location, offset, length } => {
            let entry = |key: &str, value: String| Message::default().bytes(1, key).bytes(2, value);
            message
                .each(13, [entry("location", location.clone()), entry("offset", offset.to_string())])
                .each(13, length.map(|length| entry("length", length.to_string())))
                .int(14, 1)
        }
        Data::Sparse { values, indices } => {
            Message::default().bytes(1, tensor(values)).bytes(2, tensor(indices)).ints(3, &dense.dims)
        }
    }
}
