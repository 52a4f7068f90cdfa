//! Random operators. A node with a seed gives the same stream in every session; each run continues the stream.

use crate::families::common::{expand_like, in_floats};
use crate::table::{multi, op};
use crate::{Node, Operator};
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use weft_graph::{Binary, Builder, DType, Dim, Fact, Host, Prim, Result, Tensor, Value, ensure, error};

pub const OPERATORS: &[Operator] = &[
    op("Bernoulli", 15, bernoulli),
    multi("Dropout", 1, dropout),
    op("Multinomial", 7, multinomial),
    op("RandomNormal", 1, |node, b| shaped(node, b, normal)),
    op("RandomNormalLike", 1, |node, b| like(node, b, normal)),
    op("RandomUniform", 1, |node, b| shaped(node, b, uniform)),
    op("RandomUniformLike", 1, |node, b| like(node, b, uniform)),
];

thread_local!(static NEXT_SEED: Cell<u64> = const { Cell::new(0) });

/// Seeds the random operators that have no seed of their own. WebAssembly has no entropy, so the embedder brings some.
pub fn seed_random(entropy: u64) {
    NEXT_SEED.set(entropy);
}

/// SplitMix64.
struct Generator(u64);

impl Generator {
    fn new(seed: Option<f32>) -> Generator {
        Generator(match seed {
            Some(seed) => Generator(seed.to_bits().into()).bits(),
            None => {
                let mut shared = Generator(NEXT_SEED.get());
                let state = shared.bits();
                NEXT_SEED.set(shared.0);
                state
            }
        })
    }

    fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    /// From 0 up to 1.
    fn fraction(&mut self) -> f64 {
        (self.bits() >> 11) as f64 / (1u64 << 53) as f64
    }

    /// Two independent standard normal numbers, by Marsaglia's polar method.
    fn normal_pair(&mut self) -> [f64; 2] {
        loop {
            let [x, y] = [self.fraction(), self.fraction()].map(|fraction| 2.0 * fraction - 1.0);
            let square = x * x + y * y;
            if square > 0.0 && square < 1.0 {
                let scale = (-2.0 * libm::log(square) / square).sqrt();
                return [x * scale, y * scale];
            }
        }
    }
}

type Draw = dyn Fn(&mut Generator, &Tensor) -> Result<Tensor>;

fn draw(b: &mut Builder, seed: Option<f32>, input: Value, output: Fact, draw: Box<Draw>) -> Result<Value> {
    let generator = RefCell::new(Generator::new(seed));
    let run = Box::new(move |inputs: Vec<Tensor>| Ok(vec![draw(&mut generator.borrow_mut(), &inputs[0])?]));
    b.add(Prim::Host(Rc::new(Host { outputs: vec![output], pure: false, run })), &[input])
}

/// Makes two numbers at a time.
type Distribution = Box<dyn Fn(&mut Generator) -> [f64; 2]>;

fn normal(node: &Node) -> Result<Distribution> {
    let (mean, scale) = (f64::from(node.get("mean", 0.0f32)?), f64::from(node.get("scale", 1.0f32)?));
    Ok(Box::new(move |generator| generator.normal_pair().map(|value| mean + scale * value)))
}

fn uniform(node: &Node) -> Result<Distribution> {
    Ok(between(node.get("low", 0.0f32)?.into(), node.get("high", 1.0f32)?.into()))
}

fn between(low: f64, high: f64) -> Distribution {
    Box::new(move |generator| [(); 2].map(|()| low + (high - low) * generator.fraction()))
}

/// A tensor of samples. `output` says what is known of the computed `shape`.
fn sample(b: &mut Builder, seed: Option<f32>, shape: Value, output: Fact, distribution: Distribution) -> Result<Value> {
    let dtype = output.dtype;
    ensure!(dtype.is_float(), "it makes floats, not {dtype}");
    let fill = move |generator: &mut Generator, shape: &Tensor| {
        let shape: Vec<usize> = shape.to_ints()?.iter().map(|&size| size as usize).collect();
        let mut values = weft_graph::try_filled(0.0, weft_graph::checked_count(&shape, dtype.width())?)?;
        for pair in values.chunks_mut(2) {
            pair.copy_from_slice(&distribution(generator)[..pair.len()]);
        }
        Tensor::from_floats(dtype, &shape, &values)
    };
    draw(b, seed, shape, output, Box::new(fill))
}

