//! Builds a graph node by node, inferring each result and folding small constants as it goes.

use crate::{Binary, DType, Dim, Expr, Fact, Graph, Host, Node, Prim, Reduction, Result, Tensor, Term, Unary, Value};
use crate::{error, infer, reference};
use std::rc::Rc;

/// Larger constants wait for the rewrites, which can often use them as they are: dequantised weights, for one.
const FOLD_LIMIT: usize = 4096;

pub struct Builder {
    graph: Graph,
    producers: Vec<Option<usize>>,
    /// The origin of the nodes that are added next.
    pub origin: usize,
    /// Nodes with constant inputs are evaluated at once if no input or output has more elements than this.
    pub fold_limit: usize,
}

impl Default for Builder {
    fn default() -> Builder {
        Builder { graph: Graph::default(), producers: Vec::new(), origin: 0, fold_limit: FOLD_LIMIT }
    }
}

impl Builder {
    /// The graph, without the work that `outputs` do not need.
    pub fn finish(mut self, outputs: Vec<Value>) -> Graph {
        self.graph.outputs = outputs;
        self.graph.prune();
        self.graph
    }

    pub fn fact(&self, value: Value) -> &Fact {
        self.graph.fact(value)
    }

    pub fn dtype(&self, value: Value) -> DType {
        self.fact(value).dtype
    }

    /// The node that computes `value`; none for an input or a constant.
    pub fn producer(&self, value: Value) -> Option<&Node> {
        Some(&self.graph.nodes[self.producers[value.0]?])
    }

    /// Takes away a constant that no node reads or will read.
    pub fn release(&mut self, value: Value) -> Option<Tensor> {
        self.graph.facts[value.0].constant.take()
    }

    /// Gives each unknown size a name, so that later nodes can tell that they share it.
    pub(crate) fn value(&mut self, mut fact: Fact, producer: Option<usize>) -> Value {
        for dim in fact.shape.iter_mut().flatten().filter(|dim| dim.is_unknown()) {
            *dim = Dim::fresh();
        }
        self.graph.facts.push(fact);
        self.producers.push(producer);
        Value(self.producers.len() - 1)
    }

    /// The graph's next input. An input is never a constant: a subgraph shares one through [`Builder::constant`].
    pub fn input(&mut self, fact: Fact) -> Value {
        let value = self.value(Fact { constant: None, ..fact }, None);
        self.graph.inputs.push(value);
        value
    }

    pub fn constant(&mut self, tensor: Tensor) -> Value {
        self.value(Fact::of(tensor), None)
    }

    /// Adds a node and gives all its outputs.
    pub fn add_many(&mut self, prim: Prim, inputs: &[Value]) -> Result<Vec<Value>> {
        let facts: Vec<&Fact> = inputs.iter().map(|&input| self.fact(input)).collect();
        let mut outputs = infer(&prim, &facts)?;
        let is_known = |outputs: &[Fact]| outputs.iter().all(|fact| fact.constant.is_some());
        if !is_known(&outputs) && self.should_fold(&prim, &facts, &outputs) {
            let tensors: Vec<Tensor> = facts.iter().filter_map(|fact| fact.constant.clone()).collect();
            let folded = reference::evaluate(&prim, tensors)?.into_iter().zip(outputs);
            outputs = folded.map(|(tensor, inferred)| Fact { item: inferred.item, ..Fact::of(tensor) }).collect();
        }
        let producer = (!is_known(&outputs)).then_some(self.graph.nodes.len());
        let outputs: Vec<Value> = outputs.into_iter().map(|fact| self.value(fact, producer)).collect();
        if producer.is_some() {
            self.graph.nodes.push(Node {
                prim,
                inputs: inputs.to_vec(),
                outputs: outputs.clone(),
                origin: self.origin,
            });
        }
        Ok(outputs)
    }

    fn should_fold(&self, prim: &Prim, inputs: &[&Fact], outputs: &[Fact]) -> bool {
        let is_small = |fact: &Fact| fact.count().value().is_none_or(|count| count as u64 <= self.fold_limit as u64);
        let is_cheap = prim.is_reshape() || inputs.iter().copied().chain(outputs).all(is_small);
        prim.is_foldable() && inputs.iter().all(|input| input.constant.is_some()) && is_cheap
    }

    /// Adds a node and gives its first output.
    pub fn add(&mut self, prim: Prim, inputs: &[Value]) -> Result<Value> {
        Ok(self.add_many(prim, inputs)?[0])
    }

    /// Adds a pure [`Host`] node.
    pub fn host(
        &mut self,
        inputs: &[Value],
        outputs: Vec<Fact>,
        run: impl Fn(Vec<Tensor>) -> Result<Vec<Tensor>> + 'static,
    ) -> Result<Vec<Value>> {
        self.add_many(Prim::Host(Rc::new(Host { outputs, pure: true, run: Box::new(run) })), inputs)
    }

    /// For an expansion that needs a rank or a value that only a run will bring. `expand` is called on each run with
    /// constant inputs, and the reference evaluation computes what it builds.
    pub fn deferred(
        &mut self,
        inputs: &[Value],
        outputs: Vec<Fact>,
        expand: impl Fn(&mut Builder, &[Value]) -> Result<Vec<Value>> + 'static,
    ) -> Result<Vec<Value>> {
        self.host(inputs, outputs, move |tensors| Builder::evaluate(tensors, &expand))
    }

