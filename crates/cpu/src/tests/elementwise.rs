use super::{Case, check, property};
use weft_graph::{Binary, DType, Expr, Prim, Reduction, Result, Tensor, Term, Unary, Value};
use weft_kernels::lanes::{Block, Operation, apply};

fn shape(case: &mut Case) -> Vec<usize> {
    let rank = case.size(4);
    case.sizes(rank, [0, 1500, 70, 14, 7][rank])
}

#[property]
fn functions_are_accurate_over_the_whole_range() {
    use Unary::*;
    let sweep = (-4000..4000).map(|step| step as f32 / 37.0).chain((-2000..2000).map(|step| step as f32 / 2503.0));
    let powers =
        (-149..128).flat_map(|power| [1.0, -1.0, 1.37].map(|factor| factor * 2f64.powi(power)).map(|x| x as f32));
    let mut inputs: Vec<f32> =
        sweep.chain(powers).chain([f32::INFINITY, f32::NEG_INFINITY, f32::NAN, -0.0, 88.72]).collect();
    inputs.resize(inputs.len().next_multiple_of(8), 0.5);
    // Each is good to a few parts in ten million of its result, or to the absolute error beside it.
    let exact = [Sqrt, Reciprocal, Round, Floor, Ceil, Relu, Abs, Neg, Sign, Softsign, ThresholdedRelu(0.5)];
    let relative = [Exp, Log, Tanh, Sigmoid, Softplus, Erf, Atan].into_iter().chain(exact).map(|op| (op, 1e-37));
    let absolute =
        [Gelu, GeluTanh, Silu, Sin, Cos, HardSwish, Elu(1.5), LeakyRelu(0.1), LeakyRelu(-2.0), HardSigmoid(0.2, 0.5)];
    for (op, floor) in relative.chain(absolute.map(|op| (op, 3e-7))) {
        let mut results = inputs.clone();
        apply(op, &mut results);
        // The product of minus infinity and a gate of zero has no agreed value.
        let is_gated = matches!(op, Gelu | GeluTanh | Silu | HardSwish);
        for (&x, got) in inputs.iter().zip(results).filter(|(x, _)| !is_gated || **x != f32::NEG_INFINITY) {
            let expected = op.apply(x.into()) as f32;
            let is_close = expected.is_finite() && (got - expected).abs() <= floor + 6e-7 * expected.abs();
            assert!(
                is_close || got == expected || got.is_nan() && expected.is_nan(),
                "{op:?}({x}) is {got}, not {expected}"
            );
        }
    }
}

#[property]
fn powers_are_accurate_and_keep_their_special_cases() {
    let odd = [0.0, -0.0, 1.0, -1.0, -3.0, 0.5, 2.0, 1e-42, 3e38, f32::INFINITY, f32::NEG_INFINITY, f32::NAN];
    let mut random = fastrand::Rng::with_seed(0);
    let mut pairs: Vec<[f32; 2]> =
        odd.iter().flat_map(|&base| odd.map(|exponent| [[base, exponent]; 4])).flatten().collect();
    for _ in 0..4000 {
        let (any, near) = (f32::from_bits(random.u32(1..0x7f80_0000)), 1.0 + (random.f32() - 0.5) / 100.0);
        let whole = f32::from(random.i8(..));
        pairs.extend([
            [any, random.f32() * 4.0 - 2.0],
            [near, whole * 200.0],
            [-2.0 * random.f32(), whole],
            [whole, 2.0],
        ]);
    }
    let (mut bases, exponents): (Vec<f32>, Vec<f32>) = pairs.iter().map(|&[base, exponent]| (base, exponent)).unzip();
    let result = bases.as_mut_ptr();
    // SAFETY: both lists are whole granules, and the result is the first operand.
    let block =
        unsafe { Block::new([result.cast_const(), exponents.as_ptr(), exponents.as_ptr()], result, pairs.len()) };
    Operation::Binary(Binary::Pow).run(block);
    for ([base, exponent], got) in pairs.into_iter().zip(bases) {
        let expected = libm::pow(base.into(), exponent.into()) as f32;
        let allowed = if exponent == 2.0 && base.fract() == 0.0 { 0 } else { 1 };
        let agrees = got.to_bits().abs_diff(expected.to_bits()) <= allowed || got.is_nan() && expected.is_nan();
        assert!(agrees, "{base} to the {exponent} is {got}, not {expected}");
    }
}

