//! A structure-aware fuzzer. It is built as WebAssembly with overflow checks, because many faults exist only where
//! `usize` has 32 bits. `tests/fuzz` drives it; any trap or hang is a find.
//!
//! A seed is a model that stores its feeds as initializers, so that mutations reach the feeds as well as the weights.

#![cfg(target_arch = "wasm32")]

mod host;
mod mutate;
mod tensors;
mod trial;

use fastrand::Rng;
use std::rc::Rc;

/// Makes and tries input `number`. Gives how far it got, as a [`trial::Reached`].
#[unsafe(no_mangle)]
pub extern "C" fn fuzz(number: u32) -> u32 {
    let rng = &mut Rng::with_seed(number.into());
    let [mut model, donor] = [0, 1].map(|which| weft_onnx::parse(Rc::new(host::seed(which))).expect("seeds are valid"));
    for _ in 0..pick(rng, &[1, 1, 1, 2, 2, 3, 5]) {
        mutate::model(rng, &mut model, &donor);
    }
    host::announce(&model.to_onnx());
    trial::run(rng, &model) as u32
}

fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

fn any<'a, T>(rng: &mut Rng, items: &'a [T]) -> Option<&'a T> {
    items.get(rng.usize(..items.len().max(1)))
}

fn any_mut<'a, T>(rng: &mut Rng, items: &'a mut [T]) -> Option<&'a mut T> {
    items.get_mut(rng.usize(..items.len().max(1)))
}

/// Mostly small, so that models stay valid; otherwise at the edge of some arithmetic.
fn integer(rng: &mut Rng) -> i64 {
    const EDGES: [i64; 12] =
        [32, 33, 255, 1000, 46341, 1 << 16, 1 << 30, (1 << 31) - 1, 1 << 31, 1 << 32, 1 << 62, i64::MAX];
    match rng.u8(..8) {
        0..5 => rng.i64(-2..6),
        5 | 6 => pick(rng, &EDGES),
        _ => -pick(rng, &EDGES) - rng.i64(0..=1),
    }
}

fn float(rng: &mut Rng) -> f32 {
    match rng.u8(..3) {
        0 => pick(rng, &[-0.0, 1e-30, 1e-6, f32::MAX, f32::MIN, f32::INFINITY, f32::NEG_INFINITY, f32::NAN]),
        1 => rng.f32() * 4.0 - 1.0,
        _ => integer(rng) as f32,
    }
}

/// Changes, drops or adds one entry, or empties the list.
fn edit_list<T: Clone>(rng: &mut Rng, list: &mut Vec<T>, entry: T) {
    let place = rng.usize(..=list.len());
    match rng.u8(..12) {
        0 => list.clear(),
        1 => list.fill(entry),
        2 | 3 => list.insert(place, entry),
        4 | 5 if place < list.len() => drop(list.remove(place)),
        _ => any_mut(rng, list).into_iter().for_each(|old| *old = entry.clone()),
    }
}
