// A team folds one part of a line that is contiguous in memory.
alias Share = T;

fn work(group: u32, local: u32) {
  let row = (group * THREADS + local) / TEAM;
  let part = row / u.lines;
  let line = row % u.lines;
  let end = select(0u, min(u.length, (part + 1u) * u.part), row < u.rows);
  var total = identity();
  for (var at = part * u.part + local % TEAM * 4u; at < end; at += TEAM * 4u) {
    let next = x(line, at);
    total = combine(total, next[0]);
    if at + 1u < end { total = combine(total, next[1]); }
    if at + 2u < end { total = combine(total, next[2]); }
    if at + 3u < end { total = combine(total, next[3]); }
  }
  total = across(total, local);
  if row < u.rows && local % TEAM == 0u {
    put(part, line, total);
  }
}
