//! The operators of ONNX Runtime's `com.microsoft` domain that published and optimised models contain. It has only ever
//! had one version. Those that are variants of a standard operator sit beside it, under `network/`.

pub mod attention;
pub mod blocked;
pub mod diffusion;
pub mod experts;
pub mod exporters;
pub mod fused;
pub mod gates;
pub mod group_query;
pub mod integer;
pub mod lstm;
pub mod qlinear;
mod windowed_cache;

use crate::table::{self, MICROSOFT};
use crate::{Node, Operator};
use weft_graph::{Builder, Result, Value};

const fn op(name: &'static str, expand: fn(&Node, &mut Builder) -> Result<Value>) -> Operator {
    table::op(name, 1, expand).of(MICROSOFT)
}

const fn multi(name: &'static str, expand: fn(&Node, &mut Builder) -> Result<Vec<Value>>) -> Operator {
    table::multi(name, 1, expand).of(MICROSOFT)
}
