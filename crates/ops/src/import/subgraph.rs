//! Builds the graphs inside `If` and `Loop` primitives. ONNX subgraphs read outer values by name; here each such value
//! becomes an input of the subgraph, so that a backend sees all that a node depends on.

use super::Importer;
use std::rc::Rc;
use weft_graph::hash::HashMap;
use weft_graph::{Builder, DType, Dim, Error, Fact, Graph, Host, Prim, Result, Value, ensure};

/// A graph under construction.
#[derive(Default)]
pub(super) struct Frame {
    pub builder: Builder,
    /// The enclosing frame's values that became inputs, in order.
    captures: Vec<Value>,
    /// Its own value for each of the enclosing frame's that it has read.
    known: HashMap<Value, Value>,
}

impl Frame {
    fn capture(&mut self, outer: &Builder, value: Value) -> Value {
        *self.known.entry(value).or_insert_with(|| match outer.fact(value) {
            // As a constant, a container would lose the fact about its items.
            Fact { constant: Some(tensor), item: None, .. } => self.builder.constant(tensor.clone()),
            fact => {
                self.captures.push(value);
                self.builder.input(fact.clone())
            }
        })
    }

    /// The graph, taking exactly `captures`, which include its own.
    fn finish_branch(mut self, outer: &Builder, captures: &[Value], outputs: Vec<Value>) -> Rc<Graph> {
        let inputs = captures.iter().map(|&value| self.capture(outer, value)).collect();
        Rc::new(Graph { inputs, ..self.builder.finish(outputs) })
    }
}

/// Builds a subgraph from its inputs, and gives its outputs.
pub(crate) type Body<'a, 'm> = &'a dyn Fn(&mut Importer<'m>, &[Value]) -> Result<Vec<Value>>;

/// After this many guesses at what a loop carries, only ranks are kept; after one more, only types.
const EXACT_GUESSES: usize = 2;

impl<'m> Importer<'m> {
    /// The current frame's value for one of the frame at `level`.
    pub fn capture(&mut self, level: usize, mut value: Value) -> Value {
        for inner in level + 1..self.frames.len() {
            let (outer, rest) = self.frames.split_at_mut(inner);
            value = rest[0].capture(&outer[inner - 1].builder, value);
        }
        value
    }

    fn framed(&mut self, inputs: Vec<Fact>, build: Body<'_, 'm>) -> Result<(Frame, Vec<Value>)> {
        let mut frame = Frame::default();
        frame.builder.origin = self.builder().origin;
        let inputs: Vec<Value> = inputs.into_iter().map(|fact| frame.builder.input(fact)).collect();
        self.frames.push(frame);
        let outputs = build(self, &inputs);
        Ok((self.frames.pop().unwrap_or_default(), outputs?))
    }

    /// A branch, or the objection of an operator in it. Exporters guard with `If` code that cannot run on the shapes
    /// at hand, so that is an error only when the branch is taken.
    fn branch(&mut self, graph: &'m weft_onnx::Graph) -> Result<Result<(Frame, Vec<Value>)>> {
        let branch = self.framed(Vec::new(), &|importer, _| importer.inline(graph, &[]));
        if std::mem::take(&mut self.operator_objected) { Ok(branch) } else { branch.map(Ok) }
    }

    /// A branch that fails with `error`, standing beside `other`.
    fn failing(&mut self, error: Error, other: &(Frame, Vec<Value>)) -> Result<(Frame, Vec<Value>)> {
        let outputs = other.1.iter().map(|&output| other.0.builder.fact(output).loosened()).collect();
        let host = Rc::new(Host { outputs, pure: false, run: Box::new(move |_| Err(error.clone())) });
        self.framed(Vec::new(), &|importer, _| importer.builder().add_many(Prim::Host(host.clone()), &[]))
    }

