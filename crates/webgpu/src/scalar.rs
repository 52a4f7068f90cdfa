//! The elementwise functions as WGSL. Shaders compute in four types: `f32`, `i32`, `u32`, and `vec2u` for 64 bits.
//! Arithmetic on halves gives float32, which stays so between kernels: as on the CPU, a value may outgrow a half if a
//! later step shrinks it. Functions that WGSL lacks or gets wrong are in `wgsl/math.wgsl` and `wgsl/integers.wgsl`.

use crate::lazy::{Action, Lazy};
use weft_graph::{Binary, DType, Tensor, Unary};

/// The type that `dtype` is computed in.
pub fn register(dtype: DType) -> DType {
    match dtype {
        DType::I64 | DType::U64 => dtype,
        _ if dtype.is_float() => DType::F32,
        _ if dtype.is_signed_integer() => DType::I32,
        _ => DType::U32,
    }
}

/// The first element of `tensor`.
pub fn literal(tensor: &Tensor) -> Lazy {
    let dtype = tensor.dtype();
    let bits = if dtype.is_float() { (tensor.float_at(0) as f32).to_bits().into() } else { tensor.int_at(0) as u64 };
    Lazy::literal(dtype, bits)
}

/// The value that `op` leaves others unchanged by, in the type that `dtype` is computed in.
pub fn identity(op: Binary, dtype: DType) -> Lazy {
    if dtype.is_float() {
        return Lazy::float(match op {
            Binary::Mul => 1.0,
            Binary::Min => f32::INFINITY,
            Binary::Max => f32::NEG_INFINITY,
            _ => 0.0,
        });
    }
    let is_signed = dtype.is_signed_integer();
    let highest = if dtype == DType::Bool { 1 } else { u64::MAX >> (64 - dtype.bits() + usize::from(is_signed)) };
    let bits = match op {
        Binary::Mul => 1,
        Binary::Min => highest,
        Binary::Max if is_signed => !highest,
        _ => 0,
    };
    Lazy::literal(register(dtype), bits)
}

/// Brings an integer that was computed in 32 bits back into its own range.
fn wrapped(x: Lazy) -> Lazy {
    match x.dtype() {
        DType::Bool => Lazy::apply("$0 & 1u", DType::Bool, &[&x]),
        dtype if dtype.is_integer() && dtype.bits() < 32 => {
            Lazy::apply("extractBits($0, 0u, $1)", dtype, &[&x, &Lazy::word(dtype.bits())])
        }
        _ => x,
    }
}

