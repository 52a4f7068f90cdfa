//! Seeded random graphs through the whole engine, against the reference evaluation of the graph as it was built.
//!
//! `WEFT_SEED=n` runs the one graph that a failure names.

mod found;

use drafts::plain::{difference, listing};
use drafts::{Case, Draft, RUNS, seeds};
use grower::Grower;
use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use weft_engine::{DType, Level, Origin, Port, Session};
use weft_graph::rewrite::optimize;
use weft_graph::{Graph, Prim};
use weft_ops::Imported;
use weft_testing::{drafts, grower};

fn session(graph: &Graph, level: Level) -> weft_engine::Result<Session> {
    let port = |index| Port { name: format!("{index}"), dtype: None, shape: None };
    let (inputs, outputs) = ((0..graph.inputs.len()).map(port).collect(), (0..graph.outputs.len()).map(port).collect());
    Session::from_imported(Imported { graph: graph.clone(), origins: vec![Origin::default()], inputs, outputs }, level)
}

/// Runs each set of feeds, then the first again, which finds its plan made, and then asks for one output alone.
fn check(case: &Case, level: Level, slack: f64) -> Result<(), String> {
    let mut session = session(&case.graph, level).map_err(|error| error.to_string())?;
    let all: Vec<usize> = (0..case.graph.outputs.len()).collect();
    for (run, fetches) in (0..RUNS).map(|run| (run, &all[..])).chain([(0, &all[..]), (1, &all[..1])]) {
        let results = pollster::block_on(session.run(case.feeds[run].clone(), fetches, &()));
        for (index, got) in results.map_err(|error| format!("run {run}: {error}"))?.iter().enumerate() {
            if let Some(difference) = difference(got, &case.results[run][index], slack) {
                return Err(format!("run {run}, output {index}: {difference}"));
            }
        }
    }
    Ok(())
}

/// Checks one seed's graph, and adds the names of its primitives, once rewritten, to `seen`.
fn check_seed(seed: u64, seen: &mut BTreeSet<String>) {
    // The plain evaluation rounds halves at every step, where the engine does not.
    let (float, tolerance) = if seed % 10 == 9 { (DType::F16, 3e-2) } else { (DType::F32, 1e-4) };
    let draft = Draft::new(seed, float);
    let (outputs, reach) = Grower::graph(&draft);
    let case = draft.finish(outputs);
    let rewritten = optimize(case.graph.clone(), Level::All, &[]).unwrap();
    let name = |prim: &Prim| format!("{prim:?}").chars().take_while(char::is_ascii_alphabetic).collect();
    seen.extend(rewritten.nodes.iter().map(|node| name(&node.prim)));
    for level in [Level::All, [Level::Disabled, Level::Basic][seed as usize % 2]] {
        let outcome = catch_unwind(AssertUnwindSafe(|| check(&case, level, tolerance * reach)));
        if let Err(fault) = outcome.unwrap_or(Err("a panic".into())) {
            let feeds = case.feeds.iter().map(|feeds| feeds.iter().map(|feed| feed.shape()).collect::<Vec<_>>());
            let (feeds, before, after) = (feeds.collect::<Vec<_>>(), listing(&case.graph), listing(&rewritten));
            panic!("seed {seed} at {level:?}: {fault}\nfeeds {feeds:?}\n{before}which is rewritten to\n{after}");
        }
    }
}

#[test]
fn the_engine_agrees_with_the_reference() {
    let mut seen = BTreeSet::new();
    if let Ok(seed) = std::env::var("WEFT_SEED") {
        return check_seed(seed.parse().unwrap(), &mut seen);
    }
    (0..seeds(160, 5000)).for_each(|seed| check_seed(seed, &mut seen));
    let expected = "Accumulate ArgReduce Attention BlockMatMul Concat Conv ConvTranspose DynamicQuantize Expand Gather \
        GatherElements GatherNd If IntConv IntMatMul Loop Map MatMul Norm Pad Pool Recurrent Reduce Reshape Resize \
        ScatterElements ScatterNd Slice Softmax TopK Transpose GroupedMatMul LinearAttention";
    let missed: Vec<&str> = expected.split(' ').filter(|name| !seen.contains(*name)).collect();
    assert!(missed.is_empty(), "no graph had {missed:?}");
}
