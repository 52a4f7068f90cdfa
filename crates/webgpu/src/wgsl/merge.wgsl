// Merges sorted runs in pairs, and keeps the first few of each. A key finds its place by a search of the other run.
fn key_or_pad(row: u32, run: u32, index: u32) -> vec2u {
  return select(vec2u(), key(row, run, index), run < u.runs);
}

fn work(group: u32, local: u32) {
  let item = group * THREADS + local;
  let even_runs = (u.runs + 1u) / 2u * 2u;
  let index = item % u.length;
  let run = item / u.length % even_runs;
  let row = item / u.length / even_runs;
  let own = key_or_pad(row, run, index);
  var range = vec2u(0u, u.length);
  while range.x < range.y {
    let middle = (range.x + range.y) / 2u;
    let other = key_or_pad(row, run ^ 1u, middle);
    // Of equal pads, the first run's go first.
    if select(long_less(own, other), !long_less(other, own), run % 2u == 1u) {
      range.x = middle + 1u;
    } else {
      range.y = middle;
    }
  }
  if item < u.items && index + range.x < u.kept {
    put(row, run / 2u, index + range.x, own);
  }
}
