//! A model as its file describes it, whichever the format. Only its metadata and what affects results are
//! kept, and nothing is checked beyond the encoding.

use std::collections::BTreeSet;

use crate::Bytes;

#[derive(Clone, Debug, Default)]
pub struct Model {
    pub opsets: Vec<Opset>,
    pub graph: Graph,
    pub functions: Vec<Function>,
    pub metadata: Metadata,
}

/// What a model says of itself.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Metadata {
    pub producer_name: String,
    pub producer_version: String,
    pub domain: String,
    pub description: String,
    pub version: i64,
    /// Keys and values.
    pub custom: Vec<(String, String)>,
}

/// The version of a domain's operators. The default domain, `ai.onnx`, is always spelled as the empty string.
#[derive(Clone, Debug, Default)]
pub struct Opset {
    pub domain: String,
    pub version: i64,
}

#[derive(Clone, Debug, Default)]
pub struct Graph {
    pub name: String,
    pub nodes: Vec<Node>,
    pub initializers: Vec<Tensor>,
    pub inputs: Vec<ValueInfo>,
    pub outputs: Vec<ValueInfo>,
}

/// An empty input or output name marks an optional one that is left out.
#[derive(Clone, Debug, Default)]
pub struct Node {
    pub name: String,
    pub domain: String,
    pub op_type: String,
    pub overload: String,
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub attributes: Vec<Attribute>,
}

/// An operator that the model defines in terms of others.
#[derive(Clone, Debug, Default)]
pub struct Function {
    pub domain: String,
    pub name: String,
    pub overload: String,
    pub opsets: Vec<Opset>,
    pub defaults: Vec<Attribute>,
    pub body: Graph,
}

#[derive(Clone, Debug)]
pub struct Attribute {
    pub name: String,
    pub value: AttributeValue,
}

#[derive(Clone, Debug)]
pub enum AttributeValue {
    Float(f32),
    Int(i64),
    String(String),
    Tensor(Box<Tensor>),
    Graph(Box<Graph>),
    Type(Type),
    Floats(Vec<f32>),
    Ints(Vec<i64>),
    Strings(Vec<String>),
    /// Inside a function, stands for the caller's attribute of this name.
    Reference(String),
    /// A list of tensors, graphs or types, which no operator takes.
    Other,
}

#[derive(Clone, Debug, Default)]
pub struct ValueInfo {
    pub name: String,
    pub declared: Type,
}

#[derive(Clone, Debug, Default)]
pub enum Type {
    #[default]
    Undeclared,
    /// `data_type` is a `TensorProto.DataType` number.
    Tensor {
        data_type: i64,
        shape: Option<Vec<Dim>>,
    },
    Sequence(Box<Type>),
    Optional(Box<Type>),
    /// A map, a sparse tensor or an opaque type, by that name.
    Other(&'static str),
}

#[derive(Clone, Debug)]
pub enum Dim {
    Value(i64),
    Name(String),
    Unknown,
}

#[derive(Clone, Debug)]
pub struct Tensor {
    pub name: String,
    /// A `TensorProto.DataType` number.
    pub data_type: i64,
    pub dims: Vec<i64>,
    pub data: Data,
}

#[derive(Clone, Debug)]
pub enum Data {
    /// Little-endian elements, those narrower than a byte packed.
    Raw(Bytes),
    /// One varint for each element, or for each byte of packed elements. See [`crate::read_varints`].
    Varints(Bytes),
    Strings(Vec<String>),
    /// Raw bytes in another file. With no `length` they run as far as the tensor needs.
    External {
        location: String,
        offset: u64,
        length: Option<u64>,
    },
    /// Zero everywhere but at `indices`, which are either flat or coordinates.
    Sparse {
        values: Box<Tensor>,
        indices: Box<Tensor>,
    },
}

type Found<'a> = BTreeSet<&'a str>;

impl Tensor {
    pub(crate) fn sparse(values: Tensor, indices: Tensor, dims: Vec<i64>) -> Tensor {
        let (name, data_type) = (values.name.clone(), values.data_type);
        Tensor { name, data_type, dims, data: Data::Sparse { values: Box::new(values), indices: Box::new(indices) } }
    }

    fn locations<'a>(&'a self, found: &mut Found<'a>) {
        match &self.data {
            Data::External { location, .. } => drop(found.insert(location)),
            Data::Sparse { values, indices } => {
                values.locations(found);
                indices.locations(found);
            }
            _ => {}
        }
    }
}

impl Attribute {
    fn locations<'a>(&'a self, found: &mut Found<'a>) {
        match &self.value {
            AttributeValue::Tensor(tensor) => tensor.locations(found),
            AttributeValue::Graph(graph) => graph.locations(found),
            _ => {}
        }
    }
}

impl Graph {
    fn locations<'a>(&'a self, found: &mut Found<'a>) {
        self.initializers.iter().for_each(|tensor| tensor.locations(found));
        self.nodes.iter().flat_map(|node| &node.attributes).for_each(|attribute| attribute.locations(found));
    }
}

impl Model {
    /// The distinct files that hold the model's external data, named as the model names them.
    pub fn external_files(&self) -> Vec<String> {
        let mut found = Found::new();
        self.graph.locations(&mut found);
        for function in &self.functions {
            function.body.locations(&mut found);
            function.defaults.iter().for_each(|attribute| attribute.locations(&mut found));
        }
        found.into_iter().map(String::from).collect()
    }
}
