//! Builds a graph and, as it goes, the plain result of every value for a few runs with different data and sizes.
//!
//! A step that fails on any of the runs gives `None`, so a generator may simply try things.

pub mod plain;

use fastrand::Rng;
use std::array::from_fn;
use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::rc::Rc;
use weft_graph::{Binary, Builder, DType, Dim, Expr, Fact, Graph, Prim, Reduction, Tensor, Term, Unary, Value, infer};

pub const RUNS: usize = 3;
/// No value may have more elements, which keeps the plain evaluation quick.
const MAX_COUNT: i64 = 1 << 16;

/// The size of an axis on each run.
pub type Size = [usize; RUNS];

pub const ONE: Size = fixed(1);

pub const fn fixed(size: usize) -> Size {
    [size; RUNS]
}

/// The size, if it is the same on every run.
pub fn steady(size: Size) -> Option<usize> {
    (size == fixed(size[0])).then_some(size[0])
}

/// How many seeds a property test tries.
pub fn seeds(quick: u64, full: u64) -> u64 {
    if std::env::var("WEFT_FULL").is_ok_and(|flag| flag == "1") { full } else { quick }
}

/// A graph, with the feeds and the plain results of each run.
pub struct Case {
    pub graph: Graph,
    pub feeds: [Vec<Tensor>; RUNS],
    pub results: [Vec<Tensor>; RUNS],
}

pub struct Draft {
    /// The type of the floats that it makes.
    pub float: DType,
    is_static: bool,
    rng: RefCell<Rng>,
    builder: RefCell<Builder>,
    tensors: RefCell<HashMap<Value, [Tensor; RUNS]>>,
}

/// Choices.
impl Draft {
    pub fn new(seed: u64, float: DType) -> Draft {
        let mut rng = Rng::with_seed(seed);
        let (builder, tensors) = Default::default();
        Draft { float, is_static: rng.u8(..4) == 0, rng: RefCell::new(rng), builder, tensors }
    }

    pub fn between(&self, range: RangeInclusive<usize>) -> usize {
        self.rng.borrow_mut().usize(range)
    }

    pub fn one_in(&self, count: usize) -> bool {
        self.between(1..=count) == 1
    }

    pub fn pick<T: Clone>(&self, choices: &[T]) -> T {
        choices[self.between(0..=choices.len() - 1)].clone()
    }

    pub fn shuffled(&self, count: usize) -> Vec<usize> {
        let mut order: Vec<usize> = (0..count).collect();
        self.rng.borrow_mut().shuffle(&mut order);
        order
    }

    pub fn real(&self, low: f64, high: f64) -> f64 {
        low + self.rng.borrow_mut().f64() * (high - low)
    }

    /// A size that changes from run to run, in most drafts.
    pub fn size(&self, range: RangeInclusive<usize>) -> Size {
        if self.is_static { fixed(self.between(range)) } else { from_fn(|_| self.between(range.clone())) }
    }

    /// Floats within `±reach`, any code of a narrow integer type, or small numbers of a wide one.
    pub fn noise(&self, dtype: DType, shape: &[usize], reach: f64) -> Tensor {
        let number = |_| match dtype.integer_range() {
            Some([low, high]) if dtype.bits() <= 8 => self.real(low, high + 1.0).floor(),
            Some([low, _]) => self.real(low.max(-9.0), 10.0).floor(),
            None if dtype == DType::Bool => self.between(0..=1) as f64,
            None => self.real(-reach, reach),
        };
        Tensor::from_floats(dtype, shape, &(0..shape.iter().product()).map(number).collect::<Vec<_>>()).unwrap()
    }
}

/// Values.
impl Draft {
    pub fn fact(&self, value: Value) -> Fact {
        self.builder.borrow().fact(value).clone()
    }

    pub fn dtype(&self, value: Value) -> DType {
        self.fact(value).dtype
    }

    pub fn tensors(&self, value: Value) -> [Tensor; RUNS] {
        self.tensors.borrow()[&value].clone()
    }

    pub fn sizes(&self, value: Value) -> Vec<Size> {
        let tensors = self.tensors(value);
        (0..tensors[0].rank()).map(|axis| from_fn(|run| tensors[run].shape()[axis])).collect()
    }

