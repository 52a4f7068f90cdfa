use crate::drafts::{Draft, ONE, Size, fixed};
use crate::{becomes, becomes_in, has, lacks, nodes, rewritten};
use weft_graph::rewrite::{Level, optimize};
use weft_graph::{Binary::*, Builder, DType, Fact, Prim, Unary, Value};

const HEADS: Size = fixed(4);
const DEPTH: Size = fixed(3);
const SOFTMAX: Prim = Prim::Softmax { axis: -1, log: false };

struct Layer {
    batch: Size,
    queries: Size,
    keys: Size,
    q: Value,
    k: Value,
    v: Value,
}

impl Layer {
    fn new(d: &Draft) -> Layer {
        let (batch, queries, keys) = (d.size(1..=2), d.size(1..=4), d.size(1..=5));
        let [q, k, v] = [queries, keys, keys].map(|rows| d.input(&[batch, HEADS, rows, DEPTH]));
        Layer { batch, queries, keys, q, k, v }
    }

    /// With the scale on any of the operands or on the result.
    fn scores(&self, d: &Draft) -> Option<Value> {
        let maybe_scaled = |x| if d.one_in(2) { d.scaled(x, d.real(0.3, 0.9)) } else { Some(x) };
        let keys = maybe_scaled(d.transpose(maybe_scaled(self.k)?, &[0, 1, 3, 2])?)?;
        maybe_scaled(d.matmul(maybe_scaled(self.q)?, keys)?)
    }

    fn mask(&self, d: &Draft, dtype: DType) -> Value {
        let sizes = [self.batch, HEADS, self.queries].map(|size| d.pick(&[size, ONE]));
        d.input_of(dtype, &[&sizes[d.between(0..=3)..], &[self.keys]].concat())
    }

    fn attend(&self, d: &Draft, scores: Value) -> Option<Value> {
        d.matmul(d.add(SOFTMAX, &[scores])?, self.v)
    }

    /// Repeats half as many heads of keys and values.
    fn grouped(d: &Draft) -> Option<Layer> {
        let layer = Layer::new(d);
        let repeated = || {
            let x = d.input(&[layer.batch, fixed(2), layer.keys, DEPTH]);
            let (batch, rows) = (d.dim(x, 0)?, d.dim(x, 2)?);
            let shape = d.joined(&[batch, d.ints(&[2, 2]), rows, d.ints(&[3])])?;
            let expanded = d.add(Prim::Expand, &[d.with_list(Prim::Unsqueeze, x, &[2])?, shape])?;
            d.reshape(expanded, &[batch, d.ints(&[4]), rows, d.ints(&[3])])
        };
        Some(Layer { k: repeated()?, v: repeated()?, ..layer })
    }
}

#[test]
fn plain_and_with_an_added_mask() {
    becomes("Attention", |d| Some(Layer::new(d)).and_then(|layer| layer.attend(d, layer.scores(d)?)));
    becomes("Attention", |d| {
        let layer = Layer::new(d);
        layer.attend(d, d.plus(layer.scores(d)?, layer.mask(d, DType::F32))?)
    });
}

#[test]
fn with_a_softcap() {
    let capped = |d: &Draft, scores: Value, cap: f64| match d.one_in(3) {
        true => d.unary(Unary::ScaledTanh(cap as f32, 0.7), scores),
        false => d.scaled(d.unary(Unary::Tanh, d.scaled(scores, 0.7)?)?, cap),
    };
    becomes("Attention", |d| {
        let layer = Layer::new(d);
        layer.attend(d, d.plus(capped(d, layer.scores(d)?, d.real(0.5, 3.0))?, layer.mask(d, DType::F32))?)
    });
    // The primitive caps once, and before the mask.
    lacks("Attention", |d| {
        let layer = Layer::new(d);
        let scores = layer.scores(d)?;
        let scores = if d.one_in(2) { capped(d, scores, 1.5) } else { d.plus(scores, layer.mask(d, DType::F32)) };
        layer.attend(d, capped(d, scores?, 2.5)?)
    });
}

#[test]
fn with_a_filled_mask() {
    let filled = |d: &Draft, fill: f64, is_biased: bool| {
        let layer = Layer::new(d);
        let (condition, mut scores, fill) = (layer.mask(d, DType::Bool), layer.scores(d)?, d.number(fill));
        if is_biased {
            scores = d.plus(scores, layer.mask(d, DType::F32))?;
        }
        layer
            .attend(d, if d.one_in(2) { d.select(condition, scores, fill) } else { d.select(condition, fill, scores) }?)
    };
    becomes("Select Attention", |d| filled(d, f32::MIN.into(), d.one_in(2)));
    // A row that is wholly filled is uniform, which adding so small a number would not make it.
    lacks("Attention", |d| filled(d, -1e4, false));
}

