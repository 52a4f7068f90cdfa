//! The engine's seeded random graphs, against the reference evaluation.

use crate::drafts::plain::{difference, listing};
use crate::drafts::{Draft, RUNS};
use crate::grower::Grower;
use crate::{modest, open, provider, session};
use std::collections::BTreeSet;
use std::ops::Range;
use wasm_bindgen::prelude::*;
use wasm_bindgen_test::wasm_bindgen_test;
use weft_graph::DType;

const SEEDS: u64 = if option_env!("WEFT_FULL").is_some() { 1000 } else { 100 };

async fn check(provider: &JsValue, seeds: Range<u64>) {
    let backend = open(provider).await;
    let (mut placed, mut faults) = (BTreeSet::new(), Vec::new());
    for seed in seeds {
        let (float, tolerance) = if seed % 10 == 9 { (DType::F16, 3e-2) } else { (DType::F32, 1e-4) };
        let draft = Draft::new(seed, float);
        let (outputs, reach) = Grower::graph(&draft);
        let case = draft.finish(outputs);
        let mut session = session(&case.graph, &backend).await;
        let all: Vec<usize> = (0..case.graph.outputs.len()).collect();
        for (run, fetches) in (0..RUNS).map(|run| (run, &all[..])).chain([(0, &all[..]), (1, &all[..1])]) {
            let differs = |(index, got)| {
                Some(format!("output {index}: {}", difference(got, &case.results[run][index], tolerance * reach)?))
            };
            let fault = match session.run(case.feeds[run].clone(), fetches, &()).await {
                Ok(results) => results.iter().enumerate().find_map(differs),
                Err(error) => Some(error.to_string()),
            };
            if let Some(fault) = fault {
                faults.push(format!("seed {seed}, run {run}: {fault}\n{}", listing(&case.graph)));
                break;
            }
        }
        for place in session.placements() {
            placed.extend(place.backend.map(|_| place.origin.op_type.clone()));
            // The builder throws these for calls that break the specification or the limits: a fault of the lowering.
            faults.extend(
                place
                    .reason
                    .filter(|reason| reason.contains("TypeError") || reason.contains("was due"))
                    .map(|reason| format!("seed {seed}: {reason}")),
            );
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    let expected =
        "Concat Conv ConvTranspose Expand Gather Map MatMul Norm Pad Pool Reduce Resize Slice Softmax Transpose";
    let missed: Vec<&str> = expected.split(' ').filter(|name| !placed.contains(*name)).collect();
    assert!(missed.is_empty(), "no {missed:?} ran on WebNN");
}

#[wasm_bindgen_test]
async fn webnn_agrees_with_the_reference() {
    check(&provider("{}"), 0..SEEDS).await;
}

#[wasm_bindgen_test]
async fn so_it_does_within_narrower_limits() {
    check(&modest().await, SEEDS..2 * SEEDS).await;
}
