//! One walk over a graph, which builds it afresh and offers each new value to some rules in turn.
//!
//! A rule looks back from a value and may give an equal one to use in its place. It never edits or removes a node. The
//! pass counts the readers of every value, and retires whatever loses its last one, so a rule can tell whether it is
//! alone in reading something, and a weight is freed as soon as it has been folded.

use super::cse::{Recent, Weights};
use super::{basic, bodies, fold};
use crate::{Builder, Error, Fact, Graph, Host, Node, Origin, Prim, Result, Tensor, Value};
use std::rc::Rc;

/// Gives a cheaper value that equals the one given, or declines. A rule that cannot build its result declines too.
pub type Rule = fn(&mut Pass, Value) -> Option<Value>;

/// How deeply the nodes that a rule adds may set off further rules.
const MAX_NESTING: usize = 8;

/// What all the passes over a model and its subgraphs share.
pub struct Context<'a> {
    origins: &'a [Origin],
    pub weights: Weights,
    /// How many more bytes folding may add to the model's constants.
    pub allowance: u64,
}

impl<'a> Context<'a> {
    pub fn new(origins: &'a [Origin]) -> Context<'a> {
        Context { origins, weights: Weights::default(), allowance: fold::ALLOWANCE }
    }
}

#[derive(Clone, Copy, Default)]
struct Use {
    /// Live nodes of the new graph, and nodes and outputs of the old graph that the walk has yet to reach.
    readers: usize,
    /// How many of those only pass it on, perhaps reshaped, as an output.
    exits: usize,
    retired: bool,
}

pub struct Pass<'a, 'm> {
    pub context: &'a mut Context<'m>,
    pub(super) builder: Builder,
    pub(super) recent: Recent,
    rules: &'a [Rule],
    in_body: bool,
    uses: Vec<Use>,
    /// Values that may have no reader left.
    suspects: Vec<Value>,
    nesting: usize,
}

/// The graph that is being read, and where its values have gone.
struct Source {
    facts: Vec<Fact>,
    counts: Vec<usize>,
    exits: Vec<usize>,
    moved: Vec<Option<Value>>,
}

impl Source {
    fn of(graph: &mut Graph) -> Source {
        let (counts, mut exits) = (graph.use_counts(), vec![0; graph.facts.len()]);
        graph.outputs.iter().for_each(|output| exits[output.0] += 1);
        for node in graph.nodes.iter().rev().filter(|node| node.prim.is_reshape()) {
            exits[node.inputs[0].0] += usize::from(exits[node.outputs[0].0] == counts[node.outputs[0].0]);
        }
        Source { moved: vec![None; counts.len()], facts: std::mem::take(&mut graph.facts), counts, exits }
    }
}

/// Rebuilds `graph`, and the bodies inside it, with `rules`.
pub fn apply(rules: &[Rule], graph: Graph, context: &mut Context) -> Result<Graph> {
    Pass::new(rules, context, false).rebuild(graph, &[])
}

impl<'a, 'm> Pass<'a, 'm> {
    fn new(rules: &'a [Rule], context: &'a mut Context<'m>, in_body: bool) -> Pass<'a, 'm> {
        let (builder, recent, uses, suspects) = Default::default();
        Pass { context, builder, recent, rules, in_body, uses, suspects, nesting: 0 }
    }

    /// Rebuilds a body whose last inputs are `captures`. Those that are now constants are no longer read as inputs.
    pub fn body(&mut self, body: Rc<Graph>, captures: &[Value]) -> Result<Graph> {
        let captures: Vec<&Fact> = captures.iter().map(|&capture| self.builder.fact(capture)).collect();
        Pass::new(self.rules, self.context, true).rebuild(Rc::unwrap_or_clone(body), &captures)
    }

    fn rebuild(mut self, mut graph: Graph, captures: &[&Fact]) -> Result<Graph> {
        let mut source = Source::of(&mut graph);
        let first_capture = graph.inputs.len() - captures.len();
        for (index, &old) in graph.inputs.iter().enumerate() {
            let fact = index.checked_sub(first_capture).map_or(&source.facts[old.0], |at| captures[at]).clone();
            let input = self.builder.input(fact.clone());
            self.track(input);
            let new = if fact.constant.is_some() { self.known(fact) } else { input };
            self.hand_over(&mut source, old, new);
        }
        for node in graph.nodes {
            self.visit(&mut source, node)?;
        }
        let outputs = graph.outputs.iter().map(|&output| self.moved(&mut source, output)).collect();
        Ok(self.builder.finish(outputs))
    }

    /// Makes `new` the value that the readers of `old` will read.
    fn hand_over(&mut self, source: &mut Source, old: Value, new: Value) {
        if let Some(replaced) = source.moved[old.0].replace(new) {
            self.uses[replaced.0].readers -= source.counts[old.0];
            self.uses[replaced.0].exits -= source.exits[old.0];
            self.suspects.push(replaced);
        }
        self.uses[new.0].readers += source.counts[old.0];
        self.uses[new.0].exits += source.exits[old.0];
    }

    /// The new value for an old one. A constant moves across when it is first read.
    fn moved(&mut self, source: &mut Source, old: Value) -> Value {
        source.moved[old.0].unwrap_or_else(|| {
            let fact = &mut source.facts[old.0];
            self.context.allowance += fact.constant.as_ref().map_or(0, |tensor| tensor.byte_length() as u64);
            let new = self.known(Fact { constant: fact.constant.take(), ..fact.clone() });
            self.hand_over(source, old, new);
            new
        })
    }

