// A running total. Each of a team's threads totals its own stretch, then goes over it again from the earlier totals.
var<workgroup> totals: array<T, THREADS>;

fn work(group: u32, local: u32) {
  let row = (group * THREADS + local) / TEAM;
  let stretch = (u.length + TEAM - 1u) / TEAM;
  let start = local % TEAM * stretch;
  let end = select(0u, min(u.length, start + stretch), row < u.rows);
  var total = identity();
  for (var at = start; TEAM > 1u && at < end; at++) {
    total = combine(total, x(row, at));
  }
  totals[local] = total;
  workgroupBarrier();
  total = identity();
  for (var earlier = local / TEAM * TEAM; earlier < local; earlier++) {
    total = combine(total, totals[earlier]);
  }
  for (var at = start; at < end; at++) {
    let next = combine(total, x(row, at));
    put(row, at, select(next, total, EXCLUSIVE != 0u));
    total = next;
  }
}
