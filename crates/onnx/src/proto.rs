//! Reads `.onnx` files: one function for each message of `onnx.proto`, matching on its field numbers.

use crate::file::{File, Nesting, corrupt};
use crate::wire::{Encoding, Field, Span};
use crate::{
    Attribute, AttributeValue, Data, Dim, Error, Function, Graph, Model, Node, Opset, Result, Tensor, Type, ValueInfo,
    canonical_domain,
};

/// Models name their opsets from this IR version on.
const FIRST_IR_WITH_OPSETS: i64 = 3;

/// Reads a repeated message field with `read`.
fn push<T>(file: &mut File, field: Field, list: &mut Vec<T>, read: fn(&mut File, Span) -> Result<T>) -> Result<()> {
    let item = read(file, field.span()?)?;
    file.push(list, item)
}

pub(crate) fn model(file: &mut File) -> Result<Model> {
    let mut message = Span { start: 0, end: file.size() };
    let (mut model, mut ir_version, mut has_graph) = (Model::default(), FIRST_IR_WITH_OPSETS, false);
    while let Some(field) = file.field(&mut message)? {
        match field.number {
            1 => ir_version = file.int(field)?,
            2 => model.metadata.producer_name = file.string(field)?,
            3 => model.metadata.producer_version = file.string(field)?,
            4 => model.metadata.domain = file.string(field)?,
            5 => model.metadata.version = file.int(field)?,
            6 => model.metadata.description = file.string(field)?,
            7 => {
                graph(file, field.span()?, &mut model.graph)?;
                has_graph = true;
            }
            8 => push(file, field, &mut model.opsets, opset)?,
            14 => push(file, field, &mut model.metadata.custom, entry)?,
            25 => push(file, field, &mut model.functions, function)?,
            _ => {}
        }
    }
    if !has_graph {
        return Err(Error("the file holds no graph: it is truncated or not an ONNX model".into()));
    }
    if model.opsets.is_empty() {
        if ir_version >= FIRST_IR_WITH_OPSETS {
            return Err(Error("the model imports no opset: it is truncated or was saved without one".into()));
        }
        model.opsets.push(Opset { domain: String::new(), version: 1 });
    }
    Ok(model)
}

fn opset(file: &mut File, mut message: Span) -> Result<Opset> {
    let mut opset = Opset::default();
    while let Some(field) = file.field(&mut message)? {
        match field.number {
            1 => opset.domain = canonical_domain(file.string(field)?),
            2 => opset.version = file.int(field)?,
            _ => {}
        }
    }
    Ok(opset)
}

fn function(file: &mut File, mut message: Span) -> Result<Function> {
    let mut function = Function::default();
    let untyped = |file: &mut File, name: Span| {
        Ok(ValueInfo { name: file.text(name.start, name.size())?, declared: Type::Undeclared })
    };
    while let Some(field) = file.field(&mut message)? {
        match field.number {
            1 => function.name = file.string(field)?,
            4 => push(file, field, &mut function.body.inputs, untyped)?,
            5 => push(file, field, &mut function.body.outputs, untyped)?,
            7 => push(file, field, &mut function.body.nodes, node)?,
            9 => push(file, field, &mut function.opsets, opset)?,
            10 => function.domain = canonical_domain(file.string(field)?),
            11 => push(file, field, &mut function.defaults, attribute)?,
            13 => function.overload = file.string(field)?,
            _ => {}
        }
    }
    Ok(function)
}

/// Adds to `graph`, since protobuf merges a message that occurs twice.
fn graph(file: &mut File, mut message: Span, graph: &mut Graph) -> Result<()> {
    file.descend(Nesting::Graphs)?;
    while let Some(field) = file.field(&mut message)? {
        match field.number {
            1 => push(file, field, &mut graph.nodes, node)?,
            2 => graph.name = file.string(field)?,
            5 => push(file, field, &mut graph.initializers, tensor)?,
            11 => push(file, field, &mut graph.inputs, value_info)?,
            12 => push(file, field, &mut graph.outputs, value_info)?,
            15 => push(file, field, &mut graph.initializers, sparse_tensor)?,
            _ => {}
        }
    }
    file.ascend(Nesting::Graphs);
    Ok(())
}

fn node(file: &mut File, mut message: Span) -> Result<Node> {
    let mut node = Node::default();
    while let Some(field) = file.field(&mut message)? {
        match field.number {
            1 => file.push_string(field, &mut node.inputs)?,
            2 => file.push_string(field, &mut node.outputs)?,
            3 => node.name = file.string(field)?,
            4 => node.op_type = file.string(field)?,
            5 => push(file, field, &mut node.attributes, attribute)?,
            7 => node.domain = canonical_domain(file.string(field)?),
            8 => node.overload = file.string(field)?,
            _ => {}
        }
    }
    Ok(node)
}