#[property]
fn fused_expressions_broadcast() {
    check(200, &["map"], 1e-5, |case| {
        let shape = shape(case);
        let inputs = (0..3).map(|_| case.broadcast_input(&shape)).collect::<Result<Vec<Value>>>()?;
        let mut terms: Vec<Term> = (0..3).map(Term::Input).collect();
        let mut floats = vec![0, 1, 2];
        for _ in 0..case.size(5) {
            let (a, b) = (floats[floats.len() - 1], case.pick(&floats));
            match case.random.usize(..5) {
                0 => terms
                    .push(Term::Unary(case.pick(&[Unary::Tanh, Unary::Neg, Unary::Affine(0.5, 1.0), Unary::Atan]), a)),
                1 => terms.extend([Term::Binary(Binary::Mul, a, b), Term::Binary(Binary::Add, 0, terms.len())]),
                2 => terms.extend([
                    Term::Binary(Binary::Less, 1, 2),
                    Term::Unary(Unary::Not, terms.len()),
                    Term::Select(terms.len() + 1, a, b),
                ]),
                _ => terms.push(Term::Binary(
                    case.pick(&[Binary::Add, Binary::Sub, Binary::Mul, Binary::Min, Binary::Max]),
                    b,
                    a,
                )),
            }
            floats.push(terms.len() - 1);
        }
        Ok(vec![case.builder.add(Prim::Map(Expr(terms)), &inputs)?])
    });
}

#[property]
fn casts_are_exact() {
    use DType::*;
    check(120, &["map"], 0.0, |case| {
        let (from, to) = case.pick(&[
            (F32, U8),
            (F32, I8),
            (F32, Bool),
            (U8, F32),
            (I8, U8),
            (I32, F32),
            (I64, F32),
            (I64, Bool),
            (Bool, F32),
            (I4, F32),
        ]);
        let shape = shape(case);
        let mut x = case.input(from, &shape)?;
        if from == F32 {
            x = case.builder.binary_scalar(Binary::Mul, x, 300.0)?;
        }
        Ok(vec![case.builder.cast(x, to)?])
    });
}

#[property]
fn every_half_converts_and_every_boundary_rounds() {
    check(1, &["map"], 0.0, |case| {
        let halves = Tensor::from_slice(DType::F16, &[1 << 16], &(0..=u16::MAX).collect::<Vec<_>>())?;
        let values = halves.to_floats()?;
        let midpoints =
            values.windows(2).map(|pair| ((pair[0] + pair[1]) / 2.0) as f32).chain([65519.0, 65520.0, 1e30]);
        let near: Vec<f32> = midpoints.flat_map(|x| [x.next_down(), x, x.next_up()]).collect();
        let (halves, near) = (case.feed(halves), case.feed(Tensor::from_slice(DType::F32, &[near.len()], &near)?));
        Ok(vec![case.builder.cast(halves, DType::F32)?, case.builder.cast(near, DType::F16)?])
    });
}

#[property]
fn reductions_norms_and_softmax() {
    check(240, &["reduce", "norm", "softmax"], 2e-4, |case| {
        let shape = shape(case);
        let (x, axis, flag) =
            (case.input(DType::F32, &shape)?, case.random.i64(0..shape.len() as i64), case.random.bool());
        match case.random.usize(..4) {
            0 => case.add(Prim::Norm { axis, epsilon: 1e-3, center: flag }, &[x]),
            1 => case.add(Prim::Softmax { axis, log: flag }, &[x]),
            _ => {
                let axes: Vec<i64> = (0..shape.len() as i64).filter(|_| case.random.bool()).collect();
                let op = case.pick(&[Reduction::Sum, Reduction::Mean, Reduction::Min, Reduction::Max]);
                Ok(vec![case.builder.reduce(op, x, &axes, flag)?])
            }
        }
    });
}

#[property]
fn dynamic_quantisation_is_exact() {
    check(40, &["quantise"], 0.0, |case| {
        let shape = shape(case);
        let (x, shift) = (case.input(DType::F32, &shape)?, case.pick(&[0.0, 0.6, -3.0, 2.0]));
        let x = case.builder.binary_scalar(Binary::Add, x, shift)?;
        case.builder.add_many(Prim::DynamicQuantize, &[x])
    });
}