    fn holding(&self, value: Value, tensors: [Tensor; RUNS]) -> Value {
        self.tensors.borrow_mut().insert(value, tensors);
        value
    }

    /// An input that is fed these tensors. It declares the sizes that they agree on.
    pub fn fed(&self, tensors: [Tensor; RUNS]) -> Value {
        let dim = |axis| steady(from_fn(|run| tensors[run].shape()[axis])).map_or(Dim::UNKNOWN, Dim::from);
        self.declared(Fact::new(tensors[0].dtype(), Some((0..tensors[0].rank()).map(dim).collect())), tensors)
    }

    pub fn declared(&self, fact: Fact, tensors: [Tensor; RUNS]) -> Value {
        let input = self.builder.borrow_mut().input(fact);
        self.holding(input, tensors)
    }

    pub fn input_of(&self, dtype: DType, sizes: &[Size]) -> Value {
        self.fed(from_fn(|run| self.noise(dtype, &sizes.iter().map(|size| size[run]).collect::<Vec<_>>(), 2.0)))
    }

    pub fn input(&self, sizes: &[Size]) -> Value {
        self.input_of(self.float, sizes)
    }

    pub fn constant(&self, tensor: Tensor) -> Value {
        let constant = self.builder.borrow_mut().constant(tensor.clone());
        self.holding(constant, from_fn(|_| tensor.clone()))
    }

    pub fn floats(&self, shape: &[usize], low: f64, high: f64) -> Value {
        let numbers: Vec<f64> = (0..shape.iter().product()).map(|_| self.real(low, high)).collect();
        self.constant(Tensor::from_floats(self.float, shape, &numbers).unwrap())
    }

    pub fn weights(&self, shape: &[usize]) -> Value {
        self.floats(shape, -1.0, 1.0)
    }

    pub fn codes(&self, dtype: DType, shape: &[usize]) -> Value {
        self.constant(self.noise(dtype, shape, 1.0))
    }

    pub fn number(&self, number: f64) -> Value {
        self.floats(&[], number, number)
    }

    pub fn int(&self, number: i64) -> Value {
        self.constant(Tensor::from_ints(DType::I64, &[], &[number]).unwrap())
    }

    pub fn ints(&self, numbers: &[i64]) -> Value {
        self.constant(Tensor::from_ints(DType::I64, &[numbers.len()], numbers).unwrap())
    }

    /// Nodes that are added next come from this node of a model.
    pub fn set_origin(&self, origin: usize) {
        self.builder.borrow_mut().origin = origin;
    }

    pub fn add_many(&self, prim: Prim, inputs: &[Value]) -> Option<Vec<Value>> {
        let mut results = Vec::new();
        for run in 0..RUNS {
            let tensors: Vec<Tensor> = inputs.iter().map(|&input| self.tensors(input)[run].clone()).collect();
            let facts: Vec<Fact> = tensors.iter().cloned().map(Fact::of).collect();
            let inferred = infer(&prim, &facts.iter().collect::<Vec<_>>()).ok()?;
            if inferred.iter().any(|fact| fact.count().value().is_some_and(|count| count > MAX_COUNT)) {
                return None;
            }
            results.push(plain::evaluate(&prim, tensors).ok()?);
        }
        let outputs = self.builder.borrow_mut().add_many(prim, inputs).expect("what runs can be built");
        let hold = |(index, output): (usize, Value)| self.holding(output, from_fn(|run| results[run][index].clone()));
        Some(outputs.into_iter().enumerate().map(hold).collect())
    }

    pub fn add(&self, prim: Prim, inputs: &[Value]) -> Option<Value> {
        Some(self.add_many(prim, inputs)?[0])
    }

    /// A subgraph that takes `inputs`, which are values of this draft.
    pub fn body(
        &self,
        inputs: &[Value],
        build: impl FnOnce(&Draft, &[Value]) -> Option<Vec<Value>>,
    ) -> Option<Rc<Graph>> {
        let inner = Draft { is_static: self.is_static, ..Draft::new(self.rng.borrow_mut().u64(..), self.float) };
        let own: Vec<Value> =
            inputs.iter().map(|&outer| inner.declared(self.fact(outer), self.tensors(outer))).collect();
        let outputs = build(&inner, &own)?;
        let graph = inner.finish(outputs).graph;
        (graph.inputs.len() == inputs.len()).then(|| Rc::new(graph))
    }

