// Float functions that WGSL lacks, or defines too loosely: its own may overflow, take no negative base, or be accurate
// only in a small range. A shader may assume that NaN and infinity never occur, so they are made and told by their bits.

fn of_bits(bits: u32) -> f32 {
  return bitcast<f32>(bits);
}

fn nan() -> f32 {
  return of_bits(0x7fc00000u);
}

fn infinity() -> f32 {
  return of_bits(0x7f800000u);
}

fn lowest() -> f32 {
  return of_bits(0xff7fffffu);
}

fn is_nan(x: f32) -> bool {
  return (bitcast<u32>(x) & 0x7fffffffu) > 0x7f800000u;
}

fn is_finite(x: f32) -> bool {
  return (bitcast<u32>(x) & 0x7fffffffu) < 0x7f800000u;
}

fn are_numbers(a: f32, b: f32) -> bool {
  return !is_nan(a) & !is_nan(b);
}

fn with_sign(magnitude: f32, source: f32) -> f32 {
  return bitcast<f32>(insertBits(bitcast<u32>(source), bitcast<u32>(magnitude), 0u, 31u));
}

fn unit(x: f32) -> f32 {
  return select(clamp(x, 0.0, 1.0), x, is_nan(x));
}

// Division may be off by 2.5 units in the last place, which would move a tie to another code.
fn quotient(a: f32, b: f32) -> f32 {
  let rough = a / b;
  return rough + fma(-rough, b, a) / b;
}

fn quantum(reach: vec2f) -> f32 {
  return select(quotient(reach.x + reach.y, 255.0), 1.0, all(reach == vec2f()));
}

fn float_merit(x: f32) -> u32 {
  let size = bitcast<u32>(x) & 0x7fffffffu;
  return select(0x80000000u + size, 0x80000000u - size, size != bitcast<u32>(x));
}

// The built-in conversion may round either way, and leaves overflow open.
fn half_bits(x: f32) -> u32 {
  let size = bitcast<u32>(x) & 0x7fffffffu;
  var bits = min((size - 0x38000000u + 0xfffu + ((size >> 13u) & 1u)) >> 13u, 0x7c00u);
  if size < 0x38800000u {
    bits = u32(round(abs(x) * 16777216.0));
  }
  return select(bits, 0x7e00u, is_nan(x)) | ((bitcast<u32>(x) >> 16u) & 0x8000u);
}

fn brain_bits(x: f32) -> u32 {
  let bits = bitcast<u32>(x);
  return select((bits + 0x7fffu + ((bits >> 16u) & 1u)) >> 16u, 0x7fc0u, is_nan(x));
}

fn safe_exp(x: f32) -> f32 {
  // Near the top of the range, the built-in may overflow early.
  let half = exp(clamp(x, -104.0, 89.0) * 0.5);
  return select(select(select(half * half, 0.0, x < -104.0), infinity(), x > 88.72284), x, is_nan(x));
}

// exp(x - peak), for an x that may be minus infinity.
fn fade(x: f32, peak: f32) -> f32 {
  let below = x - peak;
  let is_gone = (bitcast<u32>(x) == 0xff800000u) | (below < -87.0);
  return select(select(exp(below), 0.0, is_gone), below, is_nan(below));
}

// A weighted sum over its weights' total, or `unseen` if nothing had any weight.
fn averaged(sum: vec4f, total: f32, unseen: f32) -> vec4f {
  return select(sum / total, vec4f(unseen), (total == 0.0) & !is_nan(total));
}

fn expm1(x: f32) -> f32 {
  let series = x * (1.0 + x / 2.0 * (1.0 + x / 3.0 * (1.0 + x / 4.0 * (1.0 + x / 5.0 * (1.0 + x / 6.0 * (1.0 + x / 7.0))))));
  return select(safe_exp(x) - 1.0, series, abs(x) < 0.35);
}

// log((1 + s) / (1 - s)), for a small s.
fn log_ratio(s: f32) -> f32 {
  let z = s * s;
  return 2.0 * s * (1.0 + z * (1.0 / 3.0 + z * (1.0 / 5.0 + z * (1.0 / 7.0 + z / 9.0))));
}

fn safe_log(x: f32) -> f32 {
  let offset = bitcast<i32>(x) - 0x3f3504f3;
  let near_one = bitcast<f32>((offset & 0x7fffff) + 0x3f3504f3);
  let value = f32(offset >> 23u) * 0.69314718 + log_ratio((near_one - 1.0) / (near_one + 1.0));
  return select(select(select(x, value, is_finite(x)), -infinity(), x == 0.0), nan(), x < 0.0);
}

fn log1p(x: f32) -> f32 {
  return select(safe_log(1.0 + x), log_ratio(x / (2.0 + x)), abs(x) < 0.28);
}

fn sigmoid(x: f32) -> f32 {
  let small = safe_exp(-abs(x));
  return select(1.0, small, x < 0.0) / (1.0 + small);
}

fn safe_tanh(x: f32) -> f32 {
  let less_one = expm1(-2.0 * abs(x));
  return with_sign(less_one / (2.0 + less_one), x);
}

fn half_exp(x: f32) -> f32 {
  let root = safe_exp(0.5 * x);
  return 0.5 * root * root;
}

fn safe_sinh(x: f32) -> f32 {
  return select(half_exp(x) - half_exp(-x), 0.5 * (expm1(x) - expm1(-x)), abs(x) < 1.0);
}

