//! The part of planning that every backend shares: real shapes for a segment, with its shape arithmetic done.
//!
//! A segment is a graph in which every shape follows from the inputs' shapes and from the elements of a few small
//! inputs, its guards. A plan is good for as long as those stay the same. When they change, as a KV cache's length
//! does with every token, only the nodes that the change reaches are worked out again.

use crate::{Context, Fact, Graph, Node, Operand, Prim, Result, Tensor, infer, reference};
use std::borrow::Cow;

/// Results up to this size that do not depend on the data are computed once, with the plan.
const FOLD_LIMIT: usize = 1024;
/// Enough for a few batch sizes in turn, and little to hold when no shape ever repeats.
const CACHED_PLANS: usize = 8;

/// A segment's values for one signature.
pub struct Specialized<'a> {
    /// Every value that a live node touches has a fixed shape that is within the limits.
    pub facts: Vec<Cow<'a, Fact>>,
    /// For each node, whether it has work left for the run.
    pub live: Vec<bool>,
    /// For each value, whether its fact may differ from what the previous plan was made from.
    pub changed: Vec<bool>,
}

/// The facts that were last worked out, for the values that have any beyond the graph's own.
#[derive(Default)]
struct Known {
    facts: Vec<Option<Fact>>,
    wanted: Vec<bool>,
    /// See [`Plans::in_pieces`].
    is_in_pieces: bool,
}

/// What a plan depends on.
struct Signature {
    shapes: Vec<Vec<usize>>,
    guards: Vec<Option<Tensor>>,
    wanted: Vec<bool>,
}

impl Signature {
    fn matches<Input: Operand>(&self, inputs: &[Input], wanted: &[bool]) -> bool {
        let same = |((input, shape), guard): ((&Input, &Vec<usize>), &Option<Tensor>)| {
            input.shape() == shape
                && guard.as_ref().is_none_or(|guard| Some(guard.bytes()) == input.host().map(Tensor::bytes))
        };
        self.wanted == wanted && inputs.iter().zip(&self.shapes).zip(&self.guards).all(same)
    }
}

/// A segment's recent plans.
pub struct Plans<Plan> {
    /// For each value, whether planning needs its elements.
    decides_shapes: Vec<bool>,
    /// The latest is first.
    recent: Vec<(Signature, Plan)>,
    most: usize,
    is_in_pieces: bool,
    known: Known,
}

impl<Plan> Plans<Plan> {
    pub fn new(graph: &Graph) -> Plans<Plan> {
        Plans {
            decides_shapes: decides_shapes(graph),
            recent: Vec::new(),
            most: CACHED_PLANS,
            is_in_pieces: false,
            known: Known::default(),
        }
    }

    /// For plans that are costly to hold: keeps no more than `most`, which is at least one.
    pub fn keeping(self, most: usize) -> Plans<Plan> {
        Plans { most, ..self }
    }

    /// For a backend that never holds some values whole. Only their counts are limited here: it checks the rest itself.
    pub fn in_pieces(self) -> Plans<Plan> {
        Plans { is_in_pieces: true, ..self }
    }

    /// The plan that computes the `wanted` outputs from inputs like these, from `make` if it is not at hand.
    pub fn get(
        &mut self,
        graph: &Graph,
        inputs: &[impl Operand],
        wanted: &[bool],
        context: Context,
        make: impl FnOnce(Specialized) -> Result<Plan>,
    ) -> Result<&Plan> {
        if let Some(found) = self.recent.iter().position(|(signature, _)| signature.matches(inputs, wanted)) {
            self.recent[..=found].rotate_right(1);
        } else {
            let guards = inputs.iter().zip(&graph.inputs);
            let signature = Signature {
                shapes: inputs.iter().map(|input| input.shape().to_vec()).collect(),
                guards: guards
                    .map(|(input, value)| input.host().filter(|_| self.decides_shapes[value.0]).cloned())
                    .collect(),
                wanted: wanted.to_vec(),
            };
            // After an error nothing is known.
            let mut known = Known { is_in_pieces: self.is_in_pieces, ..std::mem::take(&mut self.known) };
            let plan = make(specialize(graph, &self.decides_shapes, &signature, &mut known, context)?)?;
            self.known = known;
            self.recent.truncate(self.most - 1);
            self.recent.insert(0, (signature, plan));
        }
        Ok(&self.recent[0].1)
    }
}

