// A product with few rows, where the time goes into reading `b` once. A team shares four columns of one row, and its
// threads divide the summed axis.
alias Share = Q;

fn combine(a: Q, b: Q) -> Q {
  return a + b;
}

#if BITS
// Sixteen bytes of codes from each of four columns, which share a scale and a zero point.
const STRIDE = 128u / BITS;

fn levels(word: u32, shift: u32) -> vec4f {
  return vec4f((vec4u(word >> shift) >> (vec4u(0, 1, 2, 3) * BITS)) & vec4u((1u << BITS) - 1u));
}

fn stretch(batch: u32, row: u32, column: u32, start: u32) -> Q {
  let chunk = start / STRIDE;
  let zero = zeros(column, chunk);
  let words = array(
    codes(column, chunk * 4u), codes(column + 1u, chunk * 4u), codes(column + 2u, chunk * 4u), codes(column + 3u, chunk * 4u),
  );
  var sum = Q();
  for (var step = 0u; step < STRIDE; step += 4u) {
    let quad = a(batch, row, start + step);
    let word = step * BITS / 32u;
    let shift = step * BITS % 32u;
    sum += Q(
      dot(quad, levels(words[0][word], shift) - zero.x),
      dot(quad, levels(words[1][word], shift) - zero.y),
      dot(quad, levels(words[2][word], shift) - zero.z),
      dot(quad, levels(words[3][word], shift) - zero.w),
    );
  }
  return sum * scales(column, chunk);
}
#else
const STRIDE = 4u;

fn stretch(batch: u32, row: u32, column: u32, start: u32) -> Q {
  return times(
    a(batch, row, start),
    b_quad(batch, start, column, 0u),
    b_quad(batch, start, column, 1u),
    b_quad(batch, start, column, 2u),
    b_quad(batch, start, column, 3u),
  );
}
#end

fn work(group: u32, local: u32) {
  const TEAMS = THREADS / TEAM;
  #if ALONG_DEPTH
  let seat = local;
  #else
  let seat = local % TEAMS * TEAM + local / TEAMS;
  #end
  // The rows come first, so that workgroups that read the same part of `b` run together.
  let spans = (u.columns + TEAMS * 4u - 1u) / (TEAMS * 4u);
  let row = group % u.rows;
  let column = (group / u.rows % spans * TEAMS + seat / TEAM) * 4u;
  let batch = group / u.rows / spans;
  var sum = Q();
  for (var start = seat % TEAM * STRIDE; column < u.columns && start < u.depth; start += TEAM * STRIDE) {
    sum += stretch(batch, row, column, start);
  }
  sum = across(sum, seat);
  if column < u.columns && seat % TEAM == 0u {
    put(batch, row, column, sum);
  }
}
