// Updates that may meet are made by one thread, in order.
fn work(group: u32, local: u32) {
  let line = group * THREADS + local;
  for (var turn = 0u; line < u.items && turn < u.turns; turn++) {
    put(line, turn);
  }
}
