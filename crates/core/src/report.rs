//! What a session tells JavaScript about its model.

use crate::{Exported, to_js};
use serde::Serialize;
use wasm_bindgen::prelude::*;
use weft_engine::{Difference, Port, PortDim, Session};
use weft_graph::{Result, error};

#[derive(Serialize)]
struct Description<'a> {
    inputs: Vec<Metadata<'a>>,
    outputs: Vec<Metadata<'a>>,
    nodes: Vec<Node<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Node<'a> {
    node: &'a str,
    op_type: &'a str,
    /// None for a node that does no work at run time.
    provider: Option<&'a str>,
    reason: Option<&'a str>,
}

pub(crate) fn describe(engine: &Session) -> Exported<JsValue> {
    let mut placements = engine.placements().into_iter().peekable();
    let nodes = engine.origins().iter().map(|origin| {
        let placement = placements.next_if(|placement| std::ptr::eq(placement.origin, origin));
        Node {
            node: &origin.name,
            op_type: &origin.op_type,
            provider: placement.as_ref().map(|placement| placement.backend.unwrap_or("wasm")),
            reason: placement.and_then(|placement| placement.reason),
        }
    });
    to_js(&Description {
        inputs: engine.inputs().iter().map(Metadata::of).collect(),
        outputs: engine.outputs().iter().map(Metadata::of).collect(),
        nodes: nodes.collect(),
    })
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Metadata<'a> {
    name: &'a str,
    is_tensor: bool,
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    type_name: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    shape: Option<Vec<Dim<'a>>>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Dim<'a> {
    Length(u32),
    Name(&'a str),
}

impl<'a> Metadata<'a> {
    fn of(port: &'a Port) -> Metadata<'a> {
        let dtype = port.dtype.filter(|dtype| !dtype.is_container());
        let dim = |dim: &'a PortDim| match dim {
            PortDim::Fixed(length) => Dim::Length(*length as u32),
            PortDim::Named(name) => Dim::Name(name),
            PortDim::Unknown => Dim::Name(""),
        };
        Metadata {
            name: &port.name,
            is_tensor: dtype.is_some(),
            type_name: dtype.map(|dtype| dtype.name()),
            shape: dtype.map(|_| port.shape.iter().flatten().map(dim).collect()),
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Differing<'a> {
    node: &'a str,
    op_type: &'a str,
    provider: &'a str,
    dims: &'a [usize],
    expected_dims: &'a [usize],
    count: usize,
    index: usize,
    expected: f64,
    actual: f64,
    error: f64,
}

pub(crate) fn difference(found: &Difference) -> Result<JsValue> {
    let differing = Differing {
        node: &found.origin.name,
        op_type: &found.origin.op_type,
        provider: found.backend.unwrap_or("wasm"),
        dims: &found.actual_shape,
        expected_dims: &found.expected_shape,
        count: found.count,
        index: found.index,
        expected: found.expected,
        actual: found.actual,
        error: (found.actual - found.expected).abs(),
    };
    serde_wasm_bindgen::to_value(&differing).map_err(|error| error!("{error}"))
}
