//! Each rewrite, on seeded graphs: that it fires where it should, and nowhere else, and that results stay the same.

mod attention;
mod basic;
mod bodies;
mod formulas;
mod halves;
mod maps;
mod quantized;
mod weights;
mod winograd;

use drafts::plain::{difference, listing, reach, run};
use drafts::{Case, Draft, seeds};
use weft_graph::rewrite::{Level, optimize};
use weft_graph::{DType, Graph, Prim, Term, Value};
use weft_testing::drafts;

/// The first word of a value's debug form.
fn name(value: &dyn std::fmt::Debug) -> String {
    format!("{value:?}").chars().take_while(char::is_ascii_alphabetic).collect()
}

/// Every node, with a `Map` as its steps and control flow with its bodies.
fn nodes(graph: &Graph) -> Vec<String> {
    let step = |term: &Term| match term {
        Term::Input(_) => None,
        Term::Unary(op, _) => Some(name(op)),
        Term::Binary(op, ..) => Some(name(op)),
        term => Some(name(term)),
    };
    let describe = |prim: &Prim| match prim {
        Prim::Map(expr) => expr.0.iter().filter_map(step).collect::<Vec<_>>().join("+"),
        Prim::If { then, otherwise } => format!("If({} | {})", work(then), work(otherwise)),
        Prim::Loop { body, .. } => format!("Loop({})", work(body)),
        prim => name(prim),
    };
    graph.nodes.iter().map(|node| describe(&node.prim)).collect()
}

/// The nodes that compute something: not views, and not arithmetic on sizes.
fn work(graph: &Graph) -> String {
    let works = |node: &weft_graph::Node| {
        let is_view = node.prim.is_reshape() || matches!(node.prim, Prim::Transpose { .. } | Prim::Expand);
        !is_view && graph.fact(node.outputs[0]).dtype != DType::I64
    };
    let working = graph.nodes.iter().zip(nodes(graph)).filter(|(node, _)| works(node));
    working.map(|(_, name)| name).collect::<Vec<_>>().join(" ")
}

fn assert_same_results(case: &Case, rewritten: &Graph, tolerance: f64) {
    for (feeds, results) in case.feeds.iter().zip(&case.results) {
        let got = run(rewritten, feeds.clone()).unwrap_or_else(|error| panic!("{error}\n{}", listing(rewritten)));
        for (got, expected) in got.iter().zip(results) {
            if let Some(difference) = difference(got, expected, tolerance * reach(expected).max(1.0)) {
                panic!("{difference}\n{}became\n{}", listing(&case.graph), listing(rewritten));
            }
        }
    }
}

/// Rewrites seeded graphs, checks their results, and gives the new graphs.
fn rewritten_in(float: DType, build: impl Fn(&Draft) -> Option<Vec<Value>>) -> Vec<Graph> {
    let rewrite = |seed| {
        let draft = Draft::new(seed, float);
        let outputs = build(&draft).unwrap_or_else(|| panic!("the graph of seed {seed} is not valid"));
        let case = draft.finish(outputs);
        let graph = optimize(case.graph.clone(), Level::All, &[]).unwrap();
        assert_same_results(&case, &graph, if float == DType::F16 { 1e-2 } else { 2e-5 });
        graph
    };
    (0..seeds(12, 100)).map(rewrite).collect()
}

fn rewritten(build: impl Fn(&Draft) -> Option<Vec<Value>>) -> Vec<Graph> {
    rewritten_in(DType::F32, build)
}

/// Checks that seeded graphs of one output keep their results and are left with `expected` work.
#[track_caller]
fn becomes_in(float: DType, expected: &str, build: impl Fn(&Draft) -> Option<Value>) {
    for graph in rewritten_in(float, |d| Some(vec![build(d)?])) {
        assert_eq!(work(&graph), expected, "\n{}", listing(&graph));
    }
}

#[track_caller]
fn becomes(expected: &str, build: impl Fn(&Draft) -> Option<Value>) {
    becomes_in(DType::F32, expected, build);
}

/// Checks that seeded graphs keep their results, and do not gain or lose a step named `step`.
#[track_caller]
fn has(step: &str, is_present: bool, build: impl Fn(&Draft) -> Option<Vec<Value>>) {
    for graph in rewritten(build) {
        let found = nodes(&graph).iter().any(|node| node.split('+').any(|name| name == step));
        assert_eq!(found, is_present, "{step} in\n{}", listing(&graph));
    }
}

#[track_caller]
fn keeps(step: &str, build: impl Fn(&Draft) -> Option<Value>) {
    has(step, true, |d| Some(vec![build(d)?]));
}

#[track_caller]
fn lacks(step: &str, build: impl Fn(&Draft) -> Option<Value>) {
    has(step, false, |d| Some(vec![build(d)?]));
}
