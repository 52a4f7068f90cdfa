// Flash attention. A workgroup takes its queries through the keys, 64 at a time, and never writes scores out: what it
// has summed fades whenever a tile raises the peak. A thread has ROWS queries, and first four keys and then QUADS quads
// of the values' columns. When SPLIT, each workgroup takes a share of the keys, and `attention_merge` joins them.
const TALL = ROWS * DOWN;
// Lines of eight quads. First they hold keys and then queries; later they hold weights and then values.
const QUERIES_AT = 64u;
const VALUES_AT = 2u * TALL;
const SHARES_AT = max(QUERIES_AT + TALL, VALUES_AT + 2u * VALUE_KEYS);

// A ninth quad keeps lines out of each other's banks.
var<workgroup> lines: array<array<vec4f, 9>, SHARES_AT + 16u>;
#if BOUNDED
var<workgroup> reach: array<atomic<u32>, 2>;
var<workgroup> seen: vec2u;

fn visible(batch: u32, row: u32) -> vec2u {
  let range = vec2u(clamp(vec2i(bounds(batch, row, 0u), bounds(batch, row, 1u)), vec2i(), vec2i(i32(u.keys))));
  return select(vec2u(u.keys, 0u), range, row < u.rows && range.x < range.y);
}
#end

fn onto(sum: f32, a: vec4f, b: vec4f) -> f32 {
  return fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum))));
}

