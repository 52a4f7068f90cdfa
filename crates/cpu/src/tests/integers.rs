//! Elementwise work on types other than float32, and on mixtures.

use super::{Case, check, property, refusal};
use weft_graph::{Binary, DType, Expr, Prim, Result, Tensor, Term, Unary, Value};

const TYPES: [DType; 10] = {
    use DType::*;
    [F32, F64, I64, I32, U32, I16, U16, I8, U8, Bool]
};

/// Values that are small, or at the ends of a type's range, in a layout that broadcasts to `shape`.
fn operand(case: &mut Case, dtype: DType, shape: &[usize], is_divisor: bool) -> Result<Value> {
    let stored: Vec<usize> =
        shape.iter().rev().map(|&size| if case.random.usize(..4) == 0 { 1 } else { size }).collect();
    let mut value = |_| {
        let number = match case.random.usize(..4) {
            // A float that is out of an integer's range has no defined cast.
            _ if dtype.is_float() => case.random.i64(-70_000..70_000),
            0 => case.random.i64(..),
            1 => (1i64 << case.pick(&[7, 8, 15, 16, 31, 32, 63])).wrapping_sub(case.random.i64(0..2)),
            _ => case.random.i64(-9..40),
        };
        if dtype == DType::Bool { number & 1 | i64::from(is_divisor) } else { number | i64::from(is_divisor) }
    };
    let values: Vec<i64> = (0..stored.iter().product()).map(&mut value).collect();
    let mut x = case.feed(Tensor::from_ints(dtype, &stored, &values)?);
    if dtype.is_float() {
        x = case.builder.binary_scalar(Binary::Mul, x, 0.25)?;
    }
    match case.random.bool() {
        true => case.builder.add(Prim::Transpose { permutation: None }, &[x]),
        false => case.builder.reshape_to(x, &stored.iter().rev().map(|&size| size as i64).collect::<Vec<_>>()),
    }
}

fn shape(case: &mut Case) -> Vec<usize> {
    let rank = case.size(3);
    case.sizes(rank, [0, 700, 30, 8][rank])
}

#[property]
fn every_cast_is_exact() {
    check(4, &["map"], 0.0, |case| {
        let (shape, mut outputs) = (shape(case), Vec::new());
        for from in TYPES {
            let x = operand(case, from, &shape, false)?;
            for to in TYPES.into_iter().chain((from != DType::F64).then_some(DType::F16)) {
                outputs.push(case.builder.cast(x, to)?);
            }
        }
        Ok(outputs)
    });
}

#[property]
fn every_operation_on_integers_and_float64_is_exact() {
    use Binary::*;
    check(6, &["map"], 0.0, |case| {
        let (shape, mut outputs) = (shape(case), Vec::new());
        for &dtype in &TYPES[1..] {
            let (a, b) = (operand(case, dtype, &shape, false)?, operand(case, dtype, &shape, true)?);
            let arithmetic = [Add, Sub, Mul, Div, Mod, Fmod, Pow, Min, Max, Equal, Less, LessOrEqual];
            // The builder refuses what a type does not have.
            for op in arithmetic.into_iter().chain([And, Or, Xor, ShiftLeft, ShiftRight]) {
                outputs.extend(case.builder.binary(op, a, b));
            }
            for op in [Unary::Abs, Unary::Neg, Unary::Sign, Unary::Not, Unary::Relu, Unary::Sqrt, Unary::Tanh] {
                outputs.extend(case.builder.unary(op, a));
            }
        }
        assert!(outputs.len() > 170);
        Ok(outputs)
    });
}

#[property]
fn fused_expressions_mix_types() {
    use Binary::*;
    check(300, &["map"], 0.0, |case| {
        let (shape, types) = (shape(case), [(); 3].map(|()| case.pick(&TYPES)));
        let inputs = types.iter().map(|&dtype| operand(case, dtype, &shape, false)).collect::<Result<Vec<Value>>>()?;
        let mut terms: Vec<Term> = (0..3).map(Term::Input).collect();
        for _ in 0..case.size(3) {
            // Floats stay within the range of their casts, as the larger types reach them only through int16.
            let (to, at) = (case.pick(&TYPES[..9]), terms.len());
            let cast = |of, to| Term::Cast { of, to, saturate: true };
            let via = if to.is_float() { DType::I16 } else { to };
            terms.extend([cast(at - 1, via), cast(case.random.usize(..3), via), cast(at, to), cast(at + 1, to)]);
            match case.random.bool() {
                true => terms.push(Term::Binary(case.pick(&[Add, Sub, Mul, Min, Max]), at + 2, at + 3)),
                false => terms.extend([Term::Binary(Less, at + 2, at + 3), Term::Select(at + 4, at + 3, at + 2)]),
            }
        }
        Ok(vec![case.builder.add(Prim::Map(Expr(terms)), &inputs)?])
    });
}

#[property]
fn an_integer_divisor_of_zero_is_refused() {
    for (op, dtype) in [(Binary::Div, DType::I64), (Binary::Mod, DType::I32), (Binary::Fmod, DType::U8)] {
        let message = refusal(|case| {
            let (x, divisors) = (case.input(dtype, &[3])?, case.feed(Tensor::from_ints(dtype, &[3], &[1, 2, 0])?));
            case.builder.binary(op, x, divisors)
        });
        assert!(message.contains("integer division by zero"), "{message}");
    }
}