fn safe_asinh(x: f32) -> f32 {
  let a = abs(x);
  return with_sign(select(log1p(a + a * a / (1.0 + sqrt(1.0 + a * a))), safe_log(a) + 0.69314718, a > 1e4), x);
}

fn safe_acosh(x: f32) -> f32 {
  let above = x - 1.0;
  return select(select(log1p(above + sqrt(above * (x + 1.0))), safe_log(x) + 0.69314718, x > 1e4), nan(), x < 1.0);
}

// A Chebyshev fit of log(erfc(x) exp(x²) / t) in t = 1 / (1 + x / 2), with a relative error of about 1e-7.
fn erfc(x: f32) -> f32 {
  let t = 1.0 / (1.0 + 0.5 * min(abs(x), 11.0));
  let high = 0.27886807 + t * (-1.13520398 + t * (1.48851587 + t * (-0.82215223 + t * 0.17087277)));
  let fit = -1.26551223 + t * (1.00002368 + t * (0.37409196 + t * (0.09678418 + t * (-0.18628806 + t * high))));
  let tail = t * safe_exp(fit - x * x);
  return select(tail, 2.0 - tail, x < 0.0);
}

fn erf(x: f32) -> f32 {
  let z = x * x;
  let series = 1.12837917 * x * (1.0 - z * (1.0 / 3.0 - z * (1.0 / 10.0 - z * (1.0 / 42.0 - z * (1.0 / 216.0 - z / 1320.0)))));
  return select(with_sign(1.0 - erfc(abs(x)), x), series, abs(x) < 0.5);
}

// The cosine and the sine. A quarter turn is taken off in parts so short that their multiples are exact.
fn circle(x: f32) -> vec2f {
  let turns = round(x * 0.63661977);
  let high = round(turns / 4096.0) * 4096.0;
  let low = turns - high;
  var rest = fma(-low, 1.5703125, fma(-high, 1.5703125, x));
  rest = fma(-low, 4.837512969970703e-4, fma(-high, 4.837512969970703e-4, rest));
  rest = clamp(fma(-turns, 7.549789954891882e-8, rest), -1.5, 1.5);
  let z = rest * rest;
  var point = vec2f(
    1.0 - z / 2.0 * (1.0 - z / 12.0 * (1.0 - z / 30.0 * (1.0 - z / 56.0 * (1.0 - z / 90.0)))),
    rest * (1.0 - z / 6.0 * (1.0 - z / 20.0 * (1.0 - z / 42.0 * (1.0 - z / 72.0 * (1.0 - z / 110.0))))),
  );
  let quarter = i32(low);
  point = select(point, vec2f(-point.y, point.x), (quarter & 1) != 0);
  return select(vec2f(nan()), select(point, -point, (quarter & 2) != 0), is_finite(x));
}

fn other_leg(x: f32) -> f32 {
  return select(sqrt((1.0 - x) * (1.0 + x)), nan(), abs(x) > 1.0);
}

// The angle of the point (x, y).
fn angle(x: f32, y: f32) -> f32 {
  let is_steep = abs(y) > abs(x);
  let slope = select(abs(y) / abs(x), abs(x) / abs(y), is_steep);
  let is_far = slope > 0.41421356;
  let t = select(slope, (slope - 1.0) / (slope + 1.0), is_far);
  let z = t * t;
  let tail = 1.0 / 9.0 - z * (1.0 / 11.0 - z * (1.0 / 13.0 - z / 15.0));
  var turn = select(0.0, 0.78539816, is_far) + t * (1.0 - z * (1.0 / 3.0 - z * (1.0 / 5.0 - z * (1.0 / 7.0 - z * tail))));
  turn = select(turn, 1.57079633 - turn, is_steep);
  return with_sign(select(turn, 3.14159265 - turn, x < 0.0), y);
}

fn safe_pow(base: f32, exponent: f32) -> f32 {
  let is_whole = exponent == floor(exponent);
  if is_whole && abs(exponent) <= 32.0 {
    var result = 1.0;
    var square = select(base, 1.0 / base, exponent < 0.0);
    for (var rest = u32(abs(exponent)); rest > 0u; rest /= 2u) {
      result *= select(1.0, square, rest % 2u == 1u);
      square *= square;
    }
    return result;
  }
  let size = select(safe_exp(exponent * safe_log(abs(base))), 1.0, (abs(base) == 1.0) & ((base > 0.0) | is_whole));
  let is_odd = is_whole & is_finite(exponent) & (floor(exponent * 0.5) * 2.0 != exponent);
  return select(select(size, with_sign(size, base), is_odd), nan(), (base < 0.0) & is_finite(base) & !is_whole);
}

// Exact: each step takes away the divisor times the largest power of two that fits.
fn fmod(a: f32, b: f32) -> f32 {
  if !is_finite(a) || is_nan(b) || abs(b) < 1.17549435e-38 {
    return nan();
  }
  var rest = abs(a);
  for (var step = 0; step < 256 && rest >= abs(b); step++) {
    let bits = insertBits(bitcast<u32>(rest), bitcast<u32>(b), 0u, 23u);
    rest -= bitcast<f32>(select(bits, bits - 0x800000u, bits > bitcast<u32>(rest)));
  }
  return with_sign(rest, a);
}

fn float_mod(a: f32, b: f32) -> f32 {
  let rest = fmod(a, b);
  return select(with_sign(rest, b), rest + b, rest != 0.0 && (rest < 0.0) != (b < 0.0));
}
