//! Tries a mutated model twice: with its inputs as constants, which the reference evaluation folds, and with them fed
//! to the tuned engine. Either may refuse it. If neither does, their results must have the same types and shapes.
//! Values are left to the random-graph tests, since mutants are often too ill-conditioned to compare.

use crate::{any_mut, integer, pick, tensors};
use fastrand::Rng;
use std::cell::Cell;
use std::pin::Pin;
use std::rc::Rc;
use weft_engine::{Files, Level, Monitor, Options, Session, Source, Tensor};
use weft_onnx::{Dim, Model, Type};

pub const EXTERNAL_FILE: &str = "weights.bin";

pub enum Reached {
    Reader,
    Importer,
    Run,
    Results,
}

/// Cancels a run after this many pauses, as a user would an endless loop.
struct Impatient(Cell<u32>);

impl Monitor for Impatient {
    fn pause(&self) -> Option<Pin<Box<dyn Future<Output = Result<(), weft_engine::Error>> + '_>>> {
        self.0.set(self.0.get().saturating_sub(1));
        if self.0.get() > 0 {
            return None;
        }
        Some(Box::pin(async { Err(weft_engine::Error::new(format_args!("cancelled"))) }))
    }
}

pub fn run(rng: &mut Rng, model: &Model) -> Reached {
    let (fed, feeds) = with_feeds(rng, model);
    let mut file = if rng.u8(..4) == 0 { fed.to_ort() } else { fed.to_onnx() };
    let is_damaged = rng.u8(..10) == 0;
    if is_damaged {
        damage(rng, &mut file);
    }
    let level = pick(rng, &[Level::All, Level::All, Level::All, Level::Basic, Level::Disabled]);
    let folded = attempt(model.to_onnx(), Level::Disabled, &[]);
    let results = match attempt(file, level, &feeds) {
        Ok(results) => results,
        Err(reached) => return reached,
    };
    for (found, expected) in results.iter().zip(&folded.ok().filter(|_| !is_damaged).unwrap_or_default()) {
        assert_eq!(found.dtype(), expected.dtype(), "the type, fed and folded");
        // A loop that makes no turn has only what was known at load to shape its results by.
        if !has_loop(model) {
            assert_eq!(found.shape(), expected.shape(), "the shape, fed and folded");
        }
    }
    Reached::Results
}

fn has_loop(model: &Model) -> bool {
    let graphs = model.functions.iter().map(|function| &function.body).chain([&model.graph]);
    // One inside a branch counts too.
    graphs.flat_map(|graph| &graph.nodes).any(|node| ["If", "Loop", "Scan"].contains(&node.op_type.as_str()))
}

/// Turns the first initializer and some others into feeds, declared with fixed sizes, free sizes or no shape.
fn with_feeds(rng: &mut Rng, model: &Model) -> (Model, Vec<Tensor>) {
    let (mut model, mut feeds, freedom) = (model.clone(), Vec::new(), rng.u8(..4));
    for stored in std::mem::take(&mut model.graph.initializers) {
        let Some(feed) = tensors::decode(&stored).filter(|_| feeds.is_empty() || rng.bool()) else {
            model.graph.initializers.push(stored);
            continue;
        };
        let is_ranked = freedom < 3 || rng.bool();
        let dim = |&size: &i64| if rng.u8(..2) < freedom { Dim::Unknown } else { Dim::Value(size) };
        let shape = is_ranked.then(|| stored.dims.iter().map(dim).collect());
        model.graph = model.graph.typed_input(&stored.name, Type::Tensor { data_type: stored.data_type, shape });
        feeds.push(feed);
    }
    (model, feeds)
}

fn damage(rng: &mut Rng, file: &mut Vec<u8>) {
    for _ in 0..rng.u8(1..4) {
        let place = rng.usize(..=file.len());
        match rng.u8(..8) {
            0 => file.truncate(place),
            1 => file.insert(place, rng.u8(..)),
            2 | 3 => {
                let word = integer(rng).to_le_bytes();
                file[place & !3..].iter_mut().zip(&word[..4]).for_each(|(old, new)| *old = *new);
            }
            _ => any_mut(rng, file).into_iter().for_each(|byte| *byte ^= 1 << rng.u8(..8)),
        }
    }
}

fn attempt(file: Vec<u8>, level: Level, feeds: &[Tensor]) -> Result<Vec<Tensor>, Reached> {
    weft_engine::seed_random(1);
    let model = weft_engine::parse(Rc::new(file)).or(Err(Reached::Reader))?;
    let files = Files::from_iter([(EXTERNAL_FILE.into(), Rc::new(vec![1u8; 256]) as Rc<dyn Source>)]);
    let mut session =
        Session::new(model, files, &Options { level, ..Options::default() }).or(Err(Reached::Importer))?;
    if session.inputs().len() != feeds.len() {
        return Err(Reached::Run);
    }
    let fetches: Vec<usize> = (0..session.outputs().len()).collect();
    let mut run = || pollster::block_on(session.run(feeds.to_vec(), &fetches, &Impatient(Cell::new(40))));
    // The second run meets what the first left behind, whether it succeeded or not.
    let first = run();
    run().and(first).or(Err(Reached::Run))
}