fn attribute(file: &mut File, mut message: Span) -> Result<Attribute> {
    use AttributeValue as Value;
    let (mut name, mut reference, mut kind) = (String::new(), String::new(), 0);
    let (mut float, mut int, mut string) = (0.0, 0, String::new());
    let (mut floats, mut ints, mut strings) = (Vec::new(), Vec::new(), Vec::new());
    let (mut nested, mut last_kind) = (Value::Other, 0);
    while let Some(field) = file.field(&mut message)? {
        match field.number {
            1 => name = file.string(field)?,
            2 => float = file.float(field)?,
            3 => int = file.int(field)?,
            4 => string = file.string(field)?,
            5 => nested = Value::Tensor(Box::new(tensor(file, field.span()?)?)),
            6 => {
                let mut body = Box::default();
                graph(file, field.span()?, &mut body)?;
                nested = Value::Graph(body);
            }
            7 => file.push_floats(field, &mut floats)?,
            8 => file.push_ints(field, &mut ints)?,
            9 => file.push_string(field, &mut strings)?,
            14 => nested = Value::Type(value_type(file, field.span()?)?),
            20 => kind = file.int(field)?,
            21 => reference = file.string(field)?,
            22 => nested = Value::Tensor(Box::new(sparse_tensor(file, field.span()?)?)),
            _ => {}
        }
        if let 2..=9 = field.number {
            last_kind = field.number as i64 - 1;
        }
    }
    // The oldest files state no type. The field that is set tells it: types 1 to 8 are fields 2 to 9.
    let value = match if kind == 0 { last_kind } else { kind } {
        _ if !reference.is_empty() => Value::Reference(reference),
        1 => Value::Float(float),
        2 => Value::Int(int),
        3 => Value::String(string),
        6 => Value::Floats(floats),
        7 => Value::Ints(ints),
        8 => Value::Strings(strings),
        _ => nested,
    };
    Ok(Attribute { name, value })
}

fn value_info(file: &mut File, mut message: Span) -> Result<ValueInfo> {
    let mut info = ValueInfo::default();
    while let Some(field) = file.field(&mut message)? {
        match field.number {
            1 => info.name = file.string(field)?,
            2 => info.declared = value_type(file, field.span()?)?,
            _ => {}
        }
    }
    Ok(info)
}

fn value_type(file: &mut File, mut message: Span) -> Result<Type> {
    let mut declared = Type::Undeclared;
    while let Some(field) = file.field(&mut message)? {
        declared = match field.number {
            1 => tensor_type(file, field.span()?)?,
            4 => Type::Sequence(Box::new(element_type(file, field.span()?)?)),
            5 => Type::Other("map"),
            7 => Type::Other("opaque value"),
            8 => Type::Other("sparse tensor"),
            9 => Type::Optional(Box::new(element_type(file, field.span()?)?)),
            _ => continue,
        };
    }
    Ok(declared)
}

fn element_type(file: &mut File, mut message: Span) -> Result<Type> {
    let mut element = Type::Undeclared;
    file.descend(Nesting::Types)?;
    while let Some(field) = file.field(&mut message)? {
        if field.number == 1 {
            element = value_type(file, field.span()?)?;
        }
    }
    file.ascend(Nesting::Types);
    Ok(element)
}

fn tensor_type(file: &mut File, mut message: Span) -> Result<Type> {
    let (mut data_type, mut shape) = (0, None);
    while let Some(field) = file.field(&mut message)? {
        match field.number {
            1 => data_type = file.int(field)?,
            2 => shape = Some(dims(file, field.span()?)?),
            _ => {}
        }
    }
    Ok(Type::Tensor { data_type, shape })
}

fn dims(file: &mut File, mut message: Span) -> Result<Vec<Dim>> {
    let mut dims = Vec::new();
    while let Some(field) = file.field(&mut message)? {
        if field.number == 1 {
            push(file, field, &mut dims, dim)?;
        }
    }
    Ok(dims)
}

fn dim(file: &mut File, mut message: Span) -> Result<Dim> {
    let mut dim = Dim::Unknown;
    while let Some(field) = file.field(&mut message)? {
        match field.number {
            1 => dim = Dim::Value(file.int(field)?),
            2 => dim = Dim::Name(file.string(field)?),
            _ => {}
        }
    }
    Ok(dim)
}

