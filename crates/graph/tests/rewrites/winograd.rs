use crate::drafts::{Draft, fixed};
use weft_graph::rewrite::{Level, optimize};
use weft_graph::{DType, Prim, Tensor, Value, Window};

/// Whether a convolution that a scale follows may use Winograd's method.
fn is_allowed(level: Level, strides: usize, weights: impl Fn(&Draft) -> Value) -> bool {
    let d = Draft::new(0, DType::F32);
    let conv =
        Prim::Conv { window: Window { strides: vec![strides; 2], ..Window::default() }, groups: 1, winograd: false };
    let y = d.add(conv, &[d.input(&[1, 2, 5, 5].map(fixed)), weights(&d)]).unwrap();
    let y = d.times(y, d.weights(&[2, 1, 1])).unwrap();
    let graph = optimize(d.finish(vec![y]).graph, level, &[]).unwrap();
    let Prim::Conv { winograd, .. } = graph.nodes[0].prim else { panic!("the convolution is gone") };
    winograd
}

fn cycling(taps: &[f64]) -> impl Fn(&Draft) -> Value {
    move |d| d.constant(Tensor::from_floats(DType::F32, &[2, 2, 3, 3], &taps.repeat(36 / taps.len())).unwrap())
}

#[test]
fn learnt_filters_may_use_it_unless_rewriting_is_off() {
    let learnt = |d: &Draft| d.weights(&[2, 2, 3, 3]);
    assert!(is_allowed(Level::All, 1, learnt) && is_allowed(Level::Basic, 1, learnt));
    assert!(is_allowed(Level::All, 1, cycling(&[1.0, 2.0, 0.5])));
    assert!(!is_allowed(Level::Disabled, 1, learnt) && !is_allowed(Level::All, 2, learnt));
}

#[test]
fn filters_for_masks_may_not_even_once_they_are_scaled() {
    assert!(!is_allowed(Level::All, 1, cycling(&[1.0, -4.0, 0.0])));
    assert!(!is_allowed(Level::All, 1, cycling(&[1.0 / 9.0, 0.0])));
    assert!(!is_allowed(Level::All, 1, |d| d.input(&[2, 2, 3, 3].map(fixed))));
}

#[test]
fn along_one_axis_any_kernel_from_three_taps_may() {
    for (taps, strides, expected) in [(3, 1, true), (7, 1, true), (2, 1, false), (7, 2, false)] {
        let d = Draft::new(0, DType::F32);
        let window = Window { strides: vec![strides], dilations: vec![2], ..Window::default() };
        let inputs = [d.input(&[1, 2, 20].map(fixed)), d.weights(&[2, 2, taps])];
        let y = d.add(Prim::Conv { window, groups: 1, winograd: false }, &inputs).unwrap();
        let graph = optimize(d.finish(vec![y]).graph, Level::All, &[]).unwrap();
        assert!(matches!(graph.nodes[0].prim, Prim::Conv { winograd, .. } if winograd == expected));
    }
}
