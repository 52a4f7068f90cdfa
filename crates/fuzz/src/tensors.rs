//! Mutations of stored tensors. Most keep data and shape in step, so that the model gets past the reader.

use crate::{any_mut, edit_list, float, integer, pick};
use fastrand::Rng;
use weft_engine::{DType, Files};
use weft_onnx::write::{FLOAT, STRING};
use weft_onnx::{Data, Graph, Model, Tensor};

/// Past this many elements a tensor's data is left as it is, and so disagrees with its shape.
const MAX_ELEMENTS: i64 = 1 << 14;

pub fn decode(stored: &Tensor) -> Option<weft_engine::Tensor> {
    let holder = Model::new(21, Graph::default().output(&stored.name).initializer(stored.clone()));
    let graph = weft_ops::import(&holder, &Files::default(), &[]).ok()?.graph;
    graph.constant(graph.outputs[0]).cloned()
}

fn numbers(stored: &Tensor) -> Vec<f64> {
    decode(stored).and_then(|tensor| tensor.to_floats().ok()).unwrap_or_default()
}

/// Fills the tensor's shape, in its type, by repeating `values`.
fn refill(stored: &mut Tensor, values: &[f64]) -> Option<()> {
    let count = stored.dims.iter().try_fold(1i64, |count, &size| count.checked_mul(size))?;
    let count = usize::try_from(count).ok().filter(|_| count <= MAX_ELEMENTS)?;
    let values: Vec<f64> = values.iter().copied().cycle().chain(std::iter::repeat(1.0)).take(count).collect();
    stored.data = match DType::from_onnx(stored.data_type)? {
        DType::String => Data::Strings(values.iter().map(f64::to_string).collect()),
        dtype => Data::Raw(weft_engine::Tensor::from_floats(dtype, &[count], &values).ok()?.pack().ok()?.into()),
    };
    Some(())
}

fn rebuild(stored: &mut Tensor, change: impl FnOnce(&mut Tensor)) {
    let values = numbers(stored);
    change(stored);
    refill(stored, &values);
}

fn size(rng: &mut Rng) -> i64 {
    if rng.u8(..8) == 0 { integer(rng) } else { pick(rng, &[0, 0, 1, 1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 33, 64, 67]) }
}

fn data_type(rng: &mut Rng) -> i64 {
    if rng.bool() { pick(rng, &[FLOAT, 2, 3, 6, 7, STRING, 9, 10, 11]) } else { rng.i64(0..30) }
}

pub fn one(rng: &mut Rng, stored: &mut Tensor) {
    match rng.u8(..20) {
        0..9 => {
            let mut values = numbers(stored);
            let is_float = DType::from_onnx(stored.data_type).is_some_and(DType::is_float);
            let value = if is_float { float(rng).into() } else { integer(rng) as f64 };
            edit_list(rng, &mut values, value);
            if let [length] = &mut stored.dims[..] {
                *length = values.len() as i64;
            }
            refill(stored, &values);
        }
        9..15 => {
            let size = size(rng);
            rebuild(stored, |stored| edit_list(rng, &mut stored.dims, size));
        }
        // Huge, yet with no data to store.
        15 => rebuild(stored, |stored| {
            any_mut(rng, &mut stored.dims).into_iter().for_each(|size| *size = pick(rng, &[1 << 16, 1 << 26]));
            any_mut(rng, &mut stored.dims).into_iter().for_each(|size| *size = 0);
        }),
        16 | 17 => rebuild(stored, |stored| stored.data_type = data_type(rng)),
        18 => {
            let mut values = stored.clone();
            rebuild(&mut values, |values| values.dims = vec![2]);
            let indices = Tensor::ints("", &[2], &[0, integer(rng)]);
            stored.data = Data::Sparse { values: Box::new(values), indices: Box::new(indices) };
        }
        _ => {
            let (offset, length) = (integer(rng) as u64, rng.bool().then(|| integer(rng) as u64));
            stored.data = match &stored.data {
                Data::Raw(bytes) if rng.bool() => Data::Varints(bytes.clone()),
                _ => Data::External { location: crate::trial::EXTERNAL_FILE.into(), offset, length },
            };
        }
    }
}

/// Changes one size, or one type, wherever it occurs. That often leaves the model valid.
pub fn all(rng: &mut Rng, tensors: &mut [Tensor]) -> Option<()> {
    let sample = any_mut(rng, tensors)?.clone();
    if rng.u8(..3) == 0 {
        let new = data_type(rng);
        for stored in tensors.iter_mut().filter(|stored| stored.data_type == sample.data_type) {
            rebuild(stored, |stored| stored.data_type = new);
        }
        return Some(());
    }
    let (old, new) = (*crate::any(rng, &sample.dims)?, size(rng));
    for stored in tensors.iter_mut().filter(|stored| stored.dims.contains(&old)) {
        rebuild(stored, |stored| stored.dims.iter_mut().filter(|size| **size == old).for_each(|size| *size = new));
    }
    Some(())
}
