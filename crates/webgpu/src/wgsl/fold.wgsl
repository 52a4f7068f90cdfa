// Each thread folds one part of four neighbouring lines: windows, and axes that are strided in memory.
fn work(group: u32, local: u32) {
  let item = group * THREADS + local;
  if item >= u.items {
    return;
  }
  let quads = (u.lines + 3u) / 4u;
  let part = item / quads;
  let line = item % quads * 4u;
  var total = Q(identity(), identity(), identity(), identity());
  for (var at = part * u.part; at < min(u.length, (part + 1u) * u.part); at++) {
    let next = x(line, at);
    total = Q(
      combine(total[0], next[0]), combine(total[1], next[1]), combine(total[2], next[2]), combine(total[3], next[3]),
    );
  }
  put(part, line, total);
}
