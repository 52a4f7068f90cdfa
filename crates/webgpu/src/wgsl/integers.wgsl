// Positions, checks, and 64-bit integers as pairs of words with the low one first. These may call `math.wgsl`.

// `reciprocal` holds the bits of one over the divisor.
fn quick_quotient(x: u32, reciprocal: u32) -> u32 {
  return u32((f32(x) + 0.5) * bitcast<f32>(reciprocal));
}

// The remainder by a power of two. Browsers spell `%` out, and a driver then loses sight of its range.
fn wrap(x: u32, power: u32) -> u32 {
  return x & (power - 1u);
}

// Which of a quad's elements come before `end`.
fn within(first: u32, end: u32) -> vec4<bool> {
  return (first + vec4u(0, 1, 2, 3)) < vec4u(end);
}

fn int_mod(a: i32, b: i32) -> i32 {
  let rest = a - a / b * b;
  return select(rest, rest + b, rest != 0 && (rest ^ b) < 0);
}

fn reflected(at: i32, size: i32) -> u32 {
  return u32(size - 1 - abs(int_mod(at, max(2 * size - 2, 1)) - (size - 1)));
}

// The input of a transposed convolution that reaches `output` over `distance`; far out of range if none does.
fn source_of(output: u32, distance: u32, stride: u32) -> u32 {
  return select(~0u, (output - distance) / stride, output >= distance && (output - distance) % stride == 0u);
}

fn byte_dot(a: vec4i, b: vec4i, sum: i32) -> i32 {
  let x = vec4u(a);
  let y = vec4u(b);
  return sum + dot4I8Packed(x.x, y.x) + dot4I8Packed(x.y, y.y) + dot4I8Packed(x.z, y.z) + dot4I8Packed(x.w, y.w);
}

fn is_minus(x: vec2u) -> bool {
  return x.y >= 0x80000000u;
}

fn long_of_int(x: i32) -> vec2u {
  return vec2u(u32(x), u32(x >> 31u));
}

fn long_add(a: vec2u, b: vec2u) -> vec2u {
  let sum = a + b;
  return vec2u(sum.x, sum.y + u32(sum.x < a.x));
}

fn long_neg(x: vec2u) -> vec2u {
  return long_add(~x, vec2u(1, 0));
}

fn long_abs(x: vec2u) -> vec2u {
  return select(x, long_neg(x), is_minus(x));
}

fn long_less(a: vec2u, b: vec2u) -> bool {
  return (a.y < b.y) | ((a.y == b.y) & (a.x < b.x));
}

fn signed_less(a: vec2u, b: vec2u) -> bool {
  return long_less(a ^ vec2u(0, 0x80000000), b ^ vec2u(0, 0x80000000));
}

fn long_mul(a: vec2u, b: vec2u) -> vec2u {
  let low = vec2u(a.x, b.x) & vec2u(0xffff);
  let high = vec2u(a.x, b.x) >> vec2u(16);
  let first = high.x * low.y + ((low.x * low.y) >> 16u);
  let second = low.x * high.y + (first & 0xffffu);
  return vec2u(a.x * b.x, high.x * high.y + (first >> 16u) + (second >> 16u) + a.x * b.y + a.y * b.x);
}

fn long_left(x: vec2u, by: vec2u) -> vec2u {
  let near = vec2u(x.x << by.x, (x.y << by.x) | ((x.x >> 1u) >> (31u - by.x)));
  return select(select(near, vec2u(0u, near.x), by.x >= 32u), vec2u(), by.x >= 64u || by.y != 0u);
}

fn long_right(x: vec2u, by: vec2u) -> vec2u {
  return reverseBits(long_left(reverseBits(x.yx), by).yx);
}

