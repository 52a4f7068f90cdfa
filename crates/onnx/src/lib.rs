//! Reads model files, `.onnx` and `.ort`, into one [`Model`] whose weights are still byte ranges of the file.

#![forbid(unsafe_code)]

mod file;
mod flat;
mod model;
mod ort;
mod proto;
mod sniff;
mod source;
mod wire;
#[cfg(feature = "write")]
pub mod write;

use std::collections::TryReserveError;
use std::fmt;
use std::rc::Rc;

pub use file::{MAX_NESTING, MAX_STRUCTURE_BYTES};
pub use model::{
    Attribute, AttributeValue, Data, Dim, Function, Graph, Metadata, Model, Node, Opset, Tensor, Type, ValueInfo,
};
pub use source::{Bytes, Source};
pub use wire::read_varints;

/// Why a file cannot be read, in words for the user.
#[derive(Debug)]
pub struct Error(String);

pub type Result<T> = std::result::Result<T, Error>;

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

impl From<TryReserveError> for Error {
    fn from(_: TryReserveError) -> Error {
        Error("out of memory while reading the model".into())
    }
}

/// Reads a model in either format, which its contents tell apart.
pub fn parse(source: Rc<dyn Source>) -> Result<Model> {
    let mut file = file::File::new(source);
    if file.size() == 0 {
        return Err(Error("the model file is empty".into()));
    }
    let head = sniff::head(&*file.pages.source);
    let is_ort = is_ort(&head);
    let model = if is_ort { ort::model(&mut file) } else { proto::model(&mut file) };
    model.map_err(|error| match sniff::mistaken_for_a_model(&head) {
        Some(kind) if !is_ort => Error(format!("the file is not an ONNX model: it is {kind}")),
        _ => error,
    })
}

/// Refuses what servers and checkouts give in place of a file of weights, which a small tensor would take as its data.
pub fn check_external_file(location: &str, file: &dyn Source) -> Result<()> {
    match sniff::mistaken_for_weights(&sniff::head(file)) {
        Some(kind) => Err(Error(format!("the external data file \"{location}\" holds no weights: it is {kind}"))),
        None => Ok(()),
    }
}

/// Whether a file that starts with `head` is in ONNX Runtime's FlatBuffers format.
pub fn is_ort(head: &[u8]) -> bool {
    head.get(4..8) == Some(ort::IDENTIFIER.as_bytes())
}

fn canonical_domain(domain: String) -> String {
    if domain == "ai.onnx" { String::new() } else { domain }
}
