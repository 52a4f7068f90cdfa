//! tract-onnx behind the few calls that `pkg-template/src/tract.ts` makes.
//!
//! tract may panic on a model that it dislikes, so the caller gives each session an instance of its own.

#![forbid(unsafe_code)]

mod classical;
mod graph;
mod values;

use std::path::Path;
use std::rc::Rc;

use js_sys::WebAssembly::RuntimeError;
use js_sys::{Map, Uint8Array};
use tract_onnx::data_resolver::ModelDataResolver;
use tract_onnx::prelude::*;
use tract_onnx::tract_hir::internal::{HashMap, TractError, bail, format_err};
use wasm_bindgen::prelude::*;

use values::{Placed, Port, Value};

/// The whole chain of causes, since the outermost alone is only "failed to analyse".
fn explain(error: TractError) -> JsError {
    JsError::new(&format!("{error:#}"))
}

/// Gives a panic's trap its message.
#[wasm_bindgen(start)]
fn start() {
    std::panic::set_hook(Box::new(|panic| wasm_bindgen::throw_val(RuntimeError::new(&panic.to_string()).into())));
}

struct ExternalData(HashMap<String, Vec<u8>>);

impl ModelDataResolver for ExternalData {
    fn read_bytes_from_path(&self, _: &mut Vec<u8>, path: &Path, _: usize, _: Option<usize>) -> TractResult<()> {
        bail!("there is no file system to read {path:?} from")
    }

    fn read_external(
        &self,
        into: &mut Vec<u8>,
        _folder: &str,
        location: &str,
        offset: usize,
        length: Option<usize>,
    ) -> TractResult<()> {
        let rest = self.0.get(location).and_then(|file| file.get(offset..));
        let range = rest.and_then(|rest| rest.get(..length.unwrap_or(rest.len())));
        into.extend_from_slice(
            range.ok_or_else(|| format_err!("external data \"{location}\" is missing or too short"))?,
        );
        Ok(())
    }
}

/// A model file whose external data is yet to be fetched.
#[wasm_bindgen]
pub struct ModelFile {
    bytes: Rc<Vec<u8>>,
    external_files: Vec<String>,
}

#[wasm_bindgen]
impl ModelFile {
    /// Weft's reader goes first, for its limits and for its messages about broken files.
    #[wasm_bindgen(constructor)]
    pub fn new(bytes: Vec<u8>) -> Result<ModelFile, JsError> {
        if weft_onnx::is_ort(&bytes) {
            return Err(JsError::new("tract reads .onnx files, not .ort"));
        }
        let bytes = Rc::new(bytes);
        let external_files = weft_onnx::parse(bytes.clone())?.external_files();
        Ok(ModelFile { external_files, bytes })
    }

    #[wasm_bindgen(js_name = externalFiles)]
    pub fn external_files(&self) -> Vec<String> {
        self.external_files.clone()
    }

    /// `files` maps locations to their bytes, and `free_dimensions` is an object of sizes by name.
    pub fn load(self, files: &Map, free_dimensions: JsValue) -> Result<Session, JsError> {
        let contents = |name: &String| (name.clone(), Uint8Array::new(&files.get(&name.into())).to_vec());
        let files = ExternalData(self.external_files.iter().map(contents).collect());
        for (location, file) in &files.0 {
            weft_onnx::check_external_file(location, file)?;
        }
        Session::new(&self.bytes, files, &serde_wasm_bindgen::from_value(free_dimensions)?).map_err(explain)
    }
}

#[wasm_bindgen]
pub struct Session {
    plan: Arc<TypedRunnableModel>,
    inputs: Vec<Port>,
    outputs: Vec<Port>,
    nodes: Vec<Placed>,
}

impl Session {
    fn new(mut bytes: &[u8], files: ExternalData, free_dimensions: &HashMap<String, i64>) -> TractResult<Session> {
        // Exporters often declare shapes that are stale or wrong, so only the inputs' are believed.
        let mut onnx = onnx().with_ignore_output_shapes(true).with_ignore_value_info(true);
        onnx.provider = Arc::new(files);
        let mut model = onnx.proto_model_for_read(&mut bytes)?;
        let main = model.graph.get_or_insert_default();
        let nodes = main.node.iter().filter(|node| node.op_type != "Constant").map(Placed::new).collect();
        classical::respell(main)?;
        graph::check_operators(main, &onnx)?;
        graph::override_dimensions(main, free_dimensions);
        let inputs = graph::feeds(main).map(Port::new).collect();
        let outputs = main.output.iter().map(Port::new).collect();
        graph::name_unknown_dimensions(main);

        let parsed = onnx.parse(&model, Some(""))?;
        if let Some(name) = parsed.unresolved_inputs.first() {
            bail!("value \"{name}\" is not defined");
        }
        Ok(Session { plan: parsed.model.into_optimized()?.into_runnable()?, inputs, outputs, nodes })
    }

    fn evaluate(&self, feeds: Vec<Value>) -> TractResult<Vec<Value>> {
        let feeds = self.inputs.iter().zip(feeds).map(|(port, feed)| Ok(port.accept(feed)?.into_tvalue()));
        self.plan.run(feeds.collect::<TractResult<_>>()?)?.iter().map(|result| Value::new(result)).collect()
    }
}

#[wasm_bindgen]
impl Session {
    /// Lists of the inputs, the outputs and the nodes.
    pub fn describe(&self) -> Result<JsValue, JsError> {
        Ok(serde_wasm_bindgen::to_value(&(&self.inputs, &self.outputs, &self.nodes))?)
    }

    /// Takes a value for each input and gives one for each output.
    pub fn run(&self, feeds: JsValue) -> Result<JsValue, JsError> {
        let results = self.evaluate(serde_wasm_bindgen::from_value(feeds)?).map_err(explain)?;
        Ok(serde_wasm_bindgen::to_value(&results)?)
    }
}