    /// Computes at once what `expand` builds from `tensors`.
    pub fn evaluate(tensors: Vec<Tensor>, expand: &Expansion) -> Result<Vec<Tensor>> {
        let mut builder = Builder { fold_limit: usize::MAX, ..Builder::default() };
        let inputs: Vec<Value> = tensors.into_iter().map(|tensor| builder.constant(tensor)).collect();
        let outputs = expand(&mut builder, &inputs)?;
        let computed = |&output: &Value| match builder.graph.constant(output) {
            Some(tensor) => Ok(tensor.clone()),
            None => Err(builder.fact(output).checked_sizes().err().unwrap_or(error!("a result is too large to hold"))),
        };
        outputs.iter().map(computed).collect()
    }
}

pub type Expansion<'a> = dyn Fn(&mut Builder, &[Value]) -> Result<Vec<Value>> + 'a;

/// Short forms of common nodes.
impl Builder {
    /// A constant of rank 0.
    pub fn scalar(&mut self, dtype: DType, value: f64) -> Result<Value> {
        Ok(self.constant(Tensor::from_floats(dtype, &[], &[value])?))
    }

    /// A constant of rank 0 with the type of `like`.
    pub fn scalar_like(&mut self, like: Value, value: f64) -> Result<Value> {
        self.scalar(self.dtype(like), value)
    }

    /// An int64 constant of rank 0.
    pub fn int(&mut self, value: i64) -> Result<Value> {
        Ok(self.constant(Tensor::from_slice(DType::I64, &[], &[value])?))
    }

    /// An int64 constant of rank 1.
    pub fn ints(&mut self, values: &[i64]) -> Result<Value> {
        Ok(self.constant(Tensor::from_slice(DType::I64, &[values.len()], values)?))
    }

    pub fn unary(&mut self, op: Unary, x: Value) -> Result<Value> {
        self.add(Prim::Map(Expr::single(Term::Unary(op, 0))), &[x])
    }

    pub fn binary(&mut self, op: Binary, a: Value, b: Value) -> Result<Value> {
        self.add(Prim::Map(Expr::single(Term::Binary(op, 0, 1))), &[a, b])
    }

    /// `x op number`, with the number in `x`'s type.
    pub fn binary_scalar(&mut self, op: Binary, x: Value, number: f64) -> Result<Value> {
        let number = self.scalar_like(x, number)?;
        self.binary(op, x, number)
    }

    pub fn select(&mut self, condition: Value, then: Value, otherwise: Value) -> Result<Value> {
        self.add(Prim::Map(Expr::single(Term::Select(0, 1, 2))), &[condition, then, otherwise])
    }

    pub fn cast(&mut self, x: Value, to: DType) -> Result<Value> {
        if self.dtype(x) == to {
            return Ok(x);
        }
        self.add(Prim::Map(Expr::single(Term::Cast { of: 0, to, saturate: true })), &[x])
    }

    pub fn shape(&mut self, x: Value) -> Result<Value> {
        self.add(Prim::Shape, &[x])
    }

    /// The size of one axis, as an int64 list of one element.
    pub fn dim(&mut self, x: Value, axis: i64) -> Result<Value> {
        let inputs = [self.shape(x)?, self.ints(&[axis])?];
        self.add(Prim::Gather { axis: 0 }, &inputs)
    }

    /// Reshapes to a computed shape, in which 0 means an empty axis.
    pub fn reshape(&mut self, x: Value, shape: Value) -> Result<Value> {
        self.add(Prim::Reshape { allow_zero: true }, &[x, shape])
    }

    /// Reshapes to a written shape, in which 0 keeps the input's size.
    pub fn reshape_to(&mut self, x: Value, shape: &[i64]) -> Result<Value> {
        self.with_list(Prim::Reshape { allow_zero: false }, x, shape)
    }

    pub fn squeeze(&mut self, x: Value, axes: &[i64]) -> Result<Value> {
        self.with_list(Prim::Squeeze, x, axes)
    }

    pub fn unsqueeze(&mut self, x: Value, axes: &[i64]) -> Result<Value> {
        self.with_list(Prim::Unsqueeze, x, axes)
    }

    pub fn reduce(&mut self, op: Reduction, x: Value, axes: &[i64], keep_dims: bool) -> Result<Value> {
        self.with_list(Prim::Reduce { op, keep_dims }, x, axes)
    }

    fn with_list(&mut self, prim: Prim, x: Value, list: &[i64]) -> Result<Value> {
        let list = self.ints(list)?;
        self.add(prim, &[x, list])
    }

    pub fn transpose(&mut self, x: Value, permutation: &[usize]) -> Result<Value> {
        self.add(Prim::Transpose { permutation: Some(permutation.to_vec()) }, &[x])
    }

    pub fn concat(&mut self, parts: &[Value], axis: i64) -> Result<Value> {
        self.add(Prim::Concat { axis }, parts)
    }

    /// Keeps `start..end` of one axis.
    pub fn slice(&mut self, x: Value, axis: i64, start: i64, end: i64) -> Result<Value> {
        let inputs = [x, self.ints(&[start])?, self.ints(&[end])?, self.ints(&[axis])?];
        self.add(Prim::Slice, &inputs)
    }
}
