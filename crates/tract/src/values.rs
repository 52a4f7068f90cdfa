//! Tensors and their descriptions, as they cross to and from JavaScript.

use js_sys::{Array, Uint8Array};
use serde::{Deserialize, Serialize};
use tract_onnx::pb::tensor_proto::DataType;
use tract_onnx::pb::tensor_shape_proto::dimension;
use tract_onnx::pb::{NodeProto, ValueInfoProto, type_proto};
use tract_onnx::tract_hir::internal::*;
use wasm_bindgen::JsValue;

const TYPE_NAMES: [(DatumType, &str); 13] = [
    (DatumType::F16, "float16"),
    (DatumType::F32, "float32"),
    (DatumType::F64, "float64"),
    (DatumType::I8, "int8"),
    (DatumType::I16, "int16"),
    (DatumType::I32, "int32"),
    (DatumType::I64, "int64"),
    (DatumType::U8, "uint8"),
    (DatumType::U16, "uint16"),
    (DatumType::U32, "uint32"),
    (DatumType::U64, "uint64"),
    (DatumType::Bool, "bool"),
    (DatumType::String, "string"),
];

fn type_name(datum_type: DatumType) -> Option<&'static str> {
    TYPE_NAMES.iter().find(|entry| entry.0 == datum_type).map(|entry| entry.1)
}

#[derive(Serialize, Deserialize)]
pub struct Value {
    r#type: String,
    dims: Vec<usize>,
    /// A `Uint8Array` of the elements' bytes, or an array of strings.
    #[serde(with = "serde_wasm_bindgen::preserve")]
    data: JsValue,
}

impl Value {
    pub fn new(tensor: &Tensor) -> TractResult<Value> {
        // tract computes sizes in a symbolic type, which is int64 in ONNX.
        let datum_type = match tensor.datum_type() {
            DatumType::TDim => DatumType::I64,
            other => other.unquantized(),
        };
        let name = type_name(datum_type).with_context(|| format!("an output has the type {datum_type:?}"))?;
        let data = match tensor.datum_type() {
            DatumType::String => {
                tensor.to_plain_array_view::<String>()?.iter().map(JsValue::from).collect::<Array>().into()
            }
            DatumType::TDim => Uint8Array::from(tensor.cast_to_dt(datum_type)?.as_bytes()).into(),
            _ => Uint8Array::from(tensor.as_bytes()).into(),
        };
        Ok(Value { r#type: name.into(), dims: tensor.shape().into(), data })
    }

    fn into_tensor(self) -> TractResult<Tensor> {
        let entry = TYPE_NAMES.iter().find(|entry| entry.1 == self.r#type);
        let datum_type = entry.with_context(|| format!("tract has no type {}", self.r#type))?.0;
        if datum_type == DatumType::String {
            let strings: Vec<String> = Array::from(&self.data).iter().filter_map(|item| item.as_string()).collect();
            return Ok(tract_ndarray::ArrayD::from_shape_vec(self.dims, strings)?.into());
        }
        // A Rust `bool` must be 0 or 1, which a cast from bytes ensures.
        let stored = if datum_type == DatumType::Bool { DatumType::U8 } else { datum_type };
        let (bytes, mut tensor) = (Uint8Array::from(self.data), Tensor::zero_dt(stored, &self.dims)?);
        ensure!(bytes.length() as usize == tensor.as_bytes().len(), "its data does not fill its shape");
        bytes.copy_to(tensor.as_bytes_mut());
        if stored == datum_type { Ok(tensor) } else { Ok(tensor.cast_to_dt(datum_type)?.into_owned()) }
    }
}

#[derive(Serialize)]
#[serde(untagged)]
enum Size {
    Fixed(usize),
    Free(String),
}

/// `InferenceSession.ValueMetadata`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Port {
    name: String,
    is_tensor: bool,
    r#type: Option<&'static str>,
    shape: Vec<Size>,
    #[serde(skip)]
    has_rank: bool,
}

impl Port {
    pub fn new(info: &ValueInfoProto) -> Port {
        let declared = info.r#type.as_ref().and_then(|declared| declared.value.as_ref());
        let tensor = declared.map(|type_proto::Value::TensorType(tensor)| tensor);
        let r#type = tensor.and_then(|tensor| type_name(DataType::try_from(tensor.elem_type).ok()?.try_into().ok()?));
        let dims = tensor.and_then(|tensor| tensor.shape.as_ref()).map(|shape| &shape.dim);
        let shape = dims.into_iter().flatten().map(|dim| match &dim.value {
            Some(dimension::Value::DimValue(size)) => {
                usize::try_from(*size).map_or(Size::Free(String::new()), Size::Fixed)
            }
            Some(dimension::Value::DimParam(name)) => Size::Free(name.clone()),
            None => Size::Free(String::new()),
        });
        let (name, has_rank) = (info.name.clone(), dims.is_some());
        Port { name, is_tensor: r#type.is_some(), r#type, shape: shape.collect(), has_rank }
    }

    /// Checks a feed against this input.
    pub fn accept(&self, mut feed: Value) -> TractResult<Tensor> {
        let name = &self.name;
        if let Some(expected) = self.r#type.filter(|&expected| expected != feed.r#type) {
            bail!("input \"{name}\" must be {expected}, not {}", feed.r#type);
        }
        if self.has_rank {
            if self.shape.is_empty() && feed.dims == [1] {
                feed.dims.clear();
            }
            let rank = self.shape.len();
            ensure!(feed.dims.len() == rank, "input \"{name}\" must have {rank} dimensions, not {:?}", feed.dims);
        }
        for (axis, (size, found)) in self.shape.iter().zip(&feed.dims).enumerate() {
            if let Size::Fixed(size) = size {
                ensure!(size == found, "input \"{name}\" must have size {size} on axis {axis}, not {found}");
            }
        }
        feed.into_tensor().with_context(|| format!("input \"{name}\""))
    }
}

/// An entry of `session.placement`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Placed {
    node: String,
    op_type: String,
}

impl Placed {
    pub fn new(node: &NodeProto) -> Placed {
        let name = [&node.name].into_iter().chain(&node.output).find(|name| !name.is_empty());
        Placed { node: name.cloned().unwrap_or_default(), op_type: node.op_type.clone() }
    }
}