fn shaped(node: &Node, b: &mut Builder, distribution: fn(&Node) -> Result<Distribution>) -> Result<Value> {
    let output = Fact::fixed(node.get("dtype", DType::F32)?, &node.required::<Vec<usize>>("shape")?);
    output.checked_sizes()?;
    let shape = b.ints(node.required("shape")?)?;
    sample(b, node.maybe("seed")?, shape, output, distribution(node)?)
}

fn like(node: &Node, b: &mut Builder, distribution: fn(&Node) -> Result<Distribution>) -> Result<Value> {
    let x = node.input(0)?;
    let (shape, output) = (b.shape(x)?, b.fact(x).with_dtype(node.get("dtype", b.dtype(x))?));
    sample(b, node.maybe("seed")?, shape, output, distribution(node)?)
}

/// A boolean for each element of `x`, true with the given probability.
fn chances(b: &mut Builder, seed: Option<f32>, x: Value, probability: Value) -> Result<Value> {
    let (shape, output) = (b.shape(x)?, b.fact(x).with_dtype(DType::F64));
    let (fractions, probability) =
        (sample(b, seed, shape, output, between(0.0, 1.0))?, b.cast(probability, DType::F64)?);
    b.binary(Binary::Less, fractions, probability)
}

fn bernoulli(node: &Node, b: &mut Builder) -> Result<Value> {
    let x = node.input(0)?;
    let outcomes = chances(b, node.maybe("seed")?, x, x)?;
    b.cast(outcomes, node.get("dtype", b.dtype(x))?)
}

fn dropout(node: &Node, b: &mut Builder) -> Result<Vec<Value>> {
    let (x, seed) = (node.input(0)?, node.maybe("seed")?);
    let ratio = node.get("ratio", 0.5f32)?;
    let ratio = node.optional(1).map_or_else(|| b.scalar(DType::F32, ratio.into()), Ok)?;
    let is_training = node.opset < 7 && !node.get("is_test", false)?;
    let is_training = node.optional(2).map_or_else(|| b.scalar(DType::Bool, is_training.into()), Ok)?;
    let (y, mask) = if b.fact(is_training).scalar() == Some(0.0) {
        let kept = b.scalar(DType::Bool, 1.0)?;
        (x, expand_like(b, kept, x)?)
    } else {
        let one = b.scalar_like(ratio, 1.0)?;
        let rest = b.binary(Binary::Sub, one, ratio)?;
        let share = b.select(is_training, rest, one)?;
        let share = b.reshape_to(share, &[])?;
        let mask = chances(b, seed, x, share)?;
        let thinned = in_floats(b, x, &|b, x| {
            let (share, zero) = (b.cast(share, b.dtype(x))?, b.scalar_like(x, 0.0)?);
            let scaled = b.binary(Binary::Div, x, share)?;
            b.select(mask, scaled, zero)
        })?;
        (thinned, mask)
    };
    Ok(vec![y, if node.opset < 10 { b.cast(mask, b.dtype(x))? } else { mask }])
}

fn multinomial(node: &Node, b: &mut Builder) -> Result<Value> {
    let (dtype, samples) = (node.get("dtype", DType::I32)?, node.get("sample_size", 1usize)?);
    ensure!(matches!(dtype, DType::I32 | DType::I64), "it makes int32 or int64, not {dtype}");
    let logits = b.cast(node.input(0)?, DType::F64)?;
    let shares = [b.add(Prim::Softmax { axis: -1, log: false }, &[logits])?, b.int(-1)?];
    let bounds = b.add(Prim::Accumulate { op: Binary::Add, exclusive: false, reverse: false }, &shares)?;
    let output = Fact::new(dtype, Some(vec![b.fact(logits).dim(0), Dim::from(samples)]));
    let pick = move |generator: &mut Generator, bounds: &Tensor| {
        let &[rows, classes @ (1..)] = bounds.shape() else {
            return Err(error!("it takes a matrix with some classes"));
        };
        let mut picks = weft_graph::try_with_capacity(weft_graph::checked_count(&[rows, samples], dtype.width())?)?;
        for row in bounds.view::<f64>().chunks(classes) {
            let targets = (0..samples).map(|_| generator.fraction() * row[classes - 1]);
            picks.extend(targets.map(|target| row.partition_point(|&bound| bound <= target) as i64));
        }
        Tensor::from_ints(dtype, &[rows, samples], &picks)
    };
    draw(b, node.maybe("seed")?, bounds, output, Box::new(pick))
}
