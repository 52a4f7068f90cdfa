//! Products of odd sizes that span several tiles and slabs, for each tile that tuning may choose.

use crate::drafts::{Case, Draft, fixed};
use weft_graph::{DType, Prim, Tensor, Value};

/// No kernel has more tiles.
pub const TILES: usize = 14;
pub const KINDS: usize = 7;

fn blockwise(d: &Draft, rows: usize, columns: usize, may_round: bool) -> Option<Value> {
    let blocks = d.between(9..=11);
    // Whole numbers with a 127 in each block round to themselves.
    let number = |index: usize| if index.is_multiple_of(32) { 127.0 } else { d.real(-127.0, 127.0).round() } / 128.0;
    let numbers = |_| (0..rows * blocks * 32).map(number).collect::<Vec<f64>>();
    let a =
        d.fed(std::array::from_fn(|run| Tensor::from_floats(d.float, &[rows, blocks * 32], &numbers(run)).unwrap()));
    let mut inputs = vec![a, d.codes(DType::U8, &[columns, blocks, 16]), d.floats(&[columns, blocks], -0.02, 0.02)];
    inputs.extend(d.one_in(2).then(|| d.floats(&[columns, blocks], 0.0, 15.0)));
    d.add(Prim::BlockMatMul { bits: 4, block: 32, may_round }, &inputs)
}

fn product(d: &Draft, kind: usize) -> Option<Value> {
    let [rows, depth, columns] = [129..=140, 130..=150, 129..=140].map(|range| d.between(range));
    let floats = |rows, depth| d.input(&[fixed(rows), fixed(depth)]);
    match kind {
        0 => d.matmul(floats(rows, depth), d.weights(&[depth, columns])),
        1 => d.matmul(floats(rows, depth), d.transpose(floats(columns, depth), &[1, 0])?),
        2 => {
            let a = d.input_of(DType::U8, &[fixed(rows / 2), fixed(4 * depth)]);
            let b = d.codes(DType::I8, &[4 * depth, columns / 2]);
            d.add(Prim::IntMatMul, &[a, b, d.codes(DType::U8, &[]), d.codes(DType::I8, &[columns / 2])])
        }
        3 => blockwise(d, rows / 2, columns, false),
        4 => blockwise(d, rows / 2, columns, true),
        5 => blockwise(d, d.between(1..=4), columns, false),
        _ => d.matmul(floats(d.between(1..=4), 3 * depth), d.weights(&[3 * depth, columns])),
    }
}

pub fn case(tile: usize, kind: usize, float: DType) -> Case {
    let d = Draft::new((tile * KINDS + kind) as u64, float);
    let y = product(&d, kind).unwrap();
    d.finish(vec![y])
}
