//! A model between parsing and loading, while the caller fetches the external data that it names.

use crate::Exported;
use crate::elements::Bytes;
use js_sys::Uint8Array;
use std::rc::Rc;
use wasm_bindgen::prelude::*;
use weft_engine::{Files, Imported, Options, Session, Source};
use weft_graph::{Result, ensure, error};

/// A file that stays in JavaScript's memory: the wasm's never shrinks, so it takes only the weights themselves.
struct File {
    bytes: Bytes,
    size: u64,
}

impl File {
    fn new(array: &Uint8Array) -> Rc<File> {
        let bytes = Bytes::of(array);
        Rc::new(File { size: bytes.size(), bytes })
    }
}

impl Source for File {
    fn size(&self) -> u64 {
        self.size
    }

    fn read(&self, offset: u64, into: &mut [u8]) {
        self.bytes.read(offset, into);
    }
}

#[wasm_bindgen]
pub struct Model {
    file: Rc<File>,
    parsed: weft_engine::Model,
    external: Files,
}

#[wasm_bindgen]
impl Model {
    #[wasm_bindgen(constructor)]
    pub fn new(bytes: &Uint8Array) -> Exported<Model> {
        Ok(Model::read(bytes)?)
    }

    /// The locations of the external data, as the model writes them.
    #[wasm_bindgen(js_name = externalFiles)]
    pub fn external_files(&self) -> Vec<String> {
        self.parsed.external_files()
    }

    #[wasm_bindgen(js_name = addFile)]
    pub fn add_file(&mut self, location: String, bytes: &Uint8Array) {
        self.external.insert(location, File::new(bytes));
    }
}

impl Model {
    pub(crate) fn read(bytes: &Uint8Array) -> Result<Model> {
        let file = File::new(bytes);
        let parsed = weft_engine::parse(file.clone()).map_err(|error| error!("{error}"))?;
        Ok(Model { parsed, file, external: Files::default() })
    }

    pub(crate) fn import(self, options: &Options) -> Result<Imported> {
        ensure!(self.file.bytes.size() == self.file.size, "the model's buffer was detached while it was loading");
        weft_engine::import(&self.parsed, &self.external, &options.free_dimensions)
    }

    pub(crate) fn load(self, options: &Options) -> Result<Session> {
        Session::from_imported(self.import(options)?, options.level)
    }
}
