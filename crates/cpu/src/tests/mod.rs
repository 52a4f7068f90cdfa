//! Seeded property tests: each kernel, on odd sizes and layouts, against the reference evaluation, whole and cut into
//! parts. They run natively, and on real vector instructions under `wasm-pack test`.

mod axes;
mod caches;
mod codes;
mod elementwise;
mod indexed;
mod integers;
mod language;
mod layout;
mod products;
mod variety;
mod windows;

use crate::{Segment, Weights, Workspace};
use fastrand::Rng;
use std::cell::RefCell;
use weft_graph::{
    Binary, Builder, Context, DType, Datum, Event, Fact, Graph, Monitor, Origin, Prim, Result, Tensor, Unary, Value,
    reference,
};

#[cfg(not(target_arch = "wasm32"))]
use std::prelude::v1::test as property;
#[cfg(target_arch = "wasm32")]
use wasm_bindgen_test::wasm_bindgen_test as property;

#[cfg(target_arch = "wasm32")]
wasm_bindgen_test::wasm_bindgen_test_configure!(run_in_browser);

/// One random graph and its feeds.
struct Case {
    random: Rng,
    builder: Builder,
    feeds: Vec<Tensor>,
}

impl Case {
    fn size(&mut self, most: usize) -> usize {
        self.random.usize(1..=most)
    }

