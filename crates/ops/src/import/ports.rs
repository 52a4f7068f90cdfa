//! A model's inputs and outputs as callers see them.

use crate::weights::{data_type, size};
use weft_graph::{DType, Dim, Fact, Result, bail, checked_count};
use weft_onnx::{Type, ValueInfo};

#[derive(Clone, Debug, PartialEq)]
pub enum PortDim {
    Fixed(usize),
    /// Only a label: exporters reuse one name for sizes that differ.
    Named(String),
    Unknown,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Port {
    pub name: String,
    pub dtype: Option<DType>,
    /// `None` when even the rank is free.
    pub shape: Option<Vec<PortDim>>,
}

pub(crate) type FreeDimensions = [(String, usize)];

fn declared_shape(declared: &Type, free: &FreeDimensions) -> Result<Option<Vec<PortDim>>> {
    let Type::Tensor { shape: Some(shape), .. } = declared else { return Ok(None) };
    let port_dim = |dim: &weft_onnx::Dim| match dim {
        weft_onnx::Dim::Value(value @ 0..) => size(*value).map(PortDim::Fixed),
        weft_onnx::Dim::Name(name) if !name.is_empty() => {
            let fixed = free.iter().find(|entry| entry.0 == *name);
            Ok(fixed.map_or_else(|| PortDim::Named(name.clone()), |entry| PortDim::Fixed(entry.1)))
        }
        _ => Ok(PortDim::Unknown),
    };
    shape.iter().map(port_dim).collect::<Result<_>>().map(Some)
}

/// What a declaration promises. Each free size is left unknown, so no two are taken to be equal.
pub(crate) fn declared_fact(declared: &Type, free: &FreeDimensions) -> Result<Fact> {
    match declared {
        Type::Tensor { data_type: code, .. } => {
            let dtype = data_type(*code)?;
            let Some(shape) = declared_shape(declared, free)? else { return Ok(Fact::new(dtype, None)) };
            let fixed = |dim: &PortDim| if let PortDim::Fixed(size) = dim { Some(*size) } else { None };
            checked_count(&shape.iter().map(|dim| fixed(dim).unwrap_or(1)).collect::<Vec<_>>(), dtype.width())?;
            Ok(Fact::new(dtype, Some(shape.iter().map(|dim| fixed(dim).map_or(Dim::UNKNOWN, Dim::from)).collect())))
        }
        Type::Sequence(item) => Ok(Fact::container(DType::Sequence, declared_fact(item, free)?)),
        Type::Optional(item) => Ok(Fact::container(DType::Optional, declared_fact(item, free)?)),
        Type::Other(kind) => bail!("it is a {kind}, which is not supported"),
        Type::Undeclared => bail!("it has no type"),
    }
}

pub(super) fn input(info: &ValueInfo, free: &FreeDimensions) -> Result<(Port, Fact)> {
    let fact = declared_fact(&info.declared, free)?;
    let shape = declared_shape(&info.declared, free)?;
    Ok((Port { name: info.name.clone(), dtype: Some(fact.dtype), shape }, fact))
}

/// Declarations are often stale, so an output's only fills in what inference left open.
pub(super) fn output(info: &ValueInfo, inferred: &Fact, free: &FreeDimensions) -> Port {
    let declared = declared_shape(&info.declared, free).ok().flatten();
    let shape = match &inferred.shape {
        _ if inferred.dtype.is_container() => None,
        None => declared,
        Some(dims) => {
            let declared = declared.filter(|declared| declared.len() == dims.len());
            let declared = declared.unwrap_or_else(|| vec![PortDim::Unknown; dims.len()]);
            Some(dims.iter().zip(declared).map(|(dim, declared)| dim.size().map_or(declared, PortDim::Fixed)).collect())
        }
    };
    Port { name: info.name.clone(), dtype: Some(inferred.dtype), shape }
}
