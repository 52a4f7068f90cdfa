//! The engine's seeded random graphs, which use every primitive, against the reference evaluation. In a browser they run
//! on its GPU. Natively each plan's WGSL goes through naga, and the CPU stands in for the device.

#[cfg(target_arch = "wasm32")]
mod device;
#[cfg(not(target_arch = "wasm32"))]
mod rehearsal;
mod tiles;

use drafts::plain::{difference, listing};
use drafts::{Case, Draft, RUNS};
use std::rc::Rc;
use weft_engine::{DType, Imported, Level, Origin, Port, Session};
use weft_graph::Backend;
use weft_testing::{drafts, grower};

fn imported(case: &Case) -> Imported {
    let ports = |count| (0..count).map(|index| Port { name: format!("{index}"), dtype: None, shape: None }).collect();
    let (inputs, outputs) = (ports(case.graph.inputs.len()), ports(case.graph.outputs.len()));
    Imported { graph: case.graph.clone(), origins: vec![Origin::default()], inputs, outputs }
}

/// Runs each set of feeds, and then the first again, which replays its plan.
async fn run(case: Rc<Case>, level: Level, slack: f64, backend: Rc<dyn Backend>) -> Result<(), String> {
    let source = case.clone();
    let reload = Rc::new(move || Box::pin(std::future::ready(Ok(imported(&source)))) as _);
    let mut session =
        Session::on_devices(imported(&case), reload, level, &[backend]).await.map_err(|error| error.to_string())?;
    let all: Vec<usize> = (0..case.graph.outputs.len()).collect();
    for run in (0..RUNS).chain([0]) {
        let results = session.run(case.feeds[run].clone(), &all, &()).await;
        for (index, got) in results.map_err(|error| format!("run {run}: {error}"))?.iter().enumerate() {
            if let Some(difference) = difference(got, &case.results[run][index], slack) {
                return Err(format!("run {run}, output {index}: {difference}"));
            }
        }
    }
    match session.placements().iter().filter_map(|placement| placement.reason).find(|why| why.contains("compile")) {
        Some(reason) => Err(reason.into()),
        None => Ok(()),
    }
}

/// Says what is wrong with one kind of product, on a backend that is forced to `tile`.
async fn tile_fault(tile: usize, kind: usize, float: DType, backend: Rc<dyn Backend>) -> Option<String> {
    let slack = if float == DType::F16 { 5e-2 } else { 2e-4 };
    let fault = run(Rc::new(tiles::case(tile, kind, float)), Level::All, slack, backend).await.err()?;
    Some(format!("tile {tile}, kind {kind}: {fault}"))
}

/// Says what is wrong with one seed's graph.
async fn fault(seed: u64, backend: Rc<dyn Backend>) -> Option<String> {
    // The plain evaluation rounds halves at every step, where shaders do not.
    let (float, tolerance) = if seed % 10 == 9 { (DType::F16, 3e-2) } else { (DType::F32, 1e-4) };
    let draft = Draft::new(seed, float);
    let (outputs, reach) = grower::Grower::graph(&draft);
    let case = Rc::new(draft.finish(outputs));
    let level = if seed % 3 == 2 { Level::Disabled } else { Level::All };
    let fault = run(case.clone(), level, tolerance * reach, backend).await.err()?;
    Some(format!("seed {seed} at {level:?}: {fault}\n{}", listing(&case.graph)))
}
