//! Faults that long runs have found, written out so that the quick run covers them.

use crate::check;
use crate::drafts::{Draft, ONE, fixed};
use weft_graph::rewrite::Level;
use weft_graph::{DType, Padding, Pooling, Prim, Value, Window};

fn agrees(build: impl Fn(&Draft) -> Option<Value>) {
    let draft = Draft::new(0, DType::F32);
    let y = build(&draft).unwrap();
    assert_eq!(check(&draft.finish(vec![y]), Level::All, 1e-5), Ok(()));
}

#[test]
fn an_average_of_padding_alone_is_zero() {
    agrees(|d| {
        let window = Window { padding: Padding::Explicit(vec![[2, 1]]), ..Window::default() };
        let prim = Prim::Pool { op: Pooling::Average { count_padding: false }, kernel: vec![1], window, ceil: false };
        d.add(prim, &[d.input(&[ONE, fixed(3), fixed(5)])])
    });
}

#[test]
fn attention_reads_a_single_transposed_key_and_value() {
    agrees(|d| {
        let single = || d.transpose(d.input(&[fixed(3), fixed(6), ONE]), &[1, 2, 0]);
        let inputs = [d.input(&[fixed(6), fixed(2), fixed(3)]), single()?, single()?];
        d.add(Prim::Attention(weft_graph::Attention { scale: 0.5, ..Default::default() }), &inputs)
    });
}
