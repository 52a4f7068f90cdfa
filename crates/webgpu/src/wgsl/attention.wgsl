// A workgroup takes ROWS queries through the keys, a tile at a time, and never writes scores out: what it has summed
// fades whenever a tile raises the peak. Threads first take a key each, and then a quad of the values' columns.
const SLICES = THREADS / WIDTH;

var<workgroup> queries: array<vec4f, ROWS * DEPTH>;
var<workgroup> weights: array<f32, ROWS * THREADS>;
var<workgroup> peaks: array<f32, ROWS>;
var<workgroup> fading: array<f32, ROWS>;
var<workgroup> sums: array<vec4f, THREADS>;

fn masked(score: f32, batch: u32, query: u32, key: u32) -> f32 {
  if key >= u.keys {
    return -infinity();
  }
  #if MASKED
  return score * scale() + mask(batch, min(query, u.queries - 1u), key);
  #else
  return score * scale();
  #end
}

fn work(group: u32, local: u32) {
  let spans = (u.width + WIDTH * 4u - 1u) / (WIDTH * 4u);
  let tiles = (u.queries + ROWS - 1u) / ROWS;
  let column = (group % spans * WIDTH + local % WIDTH) * 4u;
  let top = group / spans % tiles * ROWS;
  let batch = group / spans / tiles;
  let slice = local / WIDTH;
  for (var index = local; index < ROWS * DEPTH; index += THREADS) {
    if top + index / DEPTH < u.queries && index % DEPTH * 4u < u.depth {
      queries[index] = q(batch, top + index / DEPTH, index % DEPTH * 4u);
    }
  }
  #rows var sum$r = vec4f(); var total$r = 0.0;
  var peak = lowest();

  for (var first = 0u; first < u.keys; first += THREADS) {
    workgroupBarrier();
    let count = min(THREADS, u.keys - first);
    #rows var score$r = 0.0;
    for (var step = 0u; local < count && step * 4u < u.depth; step++) {
      let quad = k(batch, first + local, step * 4u);
      #rows score$r += dot(queries[$r * DEPTH + step], quad);
    }
    #rows score$r = masked(score$r, batch, top + $r, first + local); weights[$r * THREADS + local] = score$r;
    workgroupBarrier();
    if local < ROWS {
      let earlier = peak;
      for (var key = 0u; key < count; key++) {
        peak = max(peak, weights[local * THREADS + key]);
      }
      peaks[local] = peak;
      fading[local] = fade(earlier, peak);
    }
    workgroupBarrier();
    #rows weights[$r * THREADS + local] = fade(score$r, peaks[$r]); sum$r *= fading[$r]; total$r *= fading[$r];
    workgroupBarrier();
    for (var key = slice; column < u.width && key < count; key += SLICES) {
      let quad = v(batch, first + key, column);
      #rows { let weight = weights[$r * THREADS + key]; sum$r += weight * quad; total$r += weight; }
    }
  }

  var own_sums: array<vec4f, ROWS>;
  var own_totals: array<f32, ROWS>;
  #rows own_sums[$r] = sum$r; own_totals[$r] = total$r;
  for (var row = 0u; row < ROWS; row++) {
    workgroupBarrier();
    sums[local] = own_sums[row];
    weights[local] = own_totals[row];
    workgroupBarrier();
    if slice == 0u && column < u.width && top + row < u.queries {
      var sum = vec4f();
      var total = 0.0;
      for (var other = local; other < THREADS; other += WIDTH) {
        sum += sums[other];
        total += weights[other];
      }
      put(batch, top + row, column, select(sum / total, vec4f(unseen()), total == 0.0 && !is_nan(total)));
    }
  }
}