    fn visit(&mut self, source: &mut Source, node: Node) -> Result<()> {
        let inputs: Vec<Value> = node.inputs.iter().map(|&input| self.moved(source, input)).collect();
        self.builder.origin = node.origin;
        let first_new = self.uses.len();
        let outputs = match bodies::rebuild(self, node.prim, &inputs) {
            Ok(outputs) => outputs,
            Err(error) => self.fail(error, node.outputs.iter().map(|old| source.facts[old.0].loosened()).collect())?,
        };
        for &input in &inputs {
            self.unread(input);
        }
        node.outputs.iter().zip(outputs).for_each(|(&old, new)| self.hand_over(source, old, new));
        self.retire_unread();
        for &old in &node.outputs {
            for rule in self.rules {
                let value = self.moved(source, old);
                // An older value has been offered already.
                let is_open = value.0 >= first_new && source.counts[old.0] > 0 && self.producer(value).is_some();
                if let Some(better) = is_open.then(|| rule(self, value)).flatten() {
                    self.hand_over(source, old, better);
                }
                self.retire_unread();
            }
        }
        Ok(())
    }

    /// Folding can bring a fault to light. In a body, it stays a fault only of the runs that get there.
    fn fail(&mut self, error: Error, outputs: Vec<Fact>) -> Result<Vec<Value>> {
        if self.in_body {
            let run = Box::new(move |_| Err(error.clone()));
            return self.emit_many(Prim::Host(Rc::new(Host { outputs, pure: false, run })), &[]);
        }
        Err(match self.context.origins.get(self.builder.origin) {
            Some(origin) => error.within(origin),
            None => error,
        })
    }

    pub(super) fn track(&mut self, value: Value) {
        self.uses.resize(self.uses.len().max(value.0 + 1), Use::default());
        self.suspects.push(value);
    }

    fn unread(&mut self, value: Value) {
        self.uses[value.0].readers -= 1;
        self.suspects.push(value);
    }

    fn retire_unread(&mut self) {
        while let Some(value) = self.suspects.pop() {
            if self.readers(value) > 0 || !self.is_live(value) {
                continue;
            }
            let Some(node) = self.builder.producer(value) else {
                self.uses[value.0].retired = self.builder.release(value).is_some();
                continue;
            };
            if node.outputs.iter().all(|output| self.uses[output.0].readers == 0) {
                node.outputs.iter().for_each(|output| self.uses[output.0].retired = true);
                node.inputs.iter().for_each(|input| self.uses[input.0].readers -= 1);
                self.suspects.extend(&node.inputs);
            }
        }
    }

    pub fn readers(&self, value: Value) -> usize {
        self.uses[value.0].readers
    }

    /// The readers that do more than give the value to a caller, who may well not ask for it.
    pub fn working_readers(&self, value: Value) -> usize {
        self.readers(value).saturating_sub(self.uses[value.0].exits)
    }

    pub(super) fn is_live(&self, value: Value) -> bool {
        !self.uses[value.0].retired
    }

    /// Adds a node as it is, unless the graph has its results already.
    pub fn emit_many(&mut self, prim: Prim, inputs: &[Value]) -> Result<Vec<Value>> {
        if let Some(outputs) = self.same_node(&prim, inputs) {
            return Ok(outputs);
        }
        let outputs = self.builder.add_many(prim, inputs)?;
        outputs.iter().for_each(|&output| self.track(output));
        if outputs.first().is_some_and(|&first| self.producer(first).is_some()) {
            inputs.iter().for_each(|input| self.uses[input.0].readers += 1);
        }
        Ok(outputs.into_iter().map(|output| self.shared(output)).collect())
    }

    pub fn emit(&mut self, prim: Prim, inputs: &[Value]) -> Option<Value> {
        self.emit_many(prim, inputs).ok()?.first().copied()
    }

    /// Adds a node, and simplifies it.
    pub fn add(&mut self, prim: Prim, inputs: &[Value]) -> Option<Value> {
        let value = self.emit(prim, inputs)?;
        self.nesting += 1;
        let simpler = if self.nesting < MAX_NESTING { basic::simplify(self, value) } else { None };
        self.nesting -= 1;
        simpler.or(Some(value))
    }

    fn known(&mut self, fact: Fact) -> Value {
        let constant = fact.constant.map(|tensor| self.context.weights.shared(tensor));
        let value = self.builder.value(Fact { constant, ..fact }, None);
        self.track(value);
        self.shared(value)
    }

    pub fn constant(&mut self, tensor: Tensor) -> Value {
        self.known(Fact::of(tensor))
    }

    /// Changes a constant whose only reader is about to be replaced, without a copy if it can.
    pub fn edit(&mut self, constant: Value, change: Box<dyn Fn(&mut Tensor)>) -> Option<Value> {
        let run = Box::new(move |mut inputs: Vec<Tensor>| {
            if inputs[0].is_shared() {
                inputs[0].pin()?;
                inputs[0] = Tensor::from_slice(inputs[0].dtype(), inputs[0].shape(), inputs[0].bytes())?;
            }
            change(&mut inputs[0]);
            Ok(inputs)
        });
        let host = Rc::new(Host { outputs: Vec::new(), pure: true, run });
        let tensor = self.tensor(constant)?;
        let inputs = vec![if tensor.is_shared() { tensor.clone() } else { self.builder.release(constant)? }];
        let edited = match Tensor::deferred(&Prim::Host(host.clone()), &inputs, inputs[0].dtype(), inputs[0].shape()) {
            Some(deferred) => deferred,
            None => (host.run)(inputs).ok()?.pop()?,
        };
        Some(self.constant(edited))
    }

    /// Gives the nodes that a rule adds next the origin of `main`'s producer.
    pub fn credit(&mut self, main: Value) {
        self.builder.origin = self.producer(main).map_or(self.builder.origin, |node| node.origin);
    }
}
