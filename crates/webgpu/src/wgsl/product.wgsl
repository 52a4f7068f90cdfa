// The tiled product of floats, integers or packed bytes. The next slab is fetched while this one is multiplied.
#if HALVES
alias Held = vec4<f16>;

fn held_times(a: Held, b: array<Held, 4>, sum: Held) -> Held {
  return fma(a.wwww, b[3], fma(a.zzzz, b[2], fma(a.yyyy, b[1], fma(a.xxxx, b[0], sum))));
}
#else
alias Held = Q;
#end

// The step and the column quad of a block. Neighbouring threads read neighbouring memory.
fn block_at(index: u32) -> vec2u {
  #if ALONG_DEPTH
  return vec2u(wrap(index, DEEP), index / DEEP);
  #else
  return vec2u(index / WIDE, wrap(index, WIDE));
  #end
}

fn held_block(quad: u32, step: u32, at: u32) -> array<Held, 4> {
  #for k 4 let row$k = slab[ROWS + quad * 4u + $k][step][at];
  return array(row0, row1, row2, row3);
}

fn multiply(batch: u32, top: u32, side: u32, local: u32) {
  const LINES = THREADS / DEEP;
  let down = local / GRID * PITCH + wrap(local, GRID) / ACROSS;
  let along = local / GRID * PITCH + wrap(local, ACROSS);
  let own_step = wrap(local, DEEP);
  #for i LEFT_LOADS
  let has_a$i = ($i + 1) * LINES <= TALL || $i * LINES + local / DEEP < TALL;
  let a_plane$i = $i * LINES / DOWN + select(local / DEEP / DOWN, 0u, LINES <= DOWN);
  let a_seat$i = wrap(local, SLICES) * PITCH + wrap(local / DEEP, DOWN) + $i * LINES % DOWN;
  #end
  #for i RIGHT_LOADS
  let has_b$i = ($i + 1) * THREADS <= WIDE * DEEP || $i * THREADS + local < WIDE * DEEP;
  let b_at$i = block_at($i * THREADS + local);
  let b_seat$i = wrap(b_at$i.x, SLICES) * PITCH + wrap(b_at$i.y, ACROSS);
  #end
  #if PACKED
  const ONES = Q(0x01010101);
  #for r ROWS var row_total$r = 0;
  #for c QUADS var column_totals$c = Q();
  #end

  for (var start = 0u; start < u.depth + DEEP * 4u; start += DEEP * 4u) {
    #for i LEFT_LOADS
    var next_a$i = Q();
    if has_a$i {
      next_a$i = a_quad(batch, top + $i * LINES + local / DEEP, start + own_step * 4u);
    }
    #end
    #for i RIGHT_LOADS
    var next_b$i = Block();
    if has_b$i {
      next_b$i = b_block(batch, start + b_at$i.x * 4u, side + b_at$i.y * 4u);
    }
    #end
    if start > 0u {
      #if HALVES
      // Halves are summed over one slab only, so that their rounding does not grow with the depth. The steps are
      // unrolled, since a compiler may take pairs of halves apart to carry them round a loop.
      #for r ROWS #for c QUADS var part$r_$c = Held();
      #for s STEPS
      {
        #for c QUADS let b$c = held_block($c, $s, along);
        #for r ROWS #for c QUADS part$r_$c = held_times(slab[$r][$s][down], b$c, part$r_$c);
      }
      #end
      #for r ROWS #for c QUADS sum$r_$c += Q(part$r_$c);
      #else
      for (var step = 0u; step < STEPS; step++) {
        #for c QUADS let b$c = held_block($c, step, along);
        #for r ROWS
        let a$r = slab[$r][step][down];
        #for c QUADS sum$r_$c = times(a$r, b$c, sum$r_$c);
        #end
        #if PACKED
        #for r ROWS row_total$r = byte_dot(a$r, ONES, row_total$r);
        #for c QUADS column_totals$c = times(ONES, b$c, column_totals$c);
        #end
      }
      #end
    }
    workgroupBarrier();
    #for i LEFT_LOADS if has_a$i { slab[a_plane$i][own_step / SLICES][a_seat$i] = Held(next_a$i); }
    #for i RIGHT_LOADS
    if has_b$i {
      #for k 4 slab[ROWS + wrap(b_at$i.y / ACROSS, QUADS) * 4u + $k][b_at$i.x / SLICES][b_seat$i] = Held(next_b$i[$k]);
    }
    #end
    workgroupBarrier();
  }
  #if PACKED
  // The zero points are taken out afterwards: (a - y)(b - z) = ab - za - y(b - z).
  #for c QUADS
  let zeros$c = b_zero(batch, side + ($c * ACROSS + local % ACROSS) * 4u);
  column_totals$c -= zeros$c * select(0, i32(u.depth * 4u), local < GRID);
  #for r ROWS sum$r_$c -= zeros$c * row_total$r + a_zero(batch, top + $r * DOWN + local % GRID / ACROSS) * column_totals$c;
  #end
  #end
}

fn finish(batch: u32, row: u32, column: u32, rough: Q) {
  var sum = rough;
  #if HALVES
  // An operand or a slab's sum may be too large for a half, though the model's next step would shrink it.
  if !(is_finite(sum.x) && is_finite(sum.y) && is_finite(sum.z) && is_finite(sum.w)) {
    sum = Q();
    for (var step = 0u; step < u.depth; step += 4u) {
      sum = times(a_quad(batch, row, step), b_block(batch, step, column), sum);
    }
  }
  #end
  put(batch, row, column, sum);
}
