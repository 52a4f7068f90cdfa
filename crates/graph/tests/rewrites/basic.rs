use crate::drafts::{Draft, ONE, fixed};
use crate::{becomes, keeps, lacks, nodes, rewritten, work};
use std::rc::Rc;
use weft_graph::rewrite::{Level, optimize};
use weft_graph::{Binary::*, Builder, DType, Expr, Fact, Host, Origin, PadMode, Prim, Tensor, Term, Unary, Value};

fn rows(d: &Draft) -> Value {
    d.input(&[d.size(1..=4), d.size(2..=5), fixed(6)])
}

fn slice(d: &Draft, x: Value, [start, end, axis, step]: [i64; 4]) -> Option<Value> {
    d.add(Prim::Slice, &[x, d.ints(&[start]), d.ints(&[end]), d.ints(&[axis]), d.ints(&[step])])
}

#[test]
fn steps_that_change_nothing_are_dropped() {
    let graphs = rewritten(|d| {
        let mut x = rows(d);
        for choice in d.shuffled(10) {
            x = match choice {
                0 => d.transpose(x, &[0, 1, 2]),
                1 => d.reshape(x, &[d.dim(x, 0)?, d.ints(&[-1, 6])]),
                2 => slice(d, x, [0, i64::MAX, d.between(0..=2) as i64, 1]),
                3 => d.with_list(Prim::Expand, x, &[1, 6]),
                4 => d.add(Prim::Pad(PadMode::Edge), &[x, d.ints(&[0; 6]), d.number(1.0)]),
                5 => d.cast(x, DType::F32),
                6 => d.times(x, d.floats(&[1, 6], 1.0, 1.0)),
                7 => d.binary(Sub, x, d.number(0.0)),
                8 => d.plus(x, d.add(Prim::Expand, &[d.floats(&[1], 0.0, 0.0), d.add(Prim::Shape, &[x])?])?),
                _ => d.add(Prim::Concat { axis: 1 }, &[x]),
            }?;
        }
        Some(vec![x])
    });
    graphs.iter().for_each(|graph| assert_eq!(nodes(graph), [""; 0]));
}

#[test]
fn steps_that_only_look_idle_are_kept() {
    keeps("Slice", |d| slice(d, rows(d), [-1, i64::MIN, 2, -1]));
    keeps("Pad", |d| d.add(Prim::Pad(PadMode::Constant), &[rows(d), d.ints(&[0, 0, 1, 0, 0, -1]), d.number(0.0)]));
    keeps("Mul", |d| d.times(d.input(&[d.size(1..=3), ONE]), d.floats(&[6], 1.0, 1.0)));
    keeps("Add", |d| d.plus(rows(d), d.floats(&[1, 1, 1, 1], 0.0, 0.0)));
    keeps("Sub", |d| d.binary(Sub, d.number(0.0), rows(d)));
    // The size is 1 on some runs, and there the zeros enlarge it.
    keeps("Add", |d| d.plus(d.input(&[[1, 6, 1]]), d.floats(&[6], 0.0, 0.0)));
}

#[test]
fn chains_of_views_merge() {
    for graph in rewritten(|d| {
        let x = rows(d);
        let split = d.reshape(x, &[d.dim(x, 0)?, d.ints(&[-1, 2, 3])])?;
        let flat = d.add(Prim::Flatten { axis: 2 }, &[split])?;
        let y = d.reshape(flat, &[d.ints(&[-1, 3, 2])])?;
        Some(vec![d.transpose(d.transpose(y, &[1, 2, 0])?, &[0, 2, 1])?])
    }) {
        assert_eq!(nodes(&graph), ["Reshape", "Transpose"]);
    }
}

#[test]
fn a_reshape_that_copies_a_size_keeps_the_reshape_before_it() {
    for graph in rewritten(|d| {
        let flat = d.reshape(rows(d), &[d.ints(&[-1, 6])])?;
        Some(vec![d.reshape(flat, &[d.ints(&[0, 2, 3])])?])
    }) {
        assert_eq!(nodes(&graph), ["Reshape", "Reshape"]);
    }
}

#[test]
fn equal_work_and_equal_sizes_are_shared() {
    for graph in rewritten(|d| {
        let x = d.input(&[[2, 3, 4], fixed(6)]);
        let copy = || {
            let y = d.unary(Unary::Tanh, d.times(x, d.number(1.5))?)?;
            d.reshape(y, &[d.dim(y, 0)?, d.ints(&[2, 3])])
        };
        Some(vec![copy()?, copy()?, copy()?])
    }) {
        assert_eq!(work(&graph), "Mul+Tanh");
        assert_eq!(graph.outputs, [graph.outputs[0]; 3]);
    }
}

#[test]
fn asking_for_a_size_does_not_stop_fusion() {
    becomes("Exp+Neg", |d| {
        let y = d.unary(Unary::Exp, rows(d))?;
        d.reshape(d.unary(Unary::Neg, y)?, &[d.dim(y, 1)?, d.dim(y, 0)?, d.ints(&[6])])
    });
}

