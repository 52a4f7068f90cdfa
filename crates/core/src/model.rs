//! A model between parsing and loading, while the caller fetches the external data that it names.

use crate::elements::Bytes;
use crate::{Exported, Intake};
use js_sys::Uint8Array;
use std::ops::Range;
use std::rc::Rc;
use wasm_bindgen::prelude::*;
use weft_engine::{Files, Imported, Options, Session, Source};
use weft_graph::{Result, ensure, error};

/// A file that stays in JavaScript's memory: the wasm's never shrinks, so it takes only the weights themselves.
pub(crate) struct File {
    bytes: Bytes,
    size: u64,
}

impl File {
    pub fn new(array: &Uint8Array) -> Rc<File> {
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
    /// The caller's bytes, unless the file was streamed.
    file: Option<Rc<File>>,
    parsed: weft_engine::Model,
    /// In order of their locations.
    wanted: Vec<(String, Vec<Range<u64>>)>,
    external: Files,
}

#[wasm_bindgen]
impl Model {
    #[wasm_bindgen(constructor)]
    pub fn new(bytes: &Uint8Array) -> Exported<Model> {
        Ok(Model::read(bytes)?)
    }

    #[wasm_bindgen(js_name = fromIntake)]
    pub fn from_intake(intake: Intake) -> Exported<Model> {
        Ok(Model::parse(Rc::new(intake))?)
    }

    /// The locations of the external data, as the model writes them.
    #[wasm_bindgen(js_name = externalFiles)]
    pub fn external_files(&self) -> Vec<String> {
        self.wanted.iter().map(|(location, _)| location.clone()).collect()
    }

    #[wasm_bindgen(js_name = intakeFor)]
    pub fn intake_for(&self, location: &str) -> Intake {
        let found = self.wanted.binary_search_by(|(other, _)| other.as_str().cmp(location));
        Intake::for_ranges(found.map_or(Vec::new(), |index| self.wanted[index].1.clone()))
    }

    #[wasm_bindgen(js_name = addIntake)]
    pub fn add_intake(&mut self, location: String, intake: Intake) {
        self.external.insert(location, Rc::new(intake));
    }

    #[wasm_bindgen(js_name = addFile)]
    pub fn add_file(&mut self, location: String, bytes: &Uint8Array) {
        self.external.insert(location, File::new(bytes));
    }
}

impl Model {
    pub(crate) fn read(bytes: &Uint8Array) -> Result<Model> {
        let file = File::new(bytes);
        Ok(Model { file: Some(file.clone()), ..Model::parse(file)? })
    }

    fn parse(source: Rc<dyn Source>) -> Result<Model> {
        let parsed = weft_engine::parse(source).map_err(|error| error!("{error}"))?;
        Ok(Model { file: None, wanted: parsed.external_files(), parsed, external: Files::default() })
    }

    pub(crate) fn import(self, options: &Options) -> Result<Imported> {
        let is_whole = self.file.as_ref().is_none_or(|file| file.bytes.size() == file.size);
        ensure!(is_whole, "the model's buffer was detached while it was loading");
        weft_engine::import(&self.parsed, &self.external, &options.free_dimensions)
    }

    pub(crate) fn load(self, options: &Options) -> Result<Session> {
        Session::from_imported(self.import(options)?, options.level)
    }
}
