use crate::drafts::{Draft, fixed};
use crate::{becomes, becomes_in, keeps, rewritten, work};
use weft_graph::rewrite::{Level, optimize};
use weft_graph::{Binary, Binary::*, DType, PadMode, Padding, Prim, Value, Window};

const CHANNELS: usize = 6;

fn image(d: &Draft) -> Value {
    d.input(&[d.size(1..=2), fixed(CHANNELS), d.size(3..=5), fixed(CHANNELS)])
}

fn window(d: &Draft) -> Window {
    let pads = if d.one_in(3) { Vec::new() } else { vec![[d.between(0..=1), 1], [1, d.between(0..=1)]] };
    Window { strides: vec![d.between(1..=2), 1], padding: Padding::Explicit(pads), ..Window::default() }
}

fn conv(d: &Draft, x: Value, transposed: bool) -> Option<Value> {
    let (groups, window) = (d.pick(&[1, 2, CHANNELS]), window(d));
    let mut inputs = vec![x, d.weights(&[CHANNELS, CHANNELS / groups, 3, 2])];
    inputs.extend(d.one_in(2).then(|| d.weights(&[CHANNELS])));
    let prim = match transposed {
        true => Prim::ConvTranspose { window, groups, output_padding: Vec::new(), output_sizes: Vec::new() },
        false => Prim::Conv { window, groups, winograd: false },
    };
    d.add(prim, &inputs)
}

fn steps(d: &Draft, mut y: Value, ops: &[Binary], shapes: &[&[usize]]) -> Option<Value> {
    for _ in 0..3 {
        let (op, constant) = (d.pick(ops), d.floats(d.pick(shapes), 0.5, 2.0));
        y = if matches!(op, Add | Mul) { d.commuted(op, y, constant) } else { d.binary(op, y, constant) }?;
    }
    Some(y)
}

#[test]
fn steps_on_each_channel_go_into_a_convolution() {
    let shapes: &[&[usize]] = &[&[], &[1], &[CHANNELS, 1, 1], &[1, CHANNELS, 1, 1]];
    becomes("Conv", |d| steps(d, conv(d, image(d), false)?, &[Add, Sub, Mul, Div], shapes));
    becomes("ConvTranspose", |d| steps(d, conv(d, image(d), true)?, &[Add, Sub, Mul, Div], shapes));
}

#[test]
fn scales_on_each_column_go_into_a_product() {
    let product = |d: &Draft| d.matmul(image(d), d.weights(&[CHANNELS, 5]));
    becomes("MatMul", |d| steps(d, product(d)?, &[Mul, Div], &[&[], &[5], &[1, 5]]));
    becomes("MatMul Add", |d| d.plus(product(d)?, d.weights(&[5])));
    becomes("MatMul Mul", |d| d.times(product(d)?, d.weights(&[CHANNELS, 1, 1])));
}

#[test]
fn other_steps_stay_outside() {
    let pointwise = |d: &Draft| {
        d.add(
            Prim::Conv { window: Window::default(), groups: 1, winograd: false },
            &[image(d), d.weights(&[CHANNELS, CHANNELS, 1, 1])],
        )
    };
    // As many columns as channels.
    becomes("Conv Mul", |d| d.times(pointwise(d)?, d.weights(&[CHANNELS])));
    becomes("Conv Mul", |d| d.times(pointwise(d)?, d.weights(&[1, 1, CHANNELS, 1, 1])));
    becomes("Conv Sub", |d| d.binary(Sub, d.weights(&[CHANNELS, 1, 1]), pointwise(d)?));
    becomes("Conv Div", |d| d.binary(Div, pointwise(d)?, d.number(0.0)));
    becomes("Conv Mul+Add", |d| pointwise(d).and_then(|y| d.plus(y, d.times(y, d.number(3.0))?)));
    becomes_in(DType::F16, "Conv Mul", |d| d.times(pointwise(d)?, d.number(3.0)));
}

#[test]
fn weights_that_another_node_reads_are_not_changed() {
    for graph in rewritten(|d| {
        let weights = d.weights(&[CHANNELS, 5]);
        Some(vec![d.times(d.matmul(image(d), weights)?, d.number(3.0))?, d.matmul(image(d), weights)?])
    }) {
        assert_eq!(work(&graph), "MatMul Mul MatMul");
    }
}

#[test]
fn weights_are_scaled_where_they_lie_and_keep_their_node() {
    let d = Draft::new(0, DType::F32);
    d.set_origin(1);
    let product = d.matmul(image(&d), d.weights(&[CHANNELS, 100])).unwrap();
    d.set_origin(2);
    let y = d.times(product, d.number(3.0)).unwrap();
    let graph = d.finish(vec![y]).graph;
    let place = |graph: &weft_graph::Graph| graph.constant(graph.nodes[0].inputs[1]).unwrap().bytes().as_ptr();
    let before = place(&graph);
    let graph = optimize(graph, Level::All, &[]).unwrap();
    assert_eq!((work(&graph).as_str(), graph.nodes[0].origin, place(&graph)), ("MatMul", 1, before));
}

#[test]
fn zero_padding_goes_into_a_convolution() {
    let padded = |d: &Draft, mode, pads: [i64; 8], fill| {
        conv(d, d.add(Prim::Pad(mode), &[image(d), d.ints(&pads), d.number(fill)])?, false)
    };
    becomes("Conv", |d| padded(d, PadMode::Constant, [0, 0, 1, 0, 0, 0, 2, 3], 0.0));
    keeps("Pad", |d| padded(d, PadMode::Constant, [0, 0, 1, 0, 0, 0, 2, 3], 1.0));
    keeps("Pad", |d| padded(d, PadMode::Edge, [0, 0, 1, 0, 0, 0, 2, 3], 0.0));
    keeps("Pad", |d| padded(d, PadMode::Constant, [0, 0, 1, -1, 0, 0, 2, 3], 0.0));
    keeps("Pad", |d| padded(d, PadMode::Constant, [1, 0, 1, 0, 0, 0, 2, 3], 0.0));
}