#[test]
fn impure_nodes_are_neither_shared_nor_folded() {
    let mut b = Builder::default();
    let run = Box::new(Ok);
    let host = Rc::new(Host { outputs: vec![Fact::fixed(DType::I64, &[])], pure: false, run });
    let seed = b.int(1).unwrap();
    let outputs = [0, 1].map(|_| b.add(Prim::Host(host.clone()), &[seed]).unwrap());
    assert_eq!(nodes(&optimize(b.finish(outputs.to_vec()), Level::All, &[]).unwrap()), ["Host", "Host"]);
}

#[test]
fn small_powers_become_products_and_roots() {
    for (exponent, steps) in [(2.0, "Mul"), (3.0, "Mul+Mul"), (4.0, "Mul+Mul"), (-2.0, "Mul+Reciprocal")] {
        becomes(&format!("Sigmoid+{steps}"), |d| d.binary(Pow, d.unary(Unary::Sigmoid, rows(d))?, d.number(exponent)));
    }
    becomes("Sqrt", |d| d.binary(Pow, rows(d), d.floats(&[1], 0.5, 0.5)));
    becomes("Pow", |d| d.binary(Pow, rows(d), d.number(2.5)));
}

#[test]
fn division_becomes_a_product_only_where_that_is_exact() {
    becomes("Mul", |d| d.binary(Div, rows(d), d.number(8.0)));
    becomes("Div+Floor", |d| d.unary(Unary::Floor, d.binary(Div, rows(d), d.number(41.0))?));
    keeps("Div", |d| d.binary(Div, d.input_of(DType::I64, &[d.size(1..=9)]), d.int(2)));
}

#[test]
fn an_input_that_only_gives_a_shape_is_not_lost() {
    keeps("Neg", |d| {
        let expr = Expr(vec![Term::Input(0), Term::Unary(Unary::Neg, 0)]);
        d.add(Prim::Map(expr), &[d.input(&[ONE]), rows(d)])
    });
}

#[test]
fn large_constants_fold() {
    lacks("Transpose", |d| d.matmul(rows(d), d.transpose(d.weights(&[700, 6]), &[1, 0])?));
    lacks("Cast", |d| d.matmul(rows(d), d.cast(d.codes(DType::F16, &[6, 700]), DType::F32)?));
}

#[test]
fn a_fold_that_would_add_megabytes_or_fail_is_left_for_the_run() {
    let mut b = Builder::default();
    let inputs = [b.scalar(DType::F32, 1.0).unwrap(), b.ints(&[1 << 12, 1 << 12]).unwrap()];
    let huge = b.add(Prim::Expand, &inputs).unwrap();
    let inputs = [b.constant(Tensor::zeros(DType::F32, &[5000]).unwrap()), b.int(5000).unwrap()];
    let beyond = b.add(Prim::Gather { axis: 0 }, &inputs).unwrap();
    assert_eq!(nodes(&optimize(b.finish(vec![huge, beyond]), Level::All, &[]).unwrap()), ["Expand", "Gather"]);
}

#[test]
fn many_small_folds_are_bounded_together() {
    let mut b = Builder::default();
    let shape = b.ints(&[1 << 17]).unwrap();
    let mut fill = |number| {
        let number = b.scalar(DType::F64, f64::from(number)).unwrap();
        b.add(Prim::Expand, &[number, shape]).unwrap()
    };
    let outputs = (0..40).map(&mut fill).collect();
    assert_eq!(optimize(b.finish(outputs), Level::All, &[]).unwrap().nodes.len(), 8);
}

#[test]
fn a_fault_that_folding_uncovers_names_its_node() {
    let mut b = Builder::default();
    let (x, sizes) = (b.input(Fact::fixed(DType::F32, &[6])), b.constant(Tensor::zeros(DType::I64, &[5000]).unwrap()));
    let size = b.slice(sizes, 0, 0, 1).and_then(|zero| b.binary_scalar(Add, zero, 7.0)).unwrap();
    b.origin = 1;
    let y = b.reshape(x, size).unwrap();
    let origins = ["sizes", "view"].map(|name| Origin { name: name.into(), op_type: "Reshape".into() });
    let error = optimize(b.finish(vec![y]), Level::All, &origins).unwrap_err().to_string();
    assert!(error.contains("\"view\"") && error.contains("cannot reshape"), "{error}");
}

#[test]
fn a_very_long_chain_needs_no_deep_stack() {
    let mut b = Builder::default();
    let mut x = b.input(Fact::ranked(DType::F32, 2));
    for index in 0..20_000 {
        x = if index < 10_000 { b.reshape_to(x, &[0, 2 + index % 2, -1]) } else { b.unary(Unary::Sin, x) }.unwrap();
        x = if index == 9_999 { b.reshape_to(x, &[-1]).unwrap() } else { x };
    }
    let graph = optimize(b.finish(vec![x]), Level::All, &[]).unwrap();
    assert!(graph.nodes.iter().filter(|node| matches!(node.prim, Prim::Map(_))).count() < 400);
}

#[test]
fn levels_do_less() {
    let d = Draft::new(0, DType::F32);
    let y = d.transpose(rows(&d), &[0, 1, 2]).and_then(|x| d.unary(Unary::Neg, d.unary(Unary::Exp, x)?)).unwrap();
    let graph = d.finish(vec![y]).graph;
    let at = |level| nodes(&optimize(graph.clone(), level, &[]).unwrap()).join(" ");
    assert_eq!([Level::Disabled, Level::Basic, Level::All].map(at), ["Transpose Exp Neg", "Exp Neg", "Exp+Neg"]);
}