fn work(group: u32, local: u32) {
  let tiles = (u.rows + TALL - 1u) / TALL;
  let spans = (u.width + QUADS * 64u - 1u) / (QUADS * 64u);
  let split = group % u.splits;
  let side = group / u.splits % spans * QUADS * 64u;
  let tile = group / (u.splits * spans);
  let batch = tile % u.batches;
  // Under a causal bound the last queries take longest, so they start first.
  let top = (tiles - 1u - tile / u.batches) * TALL;
  let down = local / 16u;
  let along = local % 16u;

  var keys = vec2u(0u, u.keys);
  #if BOUNDED
  #for r ROWS let range$r = visible(batch, top + $r * DOWN + down);
  if along == 0u {
    #for r ROWS atomicMax(&reach[0], ~range$r.x); atomicMax(&reach[1], range$r.y);
  }
  workgroupBarrier();
  if local == 0u {
    seen = vec2u(~atomicLoad(&reach[0]), atomicLoad(&reach[1]));
  }
  keys = workgroupUniformLoad(&seen);
  #else
  #for r ROWS let range$r = keys;
  #end
  let start = max(keys.x, split * u.share);
  let end = min(keys.y, (split + 1u) * u.share);

  // These have a lane for each of the thread's queries.
  var peak = vec4f(lowest());
  var total = vec4f();
  #if SINKS
  if split == 0u {
    #for r ROWS let sink$r = sinks(batch, top + $r * DOWN + down, 0u); peak[$r] = max(sink$r, lowest());
    #for r ROWS total[$r] = select(0.0, fade(sink$r, peak[$r]), along == 0u);
  }
  #end
  #for r ROWS #for c QUADS var sum$r_$c = vec4f();

  for (var first = start / 4u * 4u; first < end; first += 64u) {
    #for r ROWS var scores$r = vec4f();
    for (var slab = 0u; slab < u.depth; slab += 32u) {
      let step = slab + local % 8u * 4u;
      #for i KEY_LOADS let key$i = select(vec4f(), k(batch, first + $i * THREADS / 8u + local / 8u, step), is_summed(step));
      #for i QUERY_LOADS let query$i = select(vec4f(), q(batch, top + ($i * THREADS / 8u + local / 8u) % TALL, step), is_summed(step));
      workgroupBarrier();
      #for i KEY_LOADS lines[local / 8u % 4u * 16u + $i * THREADS / 32u + local / 32u][local % 8u] = key$i;
      #for i QUERY_LOADS if $i * THREADS + local < TALL * 8u { lines[QUERIES_AT + $i * THREADS / 8u + local / 8u][local % 8u] = query$i; }
      workgroupBarrier();
      for (var quad = 0u; quad < 8u; quad++) {
        #for j 4 let k$j = lines[$j * 16u + along][quad];
        #for r ROWS
        let q$r = lines[QUERIES_AT + $r * DOWN + down][quad];
        #for j 4 scores$r[$j] = onto(scores$r[$j], q$r, k$j);
        #end
      }
    }

    let own = first + along * 4u + vec4u(0, 1, 2, 3);
    var highest = peak;
    #for r ROWS
    scores$r *= scale();
    #if CAPPED
    #for j 4 scores$r[$j] = softcap() * safe_tanh(scores$r[$j] / softcap());
    #end
    #if MASKED
    scores$r += mask(batch, top + $r * DOWN + down, own.x);
    #end
    let shown$r = (own >= vec4u(range$r.x)) & (own < vec4u(min(range$r.y, end)));
    scores$r = select(vec4f(lowest()), scores$r, shown$r);
    highest[$r] = max(max(max(scores$r.x, scores$r.y), max(scores$r.z, scores$r.w)), peak[$r]);
    #end
    lines[SHARES_AT + along][down] = highest;
    workgroupBarrier();
    for (var other = 0u; other < 16u; other++) {
      highest = max(highest, lines[SHARES_AT + other][down]);
    }
    #for r ROWS
    let fading$r = exp(max(peak[$r] - highest[$r], -200.0));
    #if MASKED
    #for j 4 scores$r[$j] = fade(scores$r[$j], highest[$r]);
    #else
    scores$r = exp(scores$r - highest[$r]);
    #end
    scores$r = select(vec4f(), scores$r, shown$r);
    total[$r] = onto(total[$r] * fading$r, scores$r, vec4f(1.0));
    #for c QUADS sum$r_$c *= fading$r;
    lines[along / 8u * TALL + $r * DOWN + down][along % 8u] = scores$r;
    #end
    peak = highest;

    for (var part = 0u; part < 64u && first + part < end; part += VALUE_KEYS) {
      #for c QUADS
      {
        // What a cache holds outside the bounds may be NaN.
        #for i VALUE_LOADS let key$i = first + part + $i * DOWN + down;
        #for i VALUE_LOADS let value$i = select(vec4f(), v(batch, key$i, side + $c * 64u + along * 4u), key$i - start < end - start);
        workgroupBarrier();
        #for i VALUE_LOADS lines[VALUES_AT + $i * DOWN / 8u * 16u + along][$i * DOWN % 8u + down] = value$i;
        workgroupBarrier();
        #for quad VALUE_QUADS
        {
          #for j 4 let v$j = lines[VALUES_AT + $quad / 2u * 16u + along][$quad % 2u * 4u + $j];
          #for r ROWS
          let weights$r = lines[part / 32u * TALL + $r * DOWN + down][part % 32u / 4u + $quad];
          #for j 4 sum$r_$c = fma(vec4f(weights$r[$j]), v$j, sum$r_$c);
          #end
        }
        #end
      }
      #end
    }
  }

  workgroupBarrier();
  lines[SHARES_AT + along][down] = total;
  workgroupBarrier();
  total = vec4f();
  for (var other = 0u; other < 16u; other++) {
    total += lines[SHARES_AT + other][down];
  }
  for (var which = 0u; which < ROWS * QUADS; which++) {
    var sum = vec4f();
    var row_peak = 0.0;
    var row_total = 0.0;
    #for r ROWS #for c QUADS if which == $r * QUADS + $c { sum = sum$r_$c; row_peak = peak[$r]; row_total = total[$r]; }
    let row = top + which / QUADS * DOWN + down;
    let column = side + which % QUADS * 64u + along * 4u;
    if row < u.rows && column < u.width {
      #if SPLIT
      put(batch * u.rows + row, split, column + 4u, sum);
      if column == 0u {
        put(batch * u.rows + row, split, 0u, vec4f(row_peak, row_total, 0.0, 0.0));
      }
      #else
      put(batch, row, column, averaged(sum, row_total, unseen()));
      #end
    }
  }
}
