//! Loads and runs models that the tests build, through their file bytes.

use std::rc::Rc;
use weft_engine::{DType, Files, Level, Options, Session, Tensor, parse};
use weft_onnx::Model;

pub fn load_with(model: &Model, files: Files, options: &Options) -> Result<Session, String> {
    let model = parse(Rc::new(model.to_onnx())).map_err(|error| error.to_string())?;
    Session::new(model, files, options).map_err(|error| error.to_string())
}

pub fn load(model: &Model) -> Result<Session, String> {
    load_with(model, Files::default(), &Options::default())
}

pub fn run_session(session: &mut Session, feeds: &[Tensor]) -> Result<Vec<Tensor>, String> {
    let fetches: Vec<usize> = (0..session.outputs().len()).collect();
    pollster::block_on(session.run(feeds.to_vec(), &fetches, &())).map_err(|error| error.to_string())
}

/// The results, which must be the same with and without optimisation.
pub fn run(model: &Model, feeds: &[Tensor]) -> Result<Vec<Tensor>, String> {
    let plain = Options { level: Level::Disabled, ..Options::default() };
    let results = run_session(&mut load(model)?, feeds)?;
    assert_eq!(results, run_session(&mut load_with(model, Files::default(), &plain)?, feeds)?);
    Ok(results)
}

#[track_caller]
pub fn assert_refused<T>(result: Result<T, String>, words: &[&str]) {
    let message = result.err().expect("it should be refused");
    assert!(words.iter().all(|word| message.contains(word)), "{message:?} lacks one of {words:?}");
}

pub fn floats(shape: &[usize], values: &[f32]) -> Tensor {
    Tensor::from_slice(DType::F32, shape, values).unwrap()
}

pub fn ints(shape: &[usize], values: &[i64]) -> Tensor {
    Tensor::from_slice(DType::I64, shape, values).unwrap()
}