pub fn unary(op: Unary, x: &Lazy) -> Lazy {
    let dtype = x.dtype();
    if !dtype.is_float() {
        return wrapped(Lazy::apply(integer_unary(op, register(dtype)), dtype, &[x]));
    }
    let dtype = DType::F32;
    let with = |code, a, b| Lazy::apply(code, dtype, &[x, &Lazy::float(a), &Lazy::float(b)]);
    let code = match op {
        Unary::LeakyRelu(alpha) => return with("select($0, $0 * $1, $0 < 0.0)", alpha, 0.0),
        Unary::Elu(alpha) => return with("select($0, expm1($0) * $1, $0 < 0.0)", alpha, 0.0),
        Unary::ThresholdedRelu(alpha) => return with("select(0.0, $0, $0 > $1)", alpha, 0.0),
        Unary::HardSigmoid(alpha, beta) => return with("unit($0 * $1 + $2)", alpha, beta),
        Unary::Affine(a, b) => return with("$0 * $1 + $2", a, b),
        Unary::ScaledTanh(a, b) => return with("$1 * safe_tanh($0 * $2)", a, b),
        Unary::Abs => "abs($0)",
        Unary::Neg => "-$0",
        Unary::Sign => "select(sign($0), $0, is_nan($0))",
        Unary::Not => "f32($0 == 0.0)",
        Unary::Floor => "floor($0)",
        Unary::Ceil => "ceil($0)",
        Unary::Round => "round($0)",
        Unary::Reciprocal => "1.0 / $0",
        Unary::Sqrt => "select(sqrt($0), nan(), $0 < 0.0)",
        Unary::Exp => "safe_exp($0)",
        Unary::Log => "safe_log($0)",
        Unary::Erf => "erf($0)",
        Unary::Sin => "circle($0).y",
        Unary::Cos => "circle($0).x",
        Unary::Tan => "circle($0).y / circle($0).x",
        Unary::Asin => "angle(other_leg($0), $0)",
        Unary::Acos => "angle($0, other_leg($0))",
        Unary::Atan => "angle(1.0, $0)",
        Unary::Sinh => "safe_sinh($0)",
        Unary::Cosh => "half_exp($0) + half_exp(-$0)",
        Unary::Tanh => "safe_tanh($0)",
        Unary::Asinh => "safe_asinh($0)",
        Unary::Acosh => "safe_acosh($0)",
        Unary::Atanh => "0.5 * (log1p($0) - log1p(-$0))",
        Unary::Relu => "select($0, 0.0, $0 < 0.0)",
        Unary::Sigmoid => "sigmoid($0)",
        Unary::Softplus => "select($0, 0.0, $0 < 0.0) + log1p(safe_exp(-abs($0)))",
        Unary::Softsign => "$0 / (1.0 + abs($0))",
        Unary::Gelu => "0.5 * $0 * erfc($0 * -0.70710678)",
        Unary::GeluTanh => "$0 * sigmoid(1.59576912 * ($0 + 0.044715 * $0 * $0 * $0))",
        Unary::Silu => "$0 * sigmoid($0)",
        Unary::HardSwish => "$0 * unit($0 / 6.0 + 0.5)",
    };
    Lazy::apply(code, dtype, &[x])
}

fn integer_unary(op: Unary, register: DType) -> &'static str {
    match (op, register) {
        (Unary::Not, _) => "~$0",
        (Unary::Neg, DType::I32) => "-$0",
        (Unary::Neg, DType::U32) => "0u - $0",
        (Unary::Neg, _) => "long_neg($0)",
        (Unary::Sign, DType::I32) => "sign($0)",
        (Unary::Sign, DType::U32) => "min($0, 1u)",
        (Unary::Sign, DType::U64) => "vec2u(min($0.x | $0.y, 1u), 0u)",
        (Unary::Sign, _) => "select(vec2u(min($0.x | $0.y, 1u), 0u), ~vec2u(), is_minus($0))",
        (Unary::Abs, DType::I32) => "abs($0)",
        (Unary::Abs, DType::I64) => "long_abs($0)",
        (_, DType::I32) => "max($0, 0)",
        (_, DType::I64) => "select($0, vec2u(), is_minus($0))",
        _ => "$0",
    }
}

/// `origin` is the node to blame for a division by zero.
pub fn binary(op: Binary, a: &Lazy, b: &Lazy, origin: usize) -> Lazy {
    let register = register(a.dtype());
    let dtype = if register == DType::F32 { register } else { a.dtype() };
    let code = match register {
        DType::F32 => float_binary(op),
        DType::I32 | DType::U32 => word_binary(op, register == DType::I32),
        _ => long_binary(op, register == DType::I64),
    };
    if op.is_comparison() {
        return Lazy::apply(code, DType::Bool, &[a, b]);
    }
    let is_nonzero = matches!(&b.last().action, Action::Literal(literal) if *literal.0 != 0);
    let result = if matches!(op, Binary::Div | Binary::Mod | Binary::Fmod) && !dtype.is_float() && !is_nonzero {
        let divisor = Lazy::apply("checked_divisor($0, $1)", DType::I64, &[&cast(b, DType::I64), &Lazy::word(origin)]);
        Lazy::apply(code, dtype, &[a, &cast(&divisor, dtype)])
    } else {
        Lazy::apply(code, dtype, &[a, b])
    };
    match op {
        Binary::Min | Binary::Max | Binary::And | Binary::Or | Binary::Xor => result,
        _ => wrapped(result),
    }
}

