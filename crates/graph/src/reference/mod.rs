//! The plain evaluation of every primitive: the constant folder, the fallback for rare types, and the oracle that
//! tuned kernels and rewrites are tested against.

use crate::{Fact, Prim, Result, Tensor, bail, infer};

/// Computes one node. Control flow is the executor's job.
pub fn evaluate(prim: &Prim, inputs: Vec<Tensor>) -> Result<Vec<Tensor>> {
    if let Prim::Host(host) = prim {
        return (host.run)(inputs);
    }
    let facts: Vec<Fact> = inputs.iter().cloned().map(Fact::of).collect();
    let outputs = infer(prim, &facts.iter().collect::<Vec<_>>())?;
    if let [Fact { constant: Some(known), .. }] = &outputs[..] {
        return Ok(vec![known.clone()]);
    }
    let shapes = outputs.iter().map(Fact::checked_sizes).collect::<Result<Vec<_>>>()?;
    match prim {
        _ if prim.is_reshape() => Ok(vec![inputs[0].reshaped(&shapes[0])?]),
        _ => bail!("control flow cannot be evaluated as a single node"),
    }
}