#[test]
fn wholly_masked_rows_give_zeros_where_the_model_says_so() {
    becomes("Select Attention", |d| {
        let layer = Layer::new(d);
        let lowest = d.constant(weft_graph::Tensor::from_floats(DType::F32, &[], &[f64::NEG_INFINITY]).ok()?);
        let weights = d.add(SOFTMAX, &[d.select(layer.mask(d, DType::Bool), layer.scores(d)?, lowest)?])?;
        let is_nan = d.unary(Unary::Not, d.binary(Equal, weights, weights)?)?;
        d.matmul(d.select(is_nan, d.number(0.0), weights)?, layer.v)
    });
}

#[test]
fn a_mask_may_repeat_a_single_query_or_key() {
    becomes("Attention", |d| {
        let [q, k] = [[1, 3, 1], [2, 1, 1]].map(|rows| d.input(&[ONE, HEADS, rows, DEPTH]));
        let layer = Layer { q, k, v: d.input(&[ONE, HEADS, [2, 5, 4], DEPTH]), ..Layer::new(d) };
        layer.attend(d, d.plus(layer.scores(d)?, d.input(&[[4, 3, 2], [2, 5, 4]]))?)
    });
}

#[test]
fn halves_with_a_float32_softmax() {
    becomes_in(DType::F16, "Attention", |d| {
        let layer = Layer::new(d);
        let weights = d.add(SOFTMAX, &[d.cast(layer.scores(d)?, DType::F32)?])?;
        d.matmul(d.cast(weights, DType::F16)?, layer.v)
    });
}

#[test]
fn heads_that_are_merged_with_the_batch_and_split_again() {
    becomes("Attention", |d| {
        let (batch, queries, keys) = (d.size(1..=3), d.size(1..=4), d.size(1..=5));
        let (x, memory) = (d.input(&[batch, HEADS, queries, DEPTH]), d.input(&[batch, HEADS, keys, DEPTH]));
        let (outer, rows, columns) = (d.dim(x, 0)?, d.dim(x, 2)?, d.dim(memory, 2)?);
        let merged = d.times(outer, d.ints(&[4]))?;
        let (q, kv) =
            (d.reshape(x, &[merged, rows, d.ints(&[3])])?, d.reshape(memory, &[merged, columns, d.ints(&[3])])?);
        let split = |x| d.reshape(x, &[outer, d.ints(&[4]), rows, columns]);
        let mut scores = d.matmul(q, d.transpose(kv, &[0, 2, 1])?)?;
        if !d.one_in(3) {
            scores =
                d.reshape(d.plus(split(scores)?, d.input(&[batch, ONE, queries, keys]))?, &[merged, rows, columns])?;
        }
        d.matmul(d.reshape(split(d.add(SOFTMAX, &[scores])?)?, &[merged, rows, columns])?, kv)
    });
}

#[test]
fn repeated_heads_are_broadcast() {
    for graph in rewritten(|d| {
        let layer = Layer::grouped(d)?;
        Some(vec![layer.attend(d, d.plus(layer.scores(d)?, layer.mask(d, DType::F32))?)?])
    }) {
        let attention = graph.nodes.iter().find(|node| matches!(node.prim, Prim::Attention { .. })).unwrap();
        let values = graph.fact(attention.inputs[2]);
        assert_eq!((values.rank(), values.dim(2).value()), (Some(5), Some(1)));
    }
}

#[test]
fn near_misses() {
    let with = |softmax: Prim| {
        move |d: &Draft| Some(Layer::new(d)).and_then(|at| d.matmul(d.add(softmax.clone(), &[at.scores(d)?])?, at.v))
    };
    lacks("Attention", with(Prim::Softmax { axis: 2, log: false }));
    lacks("Attention", with(Prim::Softmax { axis: 3, log: true }));
    lacks("Attention", |d| {
        let layer = Layer::new(d);
        layer.attend(d, d.scaled(d.plus(layer.scores(d)?, layer.mask(d, DType::F32))?, 0.3)?)
    });
    has("Attention", false, |d| {
        let layer = Layer::new(d);
        let weights = d.add(SOFTMAX, &[layer.scores(d)?])?;
        Some(vec![d.matmul(weights, layer.v)?, weights])
    });
}

#[test]
fn huge_probabilities_that_are_only_an_output_are_left_to_the_runs_that_ask() {
    let nodes_with = |also: fn(&mut Builder, Value) -> weft_graph::Result<Value>| {
        let mut b = Builder::default();
        let [q, keys, v] = [[900, 8], [8, 900], [900, 8]].map(|shape| b.input(Fact::fixed(DType::F32, &shape)));
        let weights = b.add(Prim::MatMul, &[q, keys]).and_then(|scores| b.add(SOFTMAX, &[scores])).unwrap();
        let outputs = vec![b.add(Prim::MatMul, &[weights, v]).unwrap(), also(&mut b, weights).unwrap()];
        nodes(&optimize(b.finish(outputs), Level::All, &[]).unwrap()).join(" ")
    };
    assert_eq!(nodes_with(|b, x| b.unsqueeze(x, &[0])), "MatMul Softmax Transpose Attention Unsqueeze");
    assert_eq!(nodes_with(|b, x| b.unary(Unary::Log, x)), "MatMul Softmax MatMul Log");
}
