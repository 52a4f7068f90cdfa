// Quads of a product's operands. Past the end of the summed axis they are zero.
alias Block = array<Q, 4>;

fn a_quad(batch: u32, row: u32, step: u32) -> Q {
  return select(Q(), Q(a(batch, row, step)), is_summed(step));
}

// Four rows of `b`, of four columns each.
fn b_block(batch: u32, step: u32, column: u32) -> Block {
  #if ALONG_DEPTH
  #for j 4 let column$j = select(Q(), Q(b(batch, step, column + $j)), is_summed(step));
  #for k 4 let row$k = Q(column0[$k], column1[$k], column2[$k], column3[$k]);
  #else
  #for k 4 let row$k = select(Q(), Q(b(batch, step + $k, column)), is_summed(step + $k));
  #end
  return Block(row0, row1, row2, row3);
}

fn madd(a: T, b: Q, sum: Q) -> Q {
  #if PACKED
  #for j 4 let dot$j = dot4I8Packed(u32(a), u32(b[$j]));
  return sum + Q(dot0, dot1, dot2, dot3);
  #else
  #if FLOATS
  return fma(Q(a), b, sum);
  #else
  return a * b + sum;
  #end
  #end
}

fn times(a: Q, b: Block, sum: Q) -> Q {
  return madd(a.w, b[3], madd(a.z, b[2], madd(a.y, b[1], madd(a.x, b[0], sum))));
}
