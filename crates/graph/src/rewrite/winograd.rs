//! Decides, for every backend, which convolutions Winograd's method may serve.
//!
//! Its rounding error follows the largest input of a tile, not of a window, so a window of zeros beside other values
//! sums to not quite zero. Learnt filters do not mind. Those that count or spread the pixels of a mask do.

use super::pass::Pass;
use crate::{Node, Prim, Tensor, Value};

/// Goes before the rules that scale weights, after which whole numbers could no longer be told.
pub fn allow(p: &mut Pass, y: Value) -> Option<Value> {
    let Node { prim: Prim::Conv { window, groups: 1, winograd: false }, inputs, .. } = p.producer(y)? else {
        return None;
    };
    let weights = p.tensor(inputs[1])?;
    let are_ones = |steps: &[usize]| steps.iter().all(|&step| step == 1);
    let suits = match weights.shape() {
        [_, _, 3, 3] => are_ones(&window.dilations),
        &[_, _, taps] => taps >= 3,
        _ => false,
    };
    if !suits || !are_ones(&window.strides) || !tolerates_rounding(&weights.loaded().ok()?) {
        return None;
    }
    let (prim, inputs) = (Prim::Conv { window: window.clone(), groups: 1, winograd: true }, inputs.clone());
    p.emit(prim, &inputs)
}

/// False for whole numbers, and for a box filter or any other whose taps have one magnitude.
fn tolerates_rounding(weights: &Tensor) -> bool {
    let taps = || (0..weights.count()).map(|index| weights.float_at(index).abs()).filter(|&tap| tap != 0.0);
    let first = taps().next();
    taps().any(|tap| tap.fract() != 0.0) && taps().any(|tap| Some(tap) != first)
}
