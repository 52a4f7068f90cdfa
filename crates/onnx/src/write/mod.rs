//! Builds models and writes them in either format, for tests and the fuzzer.
//!
//! ```text
//! let graph = Graph::default()
//!     .input("x", FLOAT, &[-1, 3])
//!     .initializer(Tensor::floats("bias", &[3], &[1.0, 2.0, 3.0]))
//!     .node(Node::new("Add", &["x", "bias"], &["sum"]))
//!     .node(Node::new("Softmax", &["sum"], &["y"]).with("axis", 1))
//!     .output("y");
//! let bytes = Model::new(17, graph).to_onnx();
//! ```

mod ort;
mod proto;

use crate::{Attribute, AttributeValue, Bytes, Data, Dim, Graph, Model, Node, Opset, Source, Tensor, Type, ValueInfo};

pub const FLOAT: i64 = 1;
pub const UINT8: i64 = 2;
pub const INT8: i64 = 3;
pub const INT32: i64 = 6;
pub const INT64: i64 = 7;
pub const STRING: i64 = 8;
pub const BOOL: i64 = 9;
pub const FLOAT16: i64 = 10;
pub const DOUBLE: i64 = 11;

impl Bytes {
    pub fn to_vec(&self) -> Vec<u8> {
        let mut bytes = vec![0; self.size() as usize];
        self.read(0, &mut bytes);
        bytes
    }
}

impl Model {
    pub fn new(opset: i64, graph: Graph) -> Model {
        Model { graph, ..Model::default() }.importing("", opset)
    }

    pub fn importing(mut self, domain: &str, version: i64) -> Model {
        self.opsets.push(Opset { domain: domain.into(), version });
        self
    }

    pub fn to_onnx(&self) -> Vec<u8> {
        proto::model(self)
    }

    /// Leaves out what the format cannot hold: functions, and data that is external or in varints.
    pub fn to_ort(&self) -> Vec<u8> {
        ort::model(self)
    }
}

impl Graph {
    /// A negative size is a free dimension.
    pub fn input(self, name: &str, data_type: i64, dims: &[i64]) -> Graph {
        let shape = dims.iter().map(|&size| if size < 0 { Dim::Unknown } else { Dim::Value(size) }).collect();
        self.typed_input(name, Type::Tensor { data_type, shape: Some(shape) })
    }

    pub fn typed_input(mut self, name: &str, declared: Type) -> Graph {
        self.inputs.push(ValueInfo { name: name.into(), declared });
        self
    }

    pub fn output(mut self, name: &str) -> Graph {
        self.outputs.push(ValueInfo { name: name.into(), declared: Type::Undeclared });
        self
    }

    pub fn initializer(mut self, tensor: Tensor) -> Graph {
        self.initializers.push(tensor);
        self
    }

    pub fn node(mut self, node: Node) -> Graph {
        self.nodes.push(node);
        self
    }
}

impl Node {
    /// `op_type` may start with a domain, as in `com.microsoft.Gelu`.
    pub fn new(op_type: &str, inputs: &[&str], outputs: &[&str]) -> Node {
        let (domain, op_type) = op_type.rsplit_once('.').unwrap_or(("", op_type));
        let (inputs, outputs) = (owned(inputs), owned(outputs));
        Node { domain: domain.into(), op_type: op_type.into(), inputs, outputs, ..Node::default() }
    }

    pub fn named(self, name: &str) -> Node {
        Node { name: name.into(), ..self }
    }

    pub fn with(mut self, name: &str, value: impl Into<AttributeValue>) -> Node {
        self.attributes.push(Attribute { name: name.into(), value: value.into() });
        self
    }
}

impl Tensor {
    pub fn raw(name: &str, data_type: i64, dims: &[i64], bytes: Vec<u8>) -> Tensor {
        Tensor { name: name.into(), data_type, dims: dims.into(), data: Data::Raw(bytes.into()) }
    }

    pub fn floats(name: &str, dims: &[i64], values: &[f32]) -> Tensor {
        Tensor::raw(name, FLOAT, dims, values.iter().flat_map(|value| value.to_le_bytes()).collect())
    }

    pub fn ints(name: &str, dims: &[i64], values: &[i64]) -> Tensor {
        Tensor::raw(name, INT64, dims, values.iter().flat_map(|value| value.to_le_bytes()).collect())
    }

    pub fn strings(name: &str, dims: &[i64], values: &[&str]) -> Tensor {
        Tensor { name: name.into(), data_type: STRING, dims: dims.into(), data: Data::Strings(owned(values)) }
    }
}

fn owned(strings: &[&str]) -> Vec<String> {
    strings.iter().map(|&string| string.into()).collect()
}

macro_rules! attribute_from {
    ($($source:ty => $variant:ident),*) => {$(
        impl From<$source> for AttributeValue {
            fn from(value: $source) -> AttributeValue {
                AttributeValue::$variant(value.into())
            }
        }
    )*};
}

attribute_from!(
    f32 => Float, i64 => Int, &str => String, Tensor => Tensor, Graph => Graph, Vec<f32> => Floats, Vec<i64> => Ints
);

impl From<Vec<&str>> for AttributeValue {
    fn from(values: Vec<&str>) -> AttributeValue {
        AttributeValue::Strings(owned(&values))
    }
}

impl AttributeValue {
    /// The `AttributeType` number, which both formats share.
    fn kind(&self) -> i64 {
        match self {
            AttributeValue::Reference(_) => 0,
            AttributeValue::Float(_) => 1,
            AttributeValue::Int(_) => 2,
            AttributeValue::String(_) => 3,
            AttributeValue::Tensor(tensor) if is_sparse(tensor) => 11,
            AttributeValue::Tensor(_) => 4,
            AttributeValue::Graph(_) => 5,
            AttributeValue::Floats(_) => 6,
            AttributeValue::Ints(_) => 7,
            AttributeValue::Strings(_) => 8,
            AttributeValue::Other => 9,
            AttributeValue::Type(_) => 13,
        }
    }
}

fn is_sparse(tensor: &Tensor) -> bool {
    matches!(tensor.data, Data::Sparse { .. })
}
