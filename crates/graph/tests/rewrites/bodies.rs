use crate::drafts::plain::run;
use crate::drafts::{Draft, RUNS, fixed};
use crate::{becomes, rewritten, work};
use std::array::from_fn;
use std::rc::Rc;
use weft_graph::rewrite::{Level, optimize};
use weft_graph::{Binary, Builder, DType, Fact, Graph, Prim, Tensor, Unary::*, Value};

fn flag(holds: bool) -> Tensor {
    Tensor::from_ints(DType::Bool, &[], &[holds.into()]).unwrap()
}

fn data(d: &Draft) -> Value {
    d.input(&[d.size(1..=4), fixed(6)])
}

type Branch<'a> = &'a dyn Fn(&Draft, &[Value]) -> Option<Value>;

/// An `If` on the first of `inputs`, which captures the rest.
fn choose(d: &Draft, inputs: &[Value], branches: [Branch; 2]) -> Option<Value> {
    let [then, otherwise] = branches.map(|branch| d.body(&inputs[1..], |d, own| Some(vec![branch(d, own)?])));
    d.add(Prim::If { then: then?, otherwise: otherwise? }, inputs)
}

fn alternating(d: &Draft) -> Value {
    d.fed(from_fn::<_, RUNS, _>(|run| flag(run % 2 == 0)))
}

fn branches(graph: &Graph) -> [&Graph; 2] {
    let Prim::If { then, otherwise } = &graph.nodes.last().unwrap().prim else { panic!("the last node is no If") };
    [then, otherwise]
}

#[test]
fn work_that_one_branch_needs_moves_into_it() {
    for graph in rewritten(|d| {
        let (shared, unread) = (d.unary(Sin, data(d))?, d.unary(Cos, data(d))?);
        let left = d.unary(Exp, d.times(shared, d.weights(&[6]))?)?;
        let inputs = [alternating(d), left, unread, shared];
        Some(vec![choose(d, &inputs, [&|d, own| d.unary(Neg, own[0]), &|_, own| Some(own[2])])?])
    }) {
        assert_eq!(work(&graph), "Sin If(Mul+Exp+Neg | )");
        assert_eq!(graph.nodes[1].inputs.len(), 2);
    }
}

#[test]
fn work_moves_through_nested_branches() {
    becomes("If(If(Sin | ) | Cos)", |d| {
        let x = data(d);
        let inner = |d: &Draft, own: &[Value]| choose(d, own, [&|_, own| Some(own[0]), &|_, own| Some(own[1])]);
        let inputs = [alternating(d), d.input_of(DType::Bool, &[]), d.unary(Sin, x)?, x];
        choose(d, &inputs, [&inner, &|d, own| d.unary(Cos, own[2])])
    });
}

#[test]
fn work_that_is_also_needed_outside_stays() {
    for graph in rewritten(|d| {
        let (x, y) = (data(d), d.unary(Sin, data(d))?);
        Some(vec![y, choose(d, &[alternating(d), x, y], [&|_, own| Some(own[0]), &|d, own| d.unary(Neg, own[1])])?])
    }) {
        assert_eq!(work(&graph), "Sin If( | Neg)");
    }
}

#[test]
fn a_loop_is_rewritten_inside_and_takes_in_no_work() {
    for graph in rewritten(|d| {
        let x = data(d);
        let inputs = [d.int(3), d.constant(flag(true)), x, d.unary(Cos, x)?, d.unary(Sin, x)?];
        let body = d.body(&inputs, |d, own| Some(vec![own[1], d.unary(Tanh, d.plus(own[2], own[4])?)?]))?;
        Some(vec![d.add(Prim::Loop { body, carried: 1 }, &inputs)?])
    }) {
        assert_eq!(work(&graph), "Sin Loop(Add+Tanh)");
    }
}

#[test]
fn branches_that_fold_a_weight_alike_go_on_sharing_it() {
    for graph in rewritten(|d| {
        let stored = d.noise(DType::F32, &[700, 6], 1.0);
        let layer = |d: &Draft, own: &[Value]| {
            d.times(d.matmul(own[0], d.transpose(d.constant(stored.clone()), &[1, 0])?)?, d.number(3.0))
        };
        Some(vec![choose(d, &[alternating(d), data(d)], [&layer, &layer])?])
    }) {
        assert_eq!(work(&graph), "If(MatMul | MatMul)");
        let [a, b] = branches(&graph).map(|branch| branch.constant(branch.nodes[0].inputs[1]).unwrap().identity());
        assert!(a == b);
    }
}

#[test]
fn a_capture_that_folds_becomes_a_constant_of_the_branches() {
    for graph in rewritten(|d| {
        let layer = |d: &Draft, own: &[Value]| d.matmul(own[0], own[1]);
        let inputs = [alternating(d), data(d), d.transpose(d.weights(&[700, 6]), &[1, 0])?];
        Some(vec![choose(d, &inputs, [&layer, &layer])?])
    }) {
        assert!(branches(&graph).iter().all(|branch| branch.constant(branch.nodes[0].inputs[1]).is_some()));
        assert_eq!(graph.nodes[0].inputs.len(), 2);
    }
}

#[test]
fn a_fault_that_folding_uncovers_in_a_branch_waits_until_it_is_taken() {
    let fact = Fact::fixed(DType::F32, &[6]);
    let branch = |size: f64| {
        let mut b = Builder::default();
        let (x, zeros) = (b.input(fact.clone()), b.constant(Tensor::zeros(DType::I64, &[5000]).unwrap()));
        let size = b.slice(zeros, 0, 0, 1).and_then(|zero| b.binary_scalar(Binary::Add, zero, size)).unwrap();
        let y = b.reshape(x, size).unwrap();
        Rc::new(b.finish(vec![y]))
    };
    let mut b = Builder::default();
    let inputs = [b.input(Fact::fixed(DType::Bool, &[])), b.input(fact.clone())];
    let y = b.add(Prim::If { then: branch(6.0), otherwise: branch(7.0) }, &inputs).unwrap();
    let graph = optimize(b.finish(vec![y]), Level::All, &[]).unwrap();
    let x = Tensor::zeros(DType::F32, &[6]).unwrap();
    assert_eq!(run(&graph, vec![flag(true), x.clone()]).unwrap()[0], x);
    assert!(run(&graph, vec![flag(false), x]).unwrap_err().to_string().contains("cannot reshape"));
}
