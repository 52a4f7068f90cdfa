//! The plain evaluation of every primitive: the constant folder, the fallback for rare types, and the oracle that
//! tuned kernels and rewrites are tested against.

mod indexed;
mod layout;
mod map;
mod network;
mod reduce;
pub mod scalar;
mod walk;

use crate::{DType, Fact, Prim, Result, Tensor, checked_count, infer, try_with_capacity};
use indexed::{Picking, gather, scatter};

/// Computes one node. Control flow is the executor's job.
pub fn evaluate(prim: &Prim, inputs: Vec<Tensor>) -> Result<Vec<Tensor>> {
    if let Prim::Host(host) = prim {
        return (host.run)(inputs);
    }
    let facts: Vec<Fact> = inputs.iter().cloned().map(Fact::of).collect();
    let inferred = infer(prim, &facts.iter().collect::<Vec<_>>())?;
    if let [Fact { constant: Some(known), .. }] = &inferred[..] {
        return Ok(vec![known.clone()]);
    }
    if prim.is_reshape() {
        return Ok(vec![inputs[0].reshaped(&inferred[0].checked_sizes()?)?]);
    }
    let mut outputs = Vec::new();
    for fact in &inferred {
        let shape = fact.checked_sizes()?;
        if fact.dtype == DType::String {
            check_room_for_text(&inputs, &shape)?;
        }
        outputs.push(Tensor::zeros(fact.dtype, &shape)?);
    }
    if outputs.iter().any(|output| output.count() > 0) {
        compute(prim, &inputs, &mut outputs)?;
    }
    Ok(outputs)
}

/// Copying a string cannot report failure. So the result must be within the limit even if it is all copies of the
/// longest input string, and there must be memory for as many copies of an average one.
fn check_room_for_text(inputs: &[Tensor], shape: &[usize]) -> Result<()> {
    let sizes = || inputs.iter().flat_map(Tensor::strings).map(|text| size_of::<String>() + text.len());
    let count = checked_count(shape, sizes().max().unwrap_or(size_of::<String>()))?;
    let average = sizes().map(|size| size as u64).sum::<u64>() / sizes().count().max(1) as u64;
    std::hint::black_box(try_with_capacity::<u8>(count * average as usize)?);
    Ok(())
}

/// Fills zeroed outputs. Inference has checked the inputs' types and shapes.
fn compute(prim: &Prim, inputs: &[Tensor], outputs: &mut [Tensor]) -> Result<()> {
    let (x, output) = (&inputs[0], &mut outputs[0]);
    match *prim {
        Prim::Transpose { ref permutation } => layout::transpose(x, permutation, output)?,
        Prim::Slice => layout::slice(x, &inputs[1..], output)?,
        Prim::Expand => layout::expand(x, output),
        Prim::Range => layout::range(x, &inputs[2], output),
        Prim::Concat { axis } => layout::concat(inputs, axis, output)?,
        Prim::Pad(mode) => layout::pad(inputs, mode, output)?,
        Prim::Gather { axis } => gather(Picking::Slices { axis }, inputs, output)?,
        Prim::GatherElements { axis } => gather(Picking::Elements { axis }, inputs, output)?,
        Prim::GatherNd { batch_dims } => gather(Picking::Tuples { batch_dims }, inputs, output)?,
        Prim::ScatterElements { axis, combine } => scatter(Picking::Elements { axis }, combine, inputs, output)?,
        Prim::ScatterNd { combine } => scatter(Picking::Tuples { batch_dims: 0 }, combine, inputs, output)?,
        Prim::Map(ref expr) => map::map(expr, inputs, output)?,
        Prim::Reduce { op, .. } => reduce::reduce(op, x, inputs.get(1), output)?,
        Prim::ArgReduce { axis, largest, last_index, .. } => reduce::arg_reduce(x, axis, largest, last_index, output)?,
        Prim::Accumulate { op, exclusive, reverse } => reduce::accumulate(op, exclusive, reverse, inputs, output)?,
        Prim::TopK { axis, largest } => reduce::top(x, axis, largest, outputs)?,
        _ => network::evaluate(prim, inputs, outputs)?,
    }
    Ok(())
}