/// `&&` and `||` are branches, and some drivers take minutes over a kernel whose epilogue has dozens.
fn float_binary(op: Binary) -> &'static str {
    match op {
        Binary::Div => "$0 / $1",
        Binary::Mod => "float_mod($0, $1)",
        Binary::Fmod => "fmod($0, $1)",
        Binary::Pow => "safe_pow($0, $1)",
        Binary::Min => "select($1, $0, (($0 <= $1) & !is_nan($1)) | is_nan($0))",
        Binary::Max => "select($1, $0, (($0 >= $1) & !is_nan($1)) | is_nan($0))",
        Binary::Equal => "u32(($0 == $1) & are_numbers($0, $1))",
        Binary::Less => "u32(($0 < $1) & are_numbers($0, $1))",
        Binary::LessOrEqual => "u32(($0 <= $1) & are_numbers($0, $1))",
        _ => word_binary(op, true),
    }
}

fn word_binary(op: Binary, is_signed: bool) -> &'static str {
    match (op, is_signed) {
        (Binary::Add, _) => "$0 + $1",
        (Binary::Sub, _) => "$0 - $1",
        (Binary::Mul, _) => "$0 * $1",
        (Binary::Div, _) => "$0 / $1",
        (Binary::Mod | Binary::Fmod, false) => "$0 % $1",
        (Binary::Fmod, true) => "$0 - $0 / $1 * $1",
        (Binary::Mod, true) => "int_mod($0, $1)",
        (Binary::Pow, true) => "i32(signed_pow(long_of_int($0), long_of_int($1)).x)",
        (Binary::Pow, false) => "long_pow(vec2u($0, 0u), vec2u($1, 0u)).x",
        (Binary::Min, _) => "min($0, $1)",
        (Binary::Max, _) => "max($0, $1)",
        (Binary::And, _) => "$0 & $1",
        (Binary::Or, _) => "$0 | $1",
        (Binary::Xor, _) => "$0 ^ $1",
        (Binary::ShiftLeft, _) => "select($0 << u32($1), $0 ^ $0, u32($1) > 31u)",
        (Binary::ShiftRight, true) => "$0 >> min(u32($1), 31u)",
        (Binary::ShiftRight, false) => "select($0 >> $1, 0u, $1 > 31u)",
        (Binary::Equal, _) => "u32($0 == $1)",
        (Binary::Less, _) => "u32($0 < $1)",
        (Binary::LessOrEqual, _) => "u32($0 <= $1)",
    }
}

fn long_binary(op: Binary, is_signed: bool) -> &'static str {
    match (op, is_signed) {
        (Binary::Add, _) => "long_add($0, $1)",
        (Binary::Sub, _) => "long_add($0, long_neg($1))",
        (Binary::Mul, _) => "long_mul($0, $1)",
        (Binary::Div, true) => "signed_divide($0, $1).xy",
        (Binary::Div, false) => "long_divide($0, $1).xy",
        (Binary::Mod | Binary::Fmod, false) => "long_divide($0, $1).zw",
        (Binary::Fmod, true) => "signed_divide($0, $1).zw",
        (Binary::Mod, true) => "signed_mod($0, $1)",
        (Binary::Pow, true) => "signed_pow($0, $1)",
        (Binary::Pow, false) => "long_pow($0, $1)",
        (Binary::Min, true) => "select($1, $0, signed_less($0, $1))",
        (Binary::Min, false) => "select($1, $0, long_less($0, $1))",
        (Binary::Max, true) => "select($0, $1, signed_less($0, $1))",
        (Binary::Max, false) => "select($0, $1, long_less($0, $1))",
        (Binary::ShiftLeft, _) => "long_left($0, $1)",
        (Binary::ShiftRight, true) => "select(long_right($0, $1), ~long_right(~$0, $1), is_minus($0))",
        (Binary::ShiftRight, false) => "long_right($0, $1)",
        (Binary::Equal, _) => "u32(all($0 == $1))",
        (Binary::Less, true) => "u32(signed_less($0, $1))",
        (Binary::Less, false) => "u32(long_less($0, $1))",
        (Binary::LessOrEqual, true) => "u32(!signed_less($1, $0))",
        (Binary::LessOrEqual, false) => "u32(!long_less($1, $0))",
        (Binary::And | Binary::Or | Binary::Xor, _) => word_binary(op, is_signed),
    }
}

