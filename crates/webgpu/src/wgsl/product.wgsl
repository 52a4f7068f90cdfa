// A workgroup computes a square tile, through slabs of sixteen steps of the summed axis that it keeps in its memory.
// Each thread sums ROWS rows of four columns in registers.
const SIDE = ROWS * 8u;
const ACROSS = SIDE / 4u;

#if HALVES
alias Held = vec4<f16>;
#else
alias Held = Q;
#end
var<workgroup> left: array<Held, SIDE * 4u>;
var<workgroup> right: array<Held, ACROSS * 16u>;

fn work(group: u32, local: u32) {
  let tiles = (vec2u(u.rows, u.columns) + SIDE - 1u) / SIDE;
  let batch = group / (tiles.x * tiles.y);
  let top = group / tiles.y % tiles.x * SIDE;
  let side = group % tiles.y * SIDE;
  let down = local / ACROSS * ROWS;
  let along = local % ACROSS;
  #rows var sum$r = Q();
  #if PACKED
  #rows var row_total$r = 0;
  var column_totals = Q();
  #end

  for (var slab = 0u; slab < u.depth; slab += 16u) {
    for (var index = local; index < SIDE * 4u; index += THREADS) {
      let line = index / 4u;
      let step = index % 4u * 4u;
      var quad = Q();
      if top + line < u.rows && slab + step < u.depth {
        quad = Q(a(batch, top + line, slab + step));
      }
      left[index] = Held(quad);
      #if ALONG_DEPTH
      right[(step + line % 4u) * ACROSS + line / 4u] = Held(b_quad(batch, slab + step, side, line));
      #else
      right[index] = Held(b_quad(batch, slab, side + index % ACROSS * 4u, index / ACROSS));
      #end
    }
    workgroupBarrier();
    for (var step = 0u; step < 4u; step++) {
      let first = step * 4u * ACROSS + along;
      let b0 = Q(right[first]);
      let b1 = Q(right[first + ACROSS]);
      let b2 = Q(right[first + 2u * ACROSS]);
      let b3 = Q(right[first + 3u * ACROSS]);
      #rows sum$r += times(Q(left[(down + $r) * 4u + step]), b0, b1, b2, b3);
      #if PACKED
      #rows row_total$r += byte_dot(left[(down + $r) * 4u + step], Q(0x01010101));
      column_totals += times(Q(0x01010101), b0, b1, b2, b3);
      #end
    }
    workgroupBarrier();
  }

  let row = top + down;
  let column = side + along * 4u;
  if column >= u.columns {
    return;
  }
  #if PACKED
  // The zero points are taken out afterwards: (a - y)(b - z) = ab - za - y(b - z).
  let zeros = b_zero(batch, column);
  column_totals -= zeros * i32(u.depth * 4u);
  #rows sum$r -= zeros * row_total$r + a_zero(batch, min(row + $r, u.rows - 1u)) * column_totals;
  #end
  // One call, as the epilogue can be long.
  var sums: array<Q, ROWS>;
  #rows sums[$r] = sum$r;
  for (var index = 0u; index < ROWS && row + index < u.rows; index++) {
    put(batch, row + index, column, sums[index]);
  }
}
