use super::{Case, check, property};
use weft_graph::{Binary, DType, Prim, Result, Tensor, Value};

fn data(case: &mut Case) -> Result<(Value, Vec<usize>)> {
    use DType::*;
    let (rank, dtype) = (case.size(4), case.pick(&[U8, I16, I32, F32, F32, F32, I64]));
    let shape = case.sizes(rank, [0, 1300, 45, 11, 6][rank]);
    Ok((case.input(dtype, &shape)?, shape))
}

/// Fed indices, some negative, into axes of these `sizes` in turn.
fn indices(case: &mut Case, shape: &[usize], sizes: &[usize]) -> Result<Value> {
    let sizes = sizes.iter().cycle().take(shape.iter().product());
    let values: Vec<i64> = sizes.map(|&size| case.random.i64(-(size as i64)..size as i64)).collect();
    let tensor = Tensor::from_ints(case.pick(&[DType::I32, DType::I64]), shape, &values)?;
    Ok(case.feed(tensor))
}

/// Indices for elements along `axis`, often broadcast or transposed.
fn element_indices(case: &mut Case, shape: &[usize], axis: usize) -> Result<Value> {
    let mut picked: Vec<usize> =
        shape.iter().map(|&size| if case.random.bool() { size } else { case.size(size) }).collect();
    picked[axis] = case.size(shape[axis] + 3);
    let mut stored: Vec<usize> =
        picked.iter().map(|&size| if case.random.usize(..3) == 0 { 1 } else { size }).collect();
    let is_transposed = case.random.usize(..4) == 0;
    if is_transposed {
        stored.reverse();
    }
    let mut value = indices(case, &stored, &shape[axis..=axis])?;
    if is_transposed {
        value = case.builder.add(Prim::Transpose { permutation: None }, &[value])?;
    }
    let sizes = case.builder.ints(&picked.iter().map(|&size| size as i64).collect::<Vec<_>>())?;
    case.builder.add(Prim::Expand, &[value, sizes])
}

fn tuples(case: &mut Case, shape: &[usize], batch_dims: usize) -> Result<Value> {
    let (depth, listed) = (case.size(shape.len() - batch_dims), case.pick(&[&[][..], &[600], &[2, 3]]));
    indices(case, &[&shape[..batch_dims], listed, &[depth]].concat(), &shape[batch_dims..][..depth])
}

#[property]
fn gathers_of_elements_and_tuples() {
    check(240, &["indexed gather"], 0.0, |case| {
        let (x, shape) = data(case)?;
        let axis = case.random.usize(..shape.len());
        let (prim, indices) = match case.random.bool() {
            true => (Prim::GatherElements { axis: axis as i64 }, element_indices(case, &shape, axis)?),
            false => (Prim::GatherNd { batch_dims: axis.min(1) }, tuples(case, &shape, axis.min(1))?),
        };
        Ok(vec![case.builder.add(prim, &[x, indices])?])
    });
}

#[property]
fn scatters_that_replace_or_combine() {
    use Binary::*;
    check(300, &["indexed scatter"], 0.0, |case| {
        let (x, shape) = data(case)?;
        let axis = case.random.usize(..shape.len());
        let combine = case.pick(&[None, None, Some(Add), Some(Add), Some(Mul), Some(Min), Some(Max)]);
        let (prim, indices, updated) = if case.random.bool() {
            let indices = element_indices(case, &shape, axis)?;
            (Prim::ScatterElements { axis: axis as i64, combine }, indices, case.builder.fact(indices).checked_sizes()?)
        } else {
            let indices = tuples(case, &shape, 0)?;
            let mut listed = case.builder.fact(indices).checked_sizes()?;
            let depth = listed.pop().unwrap();
            (Prim::ScatterNd { combine }, indices, [&listed, &shape[depth..]].concat())
        };
        let updates = case.input(case.builder.dtype(x), &updated)?;
        Ok(vec![case.builder.add(prim, &[x, indices, updates])?])
    });
}

#[property]
fn an_index_out_of_range_is_named() {
    for (index, dtype) in [(3, DType::F32), (-4, DType::I64), (1 << 32, DType::F32), (i64::MIN, DType::U8)] {
        let scatter = Prim::ScatterElements { axis: 0, combine: None };
        for prim in [Prim::GatherElements { axis: 0 }, Prim::Gather { axis: 0 }, scatter] {
            let message = super::refusal(|case| {
                let (x, indices) = (case.input(dtype, &[3])?, Tensor::from_ints(DType::I64, &[3], &[0, index, 1])?);
                let inputs = [x, case.feed(indices), x];
                case.builder
                    .add(prim.clone(), &inputs[..if matches!(prim, Prim::ScatterElements { .. }) { 3 } else { 2 }])
            });
            assert!(message.contains(&format!("index {index} is out of range for an axis of size 3")), "{message}");
        }
    }
}