pub fn select(condition: &Lazy, then: &Lazy, otherwise: &Lazy) -> Lazy {
    let dtype = if then.dtype() == otherwise.dtype() { then.dtype() } else { register(then.dtype()) };
    Lazy::apply("select($2, $1, $0 != 0u)", dtype, &[condition, then, otherwise])
}

/// Whether a uint32 is below `end`. One that wrapped below zero is not.
pub fn below(position: &Lazy, end: usize) -> Lazy {
    binary(Binary::Less, position, &Lazy::word(end), 0)
}

pub fn cast(x: &Lazy, to: DType) -> Lazy {
    use DType::{BF16, Bool, F16, F32, I32, I64, U32, U64};
    if x.dtype() == to {
        return x.clone();
    }
    let code = match (register(x.dtype()), to, register(to)) {
        (F32, F16, _) => "unpack2x16float(half_bits($0)).x",
        (F32, BF16, _) => "bitcast<f32>(brain_bits($0) << 16u)",
        (_, F16 | BF16, _) => return cast(&cast(x, F32), to),
        (F32, Bool, _) => "u32((bitcast<u32>($0) << 1u) != 0u)",
        (I64 | U64, Bool, _) => "u32(any($0 != vec2u()))",
        (_, Bool, _) => "u32($0 != 0)",
        (F32, _, F32) | (I64 | U64, _, I64 | U64) => "$0",
        (F32, _, I64) => "signed_of_float($0)",
        (F32, _, U64) => "long_of_float($0)",
        // As on the CPU, the narrowest types give zero for what they cannot hold.
        (F32, ..) if to.bits() < 8 => {
            let [low, high] = to.integer_range().unwrap_or_default().map(|end| Lazy::float(end as f32));
            let held = Lazy::apply("select(0.0, $0, clamp(trunc($0), $1, $2) == trunc($0))", F32, &[x, &low, &high]);
            return cast(&cast(&held, I64), to);
        }
        (F32, ..) => return cast(&cast(x, I64), to),
        (I64, _, F32) => "select(1.0, -1.0, is_minus($0)) * float_of_long(long_abs($0))",
        (U64, _, F32) => "float_of_long($0)",
        (I64 | U64, _, I32) => "i32($0.x)",
        (I64 | U64, ..) => "$0.x",
        (_, _, F32) => "f32($0)",
        (_, _, I32) => "i32($0)",
        (_, _, U32) => "u32($0)",
        (I32, ..) => "long_of_int($0)",
        _ => "vec2u($0, 0u)",
    };
    let result = Lazy::apply(code, to, &[x]);
    if to == Bool { result } else { wrapped(result) }
}

/// A kernel's result as its node's type is held.
pub fn narrowed(x: &Lazy, to: DType) -> Lazy {
    if x.dtype().is_float() && to.is_float() { x.clone() } else { cast(x, to) }
}

/// `x` to be stored as a float of another width. It rounds only then.
pub fn stored_as(x: Lazy, to: DType) -> Lazy {
    if x.dtype() == to { x } else { Lazy::apply("$0", to, &[&x]) }
}

/// As [`narrowed`], but an integer type takes the nearest value that it can hold.
pub fn nearest(x: &Lazy, to: DType) -> Lazy {
    let Some([low, high]) = to.integer_range() else { return narrowed(x, to) };
    let limits = [Lazy::float(low as f32), Lazy::float(high as f32)];
    cast(&Lazy::apply("clamp(round($0), $1, $2)", DType::F32, &[x, &limits[0], &limits[1]]), to)
}

/// A uint32 that orders elements of up to 32 bits from the least to the greatest. NaN gives `nan`.
pub fn merit(x: &Lazy, nan: u32) -> Lazy {
    let code = match register(x.dtype()) {
        DType::F32 => "select(float_merit($0), $1, is_nan($0))",
        DType::I32 => "u32($0) ^ 0x80000000u",
        _ => "$0",
    };
    Lazy::apply(code, DType::U32, &[x, &Lazy::literal(DType::U32, nan.into())])
}
