use crate::drafts::plain::run;
use crate::drafts::{Draft, fixed, seeds};
use crate::{assert_same_results, nodes};
use weft_graph::rewrite::widen_halves;
use weft_graph::{Binary, DType, Graph, Prim, Reduction, Tensor, Unary, Value};

fn widened(build: impl Fn(&Draft) -> Option<Vec<Value>>) -> Vec<Graph> {
    let widen = |seed| {
        let (float, tolerance) = [(DType::F16, 1e-2), (DType::BF16, 6e-2)][seed as usize % 2];
        let d = Draft::new(seed, float);
        let outputs = build(&d).unwrap();
        let case = d.finish(outputs);
        let graph = widen_halves(case.graph.clone(), &[]).unwrap();
        assert_same_results(&case, &graph, tolerance);
        graph
    };
    (0..seeds(8, 200)).map(widen).collect()
}

#[test]
fn casts_are_left_only_at_the_edges() {
    for graph in widened(|d| {
        let x = d.input(&[d.size(1..=4), fixed(6)]);
        let y = d.transpose(d.matmul(x, d.transpose(d.weights(&[700, 6]), &[1, 0])?)?, &[1, 0])?;
        let top = d.add_many(Prim::TopK { axis: 1, largest: true }, &[x, d.ints(&[2])])?;
        Some([vec![d.unary(Unary::Tanh, y)?], top].concat())
    }) {
        assert_eq!(nodes(&graph).join(" "), "Transpose Cast MatMul Transpose TopK Cast Tanh Cast");
        assert!(graph.facts.iter().filter_map(|fact| fact.constant.as_ref()).all(|tensor| tensor.dtype().bits() > 16));
    }
}

#[test]
fn tables_and_caches_stay_narrow() {
    for graph in widened(|d| {
        let ids = d.fed([1, 2, 3].map(|id| Tensor::from_ints(DType::I64, &[1], &[id]).unwrap()));
        let new = d.unary(Unary::Sin, d.add(Prim::Gather { axis: 0 }, &[d.weights(&[700, 6]), ids])?)?;
        Some(vec![d.add(Prim::Concat { axis: 0 }, &[d.input(&[d.size(0..=4), fixed(6)]), new])?])
    }) {
        assert_eq!(nodes(&graph).join(" "), "Gather Cast Sin Cast Concat");
        assert_eq!(graph.fact(graph.nodes[0].inputs[0]).dtype.bits(), 16);
    }
}

/// What `build` makes of one number.
fn result(dtype: DType, number: f64, build: impl Fn(&Draft, Value) -> Option<Value>) -> f64 {
    let d = Draft::new(0, DType::F16);
    let x = Tensor::from_floats(dtype, &[1], &[number]).unwrap();
    let y = build(&d, d.fed([0; 3].map(|_| x.clone()))).unwrap();
    run(&widen_halves(d.finish(vec![y]).graph, &[]).unwrap(), vec![x]).unwrap()[0].float_at(0)
}

#[test]
fn squares_do_not_overflow() {
    let root_mean_square = |d: &Draft, x| d.unary(Unary::Sqrt, d.reduce(Reduction::Mean, d.times(x, x)?, &[0])?);
    assert_eq!(result(DType::F16, 1000.0, root_mean_square), 1000.0);
}

#[test]
fn a_cast_that_the_model_asks_for_still_rounds() {
    assert_eq!(result(DType::F32, 2049.0, |d, x| d.cast(d.cast(x, DType::F16)?, DType::F32)), 2048.0);
    let less_2048 = |d: &Draft, x| d.binary(Binary::Sub, d.cast(x, DType::F16)?, d.number(2048.0));
    assert_eq!(result(DType::F32, 2049.0, less_2048), 0.0);
    assert_eq!(result(DType::I32, 2049.0, less_2048), 0.0);
}

#[test]
fn a_graph_without_halves_is_untouched() {
    let d = Draft::new(0, DType::F32);
    let y = d.transpose(d.input(&[d.size(1..=4)]), &[0]).unwrap();
    let graph = d.finish(vec![y]).graph;
    assert_eq!(widen_halves(graph.clone(), &[]).unwrap(), graph);
}