    pub fn finish(self, outputs: Vec<Value>) -> Case {
        let graph = self.builder.take().finish(outputs);
        let of_run = |values: &[Value], run: usize| values.iter().map(|&at| self.tensors(at)[run].clone()).collect();
        Case {
            feeds: from_fn(|run| of_run(&graph.inputs, run)),
            results: from_fn(|run| of_run(&graph.outputs, run)),
            graph,
        }
    }
}

/// Short forms of nodes.
impl Draft {
    pub fn unary(&self, op: Unary, x: Value) -> Option<Value> {
        self.add(Prim::Map(Expr::single(Term::Unary(op, 0))), &[x])
    }

    pub fn binary(&self, op: Binary, a: Value, b: Value) -> Option<Value> {
        self.add(Prim::Map(Expr::single(Term::Binary(op, 0, 1))), &[a, b])
    }

    /// A commutative step, with its operands in either order.
    pub fn commuted(&self, op: Binary, a: Value, b: Value) -> Option<Value> {
        if self.one_in(2) { self.binary(op, a, b) } else { self.binary(op, b, a) }
    }

    pub fn plus(&self, a: Value, b: Value) -> Option<Value> {
        self.commuted(Binary::Add, a, b)
    }

    pub fn times(&self, a: Value, b: Value) -> Option<Value> {
        self.commuted(Binary::Mul, a, b)
    }

    /// `x * factor`, written as a product or as a quotient.
    pub fn scaled(&self, x: Value, factor: f64) -> Option<Value> {
        match self.one_in(2) {
            true => self.times(x, self.number(factor)),
            false => self.binary(Binary::Div, x, self.number(1.0 / factor)),
        }
    }

    pub fn select(&self, condition: Value, then: Value, otherwise: Value) -> Option<Value> {
        self.add(Prim::Map(Expr::single(Term::Select(0, 1, 2))), &[condition, then, otherwise])
    }

    pub fn cast(&self, x: Value, to: DType) -> Option<Value> {
        self.add(Prim::Map(Expr::single(Term::Cast { of: 0, to, saturate: true })), &[x])
    }

    pub fn with_list(&self, prim: Prim, x: Value, list: &[i64]) -> Option<Value> {
        self.add(prim, &[x, self.ints(list)])
    }

    pub fn reduce(&self, op: Reduction, x: Value, axes: &[i64]) -> Option<Value> {
        self.with_list(Prim::Reduce { op, keep_dims: true }, x, axes)
    }

    pub fn transpose(&self, x: Value, permutation: &[usize]) -> Option<Value> {
        self.add(Prim::Transpose { permutation: Some(permutation.to_vec()) }, &[x])
    }

    pub fn matmul(&self, a: Value, b: Value) -> Option<Value> {
        self.add(Prim::MatMul, &[a, b])
    }

    /// The size of an axis as a list of one, asked for in the long way that exporters do.
    pub fn dim(&self, x: Value, axis: i64) -> Option<Value> {
        let size = self.add(Prim::Gather { axis: 0 }, &[self.add(Prim::Shape, &[x])?, self.int(axis)])?;
        self.with_list(Prim::Unsqueeze, size, &[0])
    }

    pub fn joined(&self, lists: &[Value]) -> Option<Value> {
        self.add(Prim::Concat { axis: 0 }, lists)
    }

    pub fn reshape(&self, x: Value, lists: &[Value]) -> Option<Value> {
        self.add(Prim::Reshape { allow_zero: false }, &[x, self.joined(lists)?])
    }

    /// `(codes - zero) * scale`, in float32.
    pub fn dequantized(&self, codes: Value, zero: Option<Value>, scale: Value) -> Option<Value> {
        let mut steps = self.cast(codes, DType::F32)?;
        if let Some(zero) = zero {
            steps = self.binary(Binary::Sub, steps, self.cast(zero, DType::F32)?)?;
        }
        self.times(steps, self.cast(scale, DType::F32)?)
    }
}
