// A product whose time goes into reading `b` once, or that has few columns. SLICES threads share four columns of
// ROWS rows and divide the summed axis. LANES of them are neighbours, so that they read neighbouring memory.
#for r ROWS var<private> sum$r: Q;

#if BITS
// Sixteen bytes of codes from each of four columns, which share a scale and a zero point.
const STRIDE = 128u / BITS;
const OFFSET = f32(4u << BITS);

// A code plus OFFSET. Two codes at a time go into the fractions of two halves: converting integers is slow on some GPUs.
fn level(word: u32, index: u32) -> f32 {
  let shift = index * BITS % 16u;
  let moved = select(word >> (shift + BITS - 8u), word << (8u - BITS - shift), shift + BITS < 8u);
  return unpack2x16float((moved & ((0x100u - (0x100u >> BITS)) * 0x10001u)) | ((17u + BITS) * 0x4000400u))[index * BITS / 16u];
}

fn levels(words: vec4u, index: u32) -> Q {
  return Q(level(words.x, index), level(words.y, index), level(words.z, index), level(words.w, index));
}

fn stretch(batch: u32, matrix: u32, row: u32, column: u32, start: u32) {
  let chunk = start / STRIDE;
  #for j 4 let chunk$j = codes(matrix, column + $j, chunk * 4u);
  #for w 4 let words$w = vec4u(chunk0[$w], chunk1[$w], chunk2[$w], chunk3[$w]);
  let words = array(words0, words1, words2, words3);
  let scale = scales(matrix, column, chunk);
  let zero = zeros(matrix, column, chunk) + OFFSET;
  #for r ROWS var dots$r = Q(); var total$r = 0.0;
  #for q CHUNK_QUADS
  {
    #for k 4 let levels$k = levels(words[$q * BITS / 8u], ($q * 4u + $k) % (32u / BITS));
    #for r ROWS
    let a$r = a(batch, row + $r, start + $q * 4u);
    #for k 4 dots$r = fma(Q(a$r[$k]), levels$k, dots$r); total$r += a$r[$k];
    #end
  }
  #end
  #for r ROWS sum$r = fma(fma(Q(-total$r), zero, dots$r), scale, sum$r);
}
#else
const STRIDE = 4u;

fn stretch(batch: u32, matrix: u32, row: u32, column: u32, start: u32) {
  let block = b_block(matrix, start, column);
  #for r ROWS sum$r = times(a_quad(batch, row + $r, start), block, sum$r);
}
#end

#if SLICED
var<workgroup> partials: array<array<Q, ACROSS + 1u>, SLICES>;
#end

fn work(group: u32, local: u32) {
  let team = local / LANES % ACROSS;
  let slice = local / (LANES * ACROSS) * LANES + local % LANES;
  let quads = (u.columns + 3u) / 4u;
  let bands = (u.rows + ROWS - 1u) / ROWS;
  // The first threads finish, each for the team of its own number.
  let items = group * ACROSS + vec2u(team, local);
  let lines = items / quads;
  let batches = lines / bands;
  let rows = (lines - batches * bands) * ROWS;
  let columns = (items - lines * quads) * 4u;
  if batches.x < u.batches {
    #if CHOSEN
    let matrix = expert(batches.x);
    #else
    let matrix = batches.x;
    #end
    for (var start = slice * STRIDE; start < u.depth; start += SLICES * STRIDE) {
      stretch(batches.x, matrix, rows.x, columns.x, start);
    }
  }
  for (var row = 0u; row < ROWS; row++) {
    var sum = sum0;
    #for r ROWS sum = select(sum, sum$r, row == $r);
    #if SLICED
    workgroupBarrier();
    partials[slice][team] = sum;
    workgroupBarrier();
    #end
    if local < ACROSS && batches.y < u.batches && rows.y + row < u.rows {
      #if SLICED
      sum = Q();
      for (var other = 0u; other < SLICES; other++) {
        sum += partials[other][local];
      }
      #end
      put(batches.y, rows.y + row, columns.y, sum);
    }
  }
}
