// Tiny matrices: a thread takes one output, since quads and teams would be mostly padding.
fn work(group: u32, local: u32) {
  let item = group * THREADS + local;
  if item >= u.items {
    return;
  }
  let line = item / u.columns;
  let batch = line / u.rows;
  let column = item - line * u.columns;
  let row = line - batch * u.rows;
  var sum = T();
  #for k DEPTH sum += a(batch, row, $k) * b(batch, $k, column);
  put(batch, row, column, sum);
}
