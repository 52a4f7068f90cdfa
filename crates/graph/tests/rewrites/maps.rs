use crate::drafts::{Draft, ONE, fixed};
use crate::{becomes, nodes, rewritten, work};
use weft_graph::{Binary::*, DType, Prim, Unary::*, Value};

fn data(d: &Draft) -> Value {
    d.input(&[d.size(2..=3), d.size(2..=4), fixed(5)])
}

#[test]
fn a_random_web_of_steps_becomes_one() {
    for graph in rewritten(|d| {
        let x = data(d);
        let mut values = vec![x, d.input(&d.sizes(x))];
        for _ in 0..8 {
            let (last, other) = (values[values.len() - 1], d.pick(&values));
            values.push(match d.between(0..=3) {
                0 => d.unary(d.pick(&[Tanh, Neg, Relu, Sin]), last),
                1 => d.commuted(Max, last, d.weights(&[5])),
                2 => d.select(d.binary(Less, x, d.number(0.5))?, last, other),
                _ => d.commuted(d.pick(&[Add, Sub, Min]), last, other),
            }?);
        }
        Some(vec![values.pop()?])
    }) {
        assert_eq!(graph.nodes.len(), 1, "{:?}", nodes(&graph));
    }
}

#[test]
fn a_value_that_is_read_elsewhere_is_computed_once() {
    for graph in rewritten(|d| {
        let shared = d.unary(Exp, d.unary(Neg, data(d))?)?;
        Some(vec![d.unary(Abs, d.unary(Sin, shared)?)?, shared])
    }) {
        assert_eq!(work(&graph), "Neg+Exp Sin+Abs");
    }
}

#[test]
fn a_value_that_is_broadcast_is_computed_once() {
    becomes("Exp Mul", |d| d.times(data(d), d.unary(Exp, d.input(&[fixed(5)]))?));
    becomes("Exp Mul", |d| Some(data(d)).and_then(|x| d.times(x, d.unary(Exp, d.input(&[d.sizes(x)[0], ONE, ONE]))?)));
}

#[test]
fn arithmetic_on_sizes_stays_in_single_steps() {
    for graph in rewritten(|d| {
        let size = d.dim(d.input(&[[2, 3, 4]]), 0)?;
        Some(vec![d.plus(d.times(size, d.ints(&[3]))?, d.ints(&[1]))?])
    }) {
        assert!(nodes(&graph).ends_with(&["Mul".into(), "Add".into()]));
    }
}

#[test]
fn a_scale_and_a_shift_are_one_step() {
    becomes("Affine", |d| d.plus(d.times(data(d), d.number(0.3))?, d.number(0.7)));
}

#[test]
fn a_dynamically_quantised_layer_is_a_product_and_one_step() {
    let graphs = rewritten(|d| {
        let [codes, scale, zero] = d.add_many(Prim::DynamicQuantize, &[data(d)])?.try_into().ok()?;
        let sums = d.add(Prim::IntMatMul, &[codes, d.codes(DType::I8, &[5, 6]), zero, d.codes(DType::I8, &[])])?;
        let unit = d.times(scale, d.floats(d.pick(&[&[][..], &[6]]), 0.001, 0.002))?;
        Some(vec![d.unary(Relu, d.plus(d.times(d.cast(sums, DType::F32)?, unit)?, d.weights(&[6]))?)?])
    });
    for graph in graphs {
        assert_eq!(work(&graph), "DynamicQuantize IntMatMul Mul Cast+Mul+Add+Relu");
        assert_eq!(graph.nodes[3].inputs[0], graph.nodes[1].outputs[0]);
    }
}

#[test]
fn a_fused_node_is_blamed_on_the_step_that_can_fail() {
    for graph in rewritten(|d| {
        let [a, b] = [0, 1].map(|_| d.input(&[[2, 3, 4]]));
        let a = d.unary(Neg, a)?;
        d.set_origin(1);
        let sum = d.plus(a, b)?;
        d.set_origin(2);
        Some(vec![d.unary(Relu, sum)?])
    }) {
        assert_eq!((graph.nodes.len(), graph.nodes[0].origin), (1, 1));
    }
}
