// The tiled product of activations from `round_rows` and four-bit weights, on the packed dot product. A slice's three
// steps are one block of 32: its even codes, its odd codes and its scales. Sums cross workgroup memory as bits.
alias Held = vec4u;

#for i LEFT_LOADS var<private> next_a$i: array<Held, 3>;
#for i RIGHT_LOADS var<private> next_codes$i: Held; var<private> next_scales$i: vec2f;

fn fetch(top: u32, side: u32, first: u32, local: u32) {
  let block = first + local % SLICES;
  #for i LEFT_LOADS
  if ($i + 1) * THREADS <= TALL * SLICES || $i * THREADS + local < TALL * SLICES {
    #for part 3 next_a$i[$part] = a(top + ($i * THREADS + local) / SLICES, block, $part * 4u);
  }
  #end
  #for i RIGHT_LOADS
  if ($i + 1) * THREADS <= WIDE * 4u * SLICES || $i * THREADS + local < WIDE * 4u * SLICES {
    let column = side + ($i * THREADS + local) / SLICES;
    next_codes$i = codes(0u, column, block * 4u);
    next_scales$i = vec2f(scales(0u, column, block), zeros(0u, column, block));
  }
  #end
}

// Codes less eight, as signed bytes.
fn centered(nibbles: Held) -> Held {
  return ((nibbles & Held(0x0f0f0f0f)) + Held(0x78787878)) ^ Held(0x80808080);
}

fn stage(local: u32) {
  let start = local % SLICES * PITCH;
  #for i LEFT_LOADS
  if ($i + 1) * THREADS <= TALL * SLICES || $i * THREADS + local < TALL * SLICES {
    let row = ($i * THREADS + local) / SLICES;
    #for part 3 slab[row / DOWN][$part][start + row % DOWN] = next_a$i[$part];
  }
  #end
  #for i RIGHT_LOADS
  if ($i + 1) * THREADS <= WIDE * 4u * SLICES || $i * THREADS + local < WIDE * 4u * SLICES {
    let column = ($i * THREADS + local) / SLICES;
    let plane = ROWS + column / (ACROSS * 4u) * 4u + column % 4u;
    let at = start + column / 4u % ACROSS;
    slab[plane][0][at] = centered(next_codes$i);
    slab[plane][1][at] = centered(next_codes$i >> Held(4));
    slab[plane][2][at] = bitcast<Held>(vec4f(1.0, 8.0 - next_scales$i.y, 0.0, 0.0) * next_scales$i.x);
  }
  #end
}

fn multiply(batch: u32, top: u32, side: u32, local: u32) {
  let down = local / GRID * PITCH + local % GRID / ACROSS;
  let along = local / GRID * PITCH + local % ACROSS;
  let blocks = u.depth / 32u;
  fetch(top, side, 0u, local);
  for (var first = 0u; first < blocks; first += SLICES) {
    workgroupBarrier();
    stage(local);
    workgroupBarrier();
    if first + SLICES < blocks {
      fetch(top, side, first + SLICES, local);
    }
    if first + local / GRID < blocks {
      #for c QUADS
      #for j 4 #for part 3 let b$c_$j_$part = slab[ROWS + $c * 4 + $j][$part][along];
      #for j 2 let scales$c_$j = bitcast<Q>(Held(b$c_0_2[$j], b$c_1_2[$j], b$c_2_2[$j], b$c_3_2[$j]));
      #for r ROWS
      {
        #for part 3 let a$part = slab[$r][$part][down];
        #for j 4 let dot$j = byte_dot(vec4i(a1), vec4i(b$c_$j_1), byte_dot(vec4i(a0), vec4i(b$c_$j_0), 0));
        sum$r_$c = fma(Q(vec4i(dot0, dot1, dot2, dot3)), scales$c_0 * bitcast<f32>(a2.x), sum$r_$c);
        #if ZEROS
        sum$r_$c = fma(Q(bitcast<f32>(a2.y)), scales$c_1, sum$r_$c);
        #end
      }
      #end
      #end
    }
  }
}

fn finish(batch: u32, row: u32, column: u32, sum: Q) {
  put(batch, row, column, sum);
}
