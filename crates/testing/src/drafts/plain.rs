//! Runs a graph node by node with the reference evaluation, and compares results.

use weft_graph::{DType, Graph, Prim, Result, Tensor, reference};

pub fn run(graph: &Graph, inputs: Vec<Tensor>) -> Result<Vec<Tensor>> {
    assert_eq!(graph.inputs.len(), inputs.len());
    let mut values: Vec<Option<Tensor>> = graph.facts.iter().map(|fact| fact.constant.clone()).collect();
    graph.inputs.iter().zip(inputs).for_each(|(input, tensor)| values[input.0] = Some(tensor));
    for node in &graph.nodes {
        let results = evaluate(&node.prim, node.inputs.iter().map(|at| values[at.0].clone().unwrap()).collect())?;
        node.outputs.iter().zip(results).for_each(|(output, tensor)| values[output.0] = Some(tensor));
    }
    Ok(graph.outputs.iter().map(|at| values[at.0].clone().unwrap()).collect())
}

/// One node. Loops here carry values and scan none.
pub fn evaluate(prim: &Prim, mut inputs: Vec<Tensor>) -> Result<Vec<Tensor>> {
    match prim {
        Prim::If { then, otherwise } => {
            run(if inputs[0].int_at(0) != 0 { then } else { otherwise }, inputs.split_off(1))
        }
        Prim::Loop { body, carried } => {
            let captures = inputs.split_off(2 + carried);
            let mut state = inputs.split_off(1);
            for turn in 0..inputs[0].int_at(0) {
                if state[0].int_at(0) != 0 {
                    state = run(
                        body,
                        [vec![Tensor::from_ints(DType::I64, &[], &[turn])?], state, captures.clone()].concat(),
                    )?;
                }
            }
            Ok(state.split_off(1))
        }
        _ => reference::evaluate(prim, inputs),
    }
}

/// The largest finite magnitude.
pub fn reach(tensor: &Tensor) -> f64 {
    tensor.to_floats().unwrap().into_iter().map(f64::abs).filter(|number| number.is_finite()).fold(0.0, f64::max)
}

/// How `got` differs from `expected`, if it does. Only floats are allowed `slack`.
pub fn difference(got: &Tensor, expected: &Tensor, slack: f64) -> Option<String> {
    let kind = |tensor: &Tensor| format!("{} {:?}", tensor.dtype(), tensor.shape());
    if kind(got) != kind(expected) {
        return Some(format!("got {}, not {}", kind(got), kind(expected)));
    }
    let slack = if expected.dtype().is_float() { slack } else { 0.0 };
    let agree = |&(_, (a, b)): &(usize, (f64, f64))| a == b || (a - b).abs() <= slack || a.is_nan() && b.is_nan();
    let mut pairs = got.to_floats().unwrap().into_iter().zip(expected.to_floats().unwrap()).enumerate();
    pairs.find(|pair| !agree(pair)).map(|(index, (a, b))| format!("element {index} of {} is {a}, not {b}", kind(got)))
}

/// A graph as text, for a failure's message.
pub fn listing(graph: &Graph) -> String {
    let value = |value: &weft_graph::Value| match (graph.fact(*value), graph.constant(*value)) {
        (_, Some(small)) if small.count() <= 8 => format!("{:?}", small.to_floats().unwrap()),
        (fact, Some(_)) => format!("{}{:?}", fact.dtype, fact.shape.as_deref().unwrap_or_default()),
        (fact, None) => format!("%{}:{}{:?}", value.0, fact.dtype, fact.shape.as_deref().unwrap_or_default()),
    };
    let values = |values: &[weft_graph::Value]| values.iter().map(value).collect::<Vec<_>>().join(" ");
    let mut text = format!("inputs {}\n", values(&graph.inputs));
    for node in &graph.nodes {
        let prim = match &node.prim {
            Prim::If { then, otherwise } => format!("If {{\n{}}} else {{\n{}}}", listing(then), listing(otherwise)),
            Prim::Loop { body, .. } => format!("Loop {{\n{}}}", listing(body)),
            prim => format!("{prim:?}"),
        };
        text += &format!("{} = {prim} of {}\n", values(&node.outputs), values(&node.inputs));
    }
    text + &format!("outputs {}\n", values(&graph.outputs))
}
