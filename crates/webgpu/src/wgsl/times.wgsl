#if BITS
#else
// One of the four quads of a four-by-four block of `b`: a column if the quads run along the summed axis, or else a row.
fn b_quad(batch: u32, step: u32, column: u32, index: u32) -> Q {
  #if ALONG_DEPTH
  let at = vec2u(step, column + index);
  #else
  let at = vec2u(step + index, column);
  #end
  if at.x >= u.depth || at.y >= u.columns {
    return Q();
  }
  return Q(b(batch, at.x, at.y));
}

// Four elements of a row of `a`, times such a block.
fn times(a: Q, b0: Q, b1: Q, b2: Q, b3: Q) -> Q {
  #if PACKED
  return Q(byte_dot(a, b0), byte_dot(a, b1), byte_dot(a, b2), byte_dot(a, b3));
  #else
  #if ALONG_DEPTH
  return Q(dot(a, b0), dot(a, b1), dot(a, b2), dot(a, b3));
  #else
  return a.x * b0 + a.y * b1 + a.z * b2 + a.w * b3;
  #end
  #end
}
#end