    fn sizes(&mut self, rank: usize, most: usize) -> Vec<usize> {
        (0..rank).map(|_| self.size(most)).collect()
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    /// Floats from -1 to 1, or any values of an integer type.
    fn tensor(&mut self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let mut value = |_| match dtype {
            DType::Bool => self.random.u8(0..2).into(),
            _ if dtype.is_float() => self.random.f64() * 2.0 - 1.0,
            _ => self.random.u8(..).into(),
        };
        Tensor::from_floats(dtype, shape, &(0..shape.iter().product()).map(&mut value).collect::<Vec<f64>>())
    }

    fn feed(&mut self, tensor: Tensor) -> Value {
        let value = self.builder.input(Fact::fixed(tensor.dtype(), tensor.shape()));
        self.feeds.push(tensor);
        value
    }

    /// A fed value that is dense, transposed, or a slice of something larger.
    fn input(&mut self, dtype: DType, shape: &[usize]) -> Result<Value> {
        let (mut order, mut stored): (Vec<usize>, _) = ((0..shape.len()).collect(), shape.to_vec());
        let layout = if shape.is_empty() { 0 } else { self.random.usize(..3) };
        let sliced = self.random.usize(..shape.len().max(1));
        match layout {
            1 => self.random.shuffle(&mut order),
            2 => stored[sliced] += 3,
            _ => {}
        }
        order.iter().zip(shape).filter(|_| layout == 1).for_each(|(&axis, &size)| stored[axis] = size);
        let tensor = self.tensor(dtype, &stored)?;
        let fed = self.feed(tensor);
        match layout {
            1 => self.builder.transpose(fed, &order),
            2 => self.builder.slice(fed, sliced as i64, 1, -2),
            _ => Ok(fed),
        }
    }

    /// A constant, which is packed at load, or else an input.
    fn weights(&mut self, dtype: DType, shape: &[usize]) -> Result<Value> {
        if self.random.bool() {
            return self.input(dtype, shape);
        }
        let tensor = self.tensor(dtype, shape)?;
        Ok(self.builder.constant(tensor))
    }

    /// A float input that broadcasts to `shape`.
    fn broadcast_input(&mut self, shape: &[usize]) -> Result<Value> {
        let kept = &shape[self.random.usize(..=shape.len())..];
        let shape: Vec<usize> = kept.iter().map(|&size| if self.random.usize(..3) == 0 { 1 } else { size }).collect();
        self.input(DType::F32, &shape)
    }

    /// Often follows `y` with elementwise work that a kernel can take as its epilogue.
    fn finished(&mut self, y: Value) -> Result<Vec<Value>> {
        let shape = self.builder.fact(y).checked_sizes()?;
        Ok(vec![match self.random.usize(..4) {
            0 => y,
            _ if self.builder.dtype(y) != DType::F32 => self.builder.cast(y, DType::F32)?,
            1 => self.builder.unary(Unary::Relu, y)?,
            2 => self.builder.binary(Binary::Add, y, y)?,
            _ => {
                let other = self.broadcast_input(&shape)?;
                self.builder.binary(Binary::Sub, other, y)?
            }
        }])
    }

    fn add(&mut self, prim: Prim, inputs: &[Value]) -> Result<Vec<Value>> {
        let y = self.builder.add(prim, inputs)?;
        self.finished(y)
    }
}

#[derive(Default)]
struct Kernels(RefCell<Vec<&'static str>>);

impl Monitor for Kernels {
    fn clock(&self) -> Option<f64> {
        Some(0.0)
    }

    fn record(&self, event: Event) {
        self.0.borrow_mut().push(event.kernel);
    }
}

/// The outputs by the reference evaluation.
fn evaluate(graph: &Graph, feeds: &[Tensor]) -> Vec<Tensor> {
    let mut values: Vec<Option<Tensor>> = graph.facts.iter().map(|fact| fact.constant.clone()).collect();
    graph.inputs.iter().zip(feeds).for_each(|(input, feed)| values[input.0] = Some(feed.clone()));
    for node in &graph.nodes {
        let inputs = node.inputs.iter().map(|input| values[input.0].clone().unwrap()).collect();
        let results = reference::evaluate(&node.prim, inputs).unwrap();
        node.outputs.iter().zip(results).for_each(|(output, result)| values[output.0] = Some(result));
    }
    graph.outputs.iter().map(|output| values[output.0].clone().unwrap()).collect()
}

/// Checks `count` graphs from `build`. Each of `kernels` must run in some of them, and the reference fallback in none.
/// Floats may differ by `tolerance` times one more than their size.
fn check(count: u64, kernels: &[&str], tolerance: f64, build: impl Fn(&mut Case) -> Result<Vec<Value>>) {
    let ran = Kernels::default();
    let origins = [Origin::default()];
    let context = Context { origins: &origins, monitor: &ran };
    // One workspace for all, so that a kernel meets what earlier ones left in it.
    let workspace = Workspace::default();
    for seed in 0..count {
        let mut case = Case { random: Rng::with_seed(seed), builder: Builder::default(), feeds: Vec::new() };
        let outputs = build(&mut case).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        let graph = case.builder.finish(outputs);

        crate::split::FORCED_THREADS.set(Some([1, 2, 1, 5][seed as usize % 4]));
        weft_kernels::gemm::FORCED_TALL.set(Some(seed % 3 == 0));
        let mut segment = Segment::new(graph.clone(), &mut Weights::default(), context).unwrap();
        // Afterwards, since it reads lazy constants for good.
        let expected = evaluate(&graph, &case.feeds);
        let wanted = vec![true; graph.outputs.len()];
        let feeds = case.feeds.into_iter().map(Datum::Host).collect();
        let results = pollster::block_on(segment.run(feeds, &wanted, &workspace, context)).unwrap();
        for (got, expected) in results.into_iter().zip(&expected) {
            let got = pollster::block_on(got.into_host()).unwrap();
            assert_eq!((got.dtype(), got.shape()), (expected.dtype(), expected.shape()), "seed {seed}");
            let allowed = if got.dtype().is_float() { tolerance } else { 0.0 };
            // Float64 does not tell large integers apart.
            assert!(got.dtype() != DType::I64 || got.bytes() == expected.bytes(), "seed {seed}: {:?}", graph.nodes);
            for (index, (got, expected)) in
                got.to_floats().unwrap().into_iter().zip(expected.to_floats().unwrap()).enumerate()
            {
                let is_close = expected.is_finite() && (got - expected).abs() <= allowed * (1.0 + expected.abs());
                let agrees = is_close || got == expected || got.is_nan() && expected.is_nan();
                assert!(agrees, "seed {seed}: element {index} is {got}, not {expected}, in {:?}", graph.nodes);
            }
        }
    }
    let ran = ran.0.into_inner();
    assert!(!ran.contains(&"reference"), "a case fell back to the reference");
    kernels.iter().for_each(|kernel| assert!(ran.contains(kernel), "no case ran {kernel}"));
}

/// The error that a run of the graph from `build` ends with.
fn refusal(build: impl Fn(&mut Case) -> Result<Value>) -> String {
    let mut case = Case { random: Rng::with_seed(0), builder: Builder::default(), feeds: Vec::new() };
    let (output, context) = (build(&mut case).unwrap(), Context { origins: &[], monitor: &() });
    let mut segment = Segment::new(case.builder.finish(vec![output]), &mut Weights::default(), context).unwrap();
    let feeds = case.feeds.into_iter().map(Datum::Host).collect();
    pollster::block_on(segment.run(feeds, &[true], &Workspace::default(), context)).err().unwrap().to_string()
}

/// Runs `test` with each way of multiplying bytes that can be had here.
fn with_each_byte_dot(test: impl Fn()) {
    #[cfg(not(target_feature = "simd128"))]
    {
        use weft_kernels::gemm::Arithmetic;
        use weft_kernels::simd::{ByteDot, IMITATED_BYTE_DOT};
        for (engine, chosen) in [
            (ByteDot::Saturating, Arithmetic::DotI16),
            (ByteDot::Signed, Arithmetic::DotI8 { signed: true }),
            (ByteDot::Unsigned, Arithmetic::DotI8 { signed: false }),
        ] {
            IMITATED_BYTE_DOT.set(engine);
            assert_eq!(Arithmetic::for_bytes(), chosen);
            test();
        }
    }
    #[cfg(target_feature = "simd128")]
    test();
}
