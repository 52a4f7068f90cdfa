// Each round finds the greatest key below the last. No two are equal, as each ends in its inverted index.
alias Share = T;

fn work(group: u32, local: u32) {
  let row = (group * THREADS + local) / TEAM;
  var last = vec2u();
  for (var place = 0u; place < u.count; place++) {
    var best = identity();
    for (var at = local % TEAM; row < u.rows && at < u.length; at += TEAM) {
      let next = key(row, at);
      if place == 0u || long_less(next, last) {
        best = combine(best, next);
      }
    }
    last = across(best, local);
    if row < u.rows && local % TEAM == 0u {
      put(row, place, ~last.x);
    }
  }
}
