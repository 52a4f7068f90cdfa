//! Rewrites that make a graph cheaper on every backend.
//!
//! Each is a [`pass::Rule`]: a function that reads as the formula that it matches, and gives an equal value. They run
//! in three passes, since each pass needs the one before to have removed readers and hides shapes from the one after.

mod attention;
mod basic;
mod bodies;
mod cse;
mod fold;
mod formulas;
mod halves;
mod maps;
mod pass;
mod pattern;
mod quantized;
mod steps;
mod weights;
mod winograd;

use crate::{Graph, Origin, Result};
use pass::{Context, Rule, apply};

/// How far to rewrite.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// Which also rules out Winograd's method.
    Disabled,
    /// Drops, shares, moves and folds nodes, but fuses none.
    Basic,
    Extended,
    #[default]
    All,
}

const BASIC: &[&[Rule]] = &[&[basic::simplify], &[halves::widen_constant, fold::fold, winograd::allow]];

const FULL: &[&[Rule]] = &[
    // Quantised weights are claimed before anything folds them.
    &[basic::simplify, formulas::recognize, quantized::keep_codes],
    &[
        halves::widen_constant,
        fold::fold,
        winograd::allow,
        weights::absorb_pad,
        weights::absorb_step,
        attention::fuse,
        maps::affine,
    ],
    &[maps::fuse],
];

fn apply_all(passes: &[&[Rule]], graph: Graph, origins: &[Origin]) -> Result<Graph> {
    let mut context = Context::new(origins);
    passes.iter().try_fold(graph, |graph, rules| apply(rules, graph, &mut context))
}

/// A graph that gives the same results with less work.
pub fn optimize(mut graph: Graph, level: Level, origins: &[Origin]) -> Result<Graph> {
    let passes = match level {
        Level::Disabled => return Ok(graph),
        Level::Basic => BASIC,
        Level::Extended | Level::All => FULL,
    };
    bodies::sink(&mut graph);
    apply_all(passes, graph, origins)
}

/// Computes float16 and bfloat16 values in float32, between the same inputs and outputs. The graph has no bodies.
pub fn widen_halves(graph: Graph, origins: &[Origin]) -> Result<Graph> {
    if !graph.facts.iter().any(|fact| pattern::is_half(fact.dtype)) {
        return Ok(graph);
    }
    apply_all(&[&[halves::widen], &[halves::widen_constant]], graph, origins)
}