/// For each value, whether its elements decide a shape.
pub fn decides_shapes(graph: &Graph) -> Vec<bool> {
    let mut decides = vec![false; graph.facts.len()];
    for node in graph.nodes.iter().rev() {
        let passes_on = node.prim != Prim::Shape && node.outputs.iter().any(|output| decides[output.0]);
        let inputs = if passes_on { 0..node.inputs.len() } else { node.prim.parameters(node.inputs.len()) };
        node.inputs[inputs].iter().for_each(|input| decides[input.0] = true);
    }
    decides
}

fn specialize<'a>(
    graph: &'a Graph,
    decides: &[bool],
    signature: &Signature,
    known: &'a mut Known,
    context: Context,
) -> Result<Specialized<'a>> {
    let is_new = known.wanted != signature.wanted || known.facts.is_empty();
    if is_new {
        *known = Known { facts: vec![None; graph.facts.len()], wanted: signature.wanted.clone(), ..*known };
    }
    let (facts, mut changed) = (&mut known.facts, vec![is_new; graph.facts.len()]);
    let set = |slot: &mut Option<Fact>, fact: Fact| slot.replace(fact) != *slot;
    for ((&input, shape), guard) in graph.inputs.iter().zip(&signature.shapes).zip(&signature.guards) {
        let fact = Fact { constant: guard.clone(), ..Fact::fixed(graph.fact(input).dtype, shape) };
        changed[input.0] = set(&mut facts[input.0], fact);
    }
    let roots = graph.wanted_outputs(&signature.wanted);
    let needed = graph.needed_by(&roots);
    for node in graph.nodes.iter().filter(|node| node.outputs.iter().any(|output| needed[output.0])) {
        if !is_new && !node.inputs.iter().any(|input| changed[input.0]) {
            continue;
        }
        let inputs: Vec<&Fact> =
            node.inputs.iter().map(|&input| facts[input.0].as_ref().unwrap_or(graph.fact(input))).collect();
        let outputs =
            resolve(node, &inputs, decides, known.is_in_pieces).map_err(|error| context.blame(node.origin, error))?;
        for (output, fact) in node.outputs.iter().zip(outputs) {
            changed[output.0] = set(&mut facts[output.0], fact);
        }
    }
    let facts: Vec<Cow<Fact>> =
        known.facts.iter().zip(&graph.facts).map(|(fact, own)| Cow::Borrowed(fact.as_ref().unwrap_or(own))).collect();

    let mut read = vec![false; facts.len()];
    roots.iter().for_each(|root| read[root.0] = true);
    let mut live = vec![false; graph.nodes.len()];
    for (node, live) in graph.nodes.iter().zip(&mut live).rev() {
        *live = node.outputs.iter().any(|output| read[output.0] && facts[output.0].constant.is_none());
        node.inputs.iter().for_each(|input| read[input.0] |= *live);
    }
    Ok(Specialized { facts, live, changed })
}

fn resolve(node: &Node, inputs: &[&Fact], decides: &[bool], is_in_pieces: bool) -> Result<Vec<Fact>> {
    let outputs = infer(&node.prim, inputs)?;
    if outputs[0].constant.is_some() {
        return Ok(outputs);
    }
    let is_countable = |fact: &Fact| fact.sizes().is_some_and(|sizes| crate::checked_count(&sizes, 1).is_ok());
    let mut checked = outputs.iter().filter(|fact| !(is_in_pieces && is_countable(fact)));
    checked.try_for_each(|fact| fact.checked_sizes().map(drop))?;
    let is_small = |fact: &Fact| fact.count().size().is_some_and(|count| count <= FOLD_LIMIT);
    let folds = inputs.iter().all(|input| input.constant.is_some())
        && (node.outputs.iter().any(|output| decides[output.0])
            || inputs.iter().copied().chain(&outputs).all(is_small));
    if !folds {
        return Ok(outputs);
    }
    let tensors = inputs.iter().filter_map(|input| input.constant.clone()).collect();
    Ok(reference::evaluate(&node.prim, tensors)?.into_iter().map(Fact::of).collect())
}