// The quotient, then the remainder.
fn long_divide(a: vec2u, b: vec2u) -> vec4u {
  if (a.y | b.y) == 0u {
    return vec4u(a.x / b.x, 0u, a.x % b.x, 0u);
  }
  var bits = a;
  var rest = vec2u();
  for (var step = 0; step < 64; step++) {
    let overflows = is_minus(rest);
    rest = long_add(rest, rest) | vec2u(bits.y >> 31u, 0u);
    bits = long_add(bits, bits);
    if overflows || !long_less(rest, b) {
      rest = long_add(rest, long_neg(b));
      bits.x |= 1u;
    }
  }
  return vec4u(bits, rest);
}

fn signed_divide(a: vec2u, b: vec2u) -> vec4u {
  let both = long_divide(long_abs(a), long_abs(b));
  let whole = select(both.xy, long_neg(both.xy), is_minus(a) != is_minus(b));
  return vec4u(whole, select(both.zw, long_neg(both.zw), is_minus(a)));
}

fn signed_mod(a: vec2u, b: vec2u) -> vec2u {
  let rest = signed_divide(a, b).zw;
  return select(rest, long_add(rest, b), any(rest != vec2u()) && is_minus(rest) != is_minus(b));
}

fn long_pow(base: vec2u, exponent: vec2u) -> vec2u {
  var result = vec2u(1, 0);
  var square = base;
  for (var rest = exponent; any(rest != vec2u()); rest = long_right(rest, vec2u(1, 0))) {
    result = select(result, long_mul(result, square), rest.x % 2u == 1u);
    square = long_mul(square, square);
  }
  return result;
}

// Only 1 and -1 have whole reciprocals.
fn signed_pow(base: vec2u, exponent: vec2u) -> vec2u {
  return select(long_pow(base, long_abs(exponent)), vec2u(), is_minus(exponent) && any(long_abs(base) != vec2u(1, 0)));
}

fn float_of_long(x: vec2u) -> f32 {
  // The top word's worth of bits, with a last one that says whether any were dropped, rounds as the whole would.
  let dropped = vec2u(32u - countLeadingZeros(x.y), 0u);
  let top = long_right(x, dropped);
  return ldexp(f32(top.x | u32(any(long_left(top, dropped) != x))), i32(dropped.x));
}

fn long_of_float(x: f32) -> vec2u {
  let high = floor(x / 4294967296.0);
  let value = select(vec2u(u32(x - high * 4294967296.0), u32(high)), ~vec2u(), x >= 18446744073709551616.0);
  return select(value, vec2u(), (x < 1.0) | is_nan(x));
}

fn signed_of_float(x: f32) -> vec2u {
  let size = long_of_float(abs(x));
  let limit = select(vec2u(0xffffffff, 0x7fffffff), vec2u(0, 0x80000000), x < 0.0);
  return select(select(size, long_neg(size), x < 0.0), limit, is_minus(size));
}

// A fault is its node's origin and its kind, then a limit and the value at fault. `device/faults.rs` reads them.
fn report(origin: u32, kind: u32, limit: u32, value: vec2u) {
  faults[0] = vec4u(origin * 4u + kind, limit, value);
}

fn checked_index(index: vec2u, size: u32, origin: u32) -> u32 {
  let position = select(index, long_add(index, vec2u(size, 0u)), is_minus(index));
  if position.y == 0u && position.x < size {
    return position.x;
  }
  report(origin, 1u, size, index);
  return 0u;
}

// Older caches share what lies before `start`. The host repeats the run with copies.
fn checked_append(position: u32, start: u32) -> u32 {
  if position < start {
    faults[1] = vec4u(1u);
  }
  return max(position, start);
}

fn checked_divisor(divisor: vec2u, origin: u32) -> vec2u {
  if all(divisor == vec2u()) {
    report(origin, 2u, 0u, divisor);
  }
  return divisor;
}

fn checked_length(length: vec2u, steps: u32, origin: u32) -> u32 {
  if length.y != 0u || length.x > steps {
    report(origin, 3u, steps, length);
  }
  return min(length.x, steps);
}