    pub fn choose(&mut self, condition: Value, branches: [&'m weft_onnx::Graph; 2]) -> Result<Vec<Value>> {
        let (then, otherwise) = match (self.branch(branches[0])?, self.branch(branches[1])?) {
            (Ok(then), Ok(otherwise)) => (then, otherwise),
            (Err(error), Ok(otherwise)) => (self.failing(error, &otherwise)?, otherwise),
            (Ok(then), Err(error)) => {
                let otherwise = self.failing(error, &then)?;
                (then, otherwise)
            }
            (Err(error), Err(_)) => {
                self.operator_objected = true;
                return Err(error);
            }
        };
        let mut inputs = vec![condition];
        inputs.extend(&then.0.captures);
        inputs.extend(otherwise.0.captures.iter().filter(|value| !then.0.known.contains_key(value)));
        let b = self.builder();
        let [then, otherwise] = [then, otherwise].map(|(frame, outputs)| frame.finish_branch(b, &inputs[1..], outputs));
        b.add_many(Prim::If { then, otherwise }, &inputs)
    }

    /// Adds a loop, and gives `carried..., scanned...`. `body` takes `turn, condition, carried...` and gives
    /// `condition, carried..., scanned...`.
    ///
    /// Carried values may change shape from turn to turn. The body is built on the guess that they do not, and again on
    /// a wider guess for as long as its results prove the guess wrong.
    pub fn repeat(
        &mut self,
        turns: Value,
        condition: Value,
        initial: &[Value],
        body: Body<'_, 'm>,
    ) -> Result<Vec<Value>> {
        let key = (self.builder().origin, self.level());
        let mut carried: Vec<Fact> = initial.iter().map(|&value| self.builder().fact(value).loosened()).collect();
        // Starting from the last answer keeps nested loops from taking exponential time.
        for (fact, earlier) in carried.iter_mut().zip(self.carried.get(&key).into_iter().flatten()) {
            *fact = fact.either(earlier).unwrap_or(fact.clone());
        }
        let mut guesses = 0;
        let (frame, outputs) = loop {
            guesses += 1;
            let counters = [Fact::fixed(DType::I64, &[]), Fact::fixed(DType::Bool, &[])];
            let wider = match self.framed([&counters[..], &carried].concat(), body) {
                Ok((frame, outputs)) => {
                    ensure!(outputs.len() > carried.len(), "its body gives too few outputs");
                    let results = outputs[1..].iter().map(|&output| frame.builder.fact(output).loosened());
                    let wider = carried.iter().zip(results).map(|(fact, result)| fact.either(&result));
                    let wider = wider.collect::<Result<Vec<_>>>()?;
                    if wider == carried {
                        break (frame, outputs);
                    }
                    wider
                }
                // The operator may be in an inner loop that makes no turn until a carried value has grown.
                Err(error) => {
                    let wider: Vec<Fact> = carried.iter().map(|fact| vague(fact, true)).collect();
                    if !self.operator_objected || wider == carried {
                        self.carried.insert(key, carried);
                        return Err(error);
                    }
                    self.operator_objected = false;
                    wider
                }
            };
            let widen =
                |fact: Fact| if guesses < EXACT_GUESSES { fact } else { vague(&fact, guesses == EXACT_GUESSES) };
            carried = wider.into_iter().map(widen).collect();
        };
        self.carried.insert(key, carried);
        let inputs = [&[turns, condition], initial, &frame.captures].concat();
        let prim = Prim::Loop { body: Rc::new(frame.builder.finish(outputs)), carried: initial.len() };
        self.builder().add_many(prim, &inputs)
    }
}

/// `fact` without its sizes.
fn vague(fact: &Fact, keep_rank: bool) -> Fact {
    let rank = fact.rank().filter(|_| keep_rank || fact.dtype.is_container());
    let item = fact.item.as_ref().map(|item| Rc::new(vague(item, keep_rank)));
    Fact { item, ..Fact::new(fact.dtype, rank.map(|rank| vec![Dim::UNKNOWN; rank])) }
}