/// The elements of one of a tensor's typed fields, which may come in any number of pieces.
#[derive(Default)]
struct Pieces {
    field: u64,
    /// The usual case, a single packed piece, stays in the file.
    only: Option<Span>,
    joined: Vec<u8>,
}

impl Pieces {
    fn add(&mut self, file: &mut File, field: Field, encoding: Encoding) -> Result<()> {
        let piece = field.elements(encoding)?;
        if self.field == 0 {
            (self.field, self.only) = (field.number, Some(piece));
            return Ok(());
        }
        if self.field != field.number {
            return Err(corrupt(piece.start, "a tensor with data of two types"));
        }
        for span in self.only.take().into_iter().chain([piece]) {
            file.append(span.start, span.size(), &mut self.joined)?;
        }
        Ok(())
    }

    fn into_data(self, file: &File, name: &str, data_type: i64) -> Result<Data> {
        let bytes = match self.only {
            Some(span) => file.range(span.start, span.size())?,
            None => self.joined.into(),
        };
        match (self.field, data_type) {
            // Floats and doubles, real or complex, are stored just as they are in raw data.
            (0, _) | (4, 1 | 14) | (10, 11 | 15) => Ok(Data::Raw(bytes)),
            (4 | 10, _) | (_, 1 | 11) => {
                Err(Error(format!("tensor \"{name}\" holds data of another type than its own")))
            }
            _ => Ok(Data::Varints(bytes)),
        }
    }
}

fn tensor(file: &mut File, mut message: Span) -> Result<Tensor> {
    let (mut name, mut data_type, mut dims) = (String::new(), 0, Vec::new());
    let (mut raw, mut pieces, mut strings) = (None, Pieces::default(), Vec::new());
    let (mut is_external, mut entries) = (false, Vec::new());
    while let Some(field) = file.field(&mut message)? {
        match field.number {
            1 => file.push_ints(field, &mut dims)?,
            2 => data_type = file.int(field)?,
            4 => pieces.add(file, field, Encoding::Fixed32)?,
            5 | 7 | 11 => pieces.add(file, field, Encoding::Varint)?,
            6 => file.push_string(field, &mut strings)?,
            8 => name = file.string(field)?,
            9 => raw = Some(field.span()?).filter(|span| span.size() > 0),
            10 => pieces.add(file, field, Encoding::Fixed64)?,
            13 => push(file, field, &mut entries, entry)?,
            14 => is_external = file.int(field)? == 1,
            _ => {}
        }
    }
    let data = match raw {
        _ if is_external => external(&name, entries)?,
        Some(span) => Data::Raw(file.range(span.start, span.size())?),
        None if !strings.is_empty() => Data::Strings(strings),
        None => pieces.into_data(file, &name, data_type)?,
    };
    Ok(Tensor { name, data_type, dims, data })
}

fn entry(file: &mut File, mut message: Span) -> Result<(String, String)> {
    let mut entry = (String::new(), String::new());
    while let Some(field) = file.field(&mut message)? {
        match field.number {
            1 => entry.0 = file.string(field)?,
            2 => entry.1 = file.string(field)?,
            _ => {}
        }
    }
    Ok(entry)
}

fn external(name: &str, entries: Vec<(String, String)>) -> Result<Data> {
    let (mut location, mut offset, mut length) = (String::new(), 0, None);
    for (key, value) in entries {
        let number =
            || value.parse().map_err(|_| Error(format!("tensor \"{name}\" has the external {key} \"{value}\"")));
        match key.as_str() {
            "location" => location = value,
            "offset" => offset = number()?,
            "length" => length = Some(number()?),
            _ => {}
        }
    }
    if location.is_empty() {
        return Err(Error(format!("tensor \"{name}\" has external data but names no file")));
    }
    Ok(Data::External { location, offset, length })
}

fn sparse_tensor(file: &mut File, mut message: Span) -> Result<Tensor> {
    let (mut values, mut indices, mut dims) = (None, None, Vec::new());
    while let Some(field) = file.field(&mut message)? {
        match field.number {
            1 => values = Some(tensor(file, field.span()?)?),
            2 => indices = Some(tensor(file, field.span()?)?),
            3 => file.push_ints(field, &mut dims)?,
            _ => {}
        }
    }
    let (values, indices) = values.zip(indices).ok_or_else(|| corrupt(message.end, "an incomplete sparse tensor"))?;
    Ok(Tensor::sparse(values, indices, dims))
}
