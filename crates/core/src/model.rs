//! A model between parsing and loading, while the caller fetches the external data that it names.

use crate::fields::Field;
use crate::file::File;
use crate::{Exported, options, to_js};
use js_sys::Array;
use serde::Serialize;
use std::rc::Rc;
use wasm_bindgen::convert::TryFromJsValue;
use wasm_bindgen::prelude::*;
use weft_engine::{Files, Imported, Options};
use weft_graph::{Result, ensure, error};

#[wasm_bindgen]
pub struct Model {
    parsed: weft_engine::Model,
    external: Files,
    /// Each with whether its chunks are the model's to free.
    files: Vec<(Rc<File>, bool)>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Metadata<'a> {
    producer_name: &'a str,
    producer_version: &'a str,
    graph_name: &'a str,
    domain: &'a str,
    description: &'a str,
    version: f64,
    custom_metadata: &'a [(String, String)],
}

#[wasm_bindgen]
impl Model {
    /// A file is a list of byte arrays. If it `is_owned`, loading detaches them as it goes.
    #[wasm_bindgen(constructor)]
    pub fn new(chunks: &Array, is_owned: bool) -> Exported<Model> {
        let file = File::new(chunks);
        let parsed = weft_engine::parse(file.clone())?;
        Ok(Model { parsed, external: Files::default(), files: vec![(file, is_owned)] })
    }

    /// The locations of the external data, as the model writes them.
    #[wasm_bindgen(js_name = externalFiles)]
    pub fn external_files(&self) -> Vec<String> {
        self.parsed.external_files()
    }

    #[wasm_bindgen(js_name = addFile)]
    pub fn add_file(&mut self, location: String, chunks: &Array, is_owned: bool) {
        let file = File::new(chunks);
        self.external.insert(location, file.clone());
        self.files.push((file, is_owned));
    }

    /// The parts of the wasm that its operators are in.
    #[wasm_bindgen(js_name = neededParts)]
    pub fn needed_parts(&self) -> Vec<String> {
        weft_engine::parts_needed(&self.parsed).into_iter().map(String::from).collect()
    }

    /// `customMetadata` is a list of keys and values.
    pub fn metadata(&self) -> Exported<JsValue> {
        let own = &self.parsed.metadata;
        to_js(&Metadata {
            producer_name: &own.producer_name,
            producer_version: &own.producer_version,
            graph_name: &self.parsed.graph.name,
            domain: &own.domain,
            description: &own.description,
            version: own.version as f64,
            custom_metadata: &own.custom,
        })
    }

    /// About how many multiply-adds a run takes.
    #[wasm_bindgen(js_name = estimateWork)]
    pub fn estimate_work(&self, options: &JsValue) -> Exported<f64> {
        Ok(weft_engine::estimate_work(&self.import(&options::for_engine(&Field::options(options)?)?)?.graph))
    }
}

impl Model {
    fn import(&self, options: &Options) -> Result<Imported> {
        ensure!(self.files.iter().all(|(file, _)| file.is_attached()), "a buffer was detached while it was loading");
        weft_engine::import(&self.parsed, &self.external, &options.free_dimensions)
    }

    /// A model that is refused leaves its files whole, for the next provider.
    pub(crate) fn into_imported(self, options: &Options) -> Result<Imported> {
        let imported = self.import(options)?;
        self.files.iter().filter(|(_, is_owned)| *is_owned).for_each(|(file, _)| file.expend());
        Ok(imported)
    }

    pub(crate) async fn read_again(reread: js_sys::Function, options: Options) -> Result<Imported> {
        let failure = |cause: JsValue| {
            let cause = Field { name: String::new(), value: cause }.get("message").value;
            error!("the model could not be read again: {}", crate::fields::text_of(&cause))
        };
        let promise: js_sys::Promise = reread.call0(&JsValue::UNDEFINED).map_err(failure)?.unchecked_into();
        let model = wasm_bindgen_futures::JsFuture::from(promise).await.map_err(failure)?;
        Model::try_from_js_value(model).map_err(failure)?.into_imported(&options)
    }
}
