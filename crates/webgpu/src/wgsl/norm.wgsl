// A team takes a row. The mean comes first, since the mean of squares less the squared mean would cancel.
alias Share = f32;

fn combine(a: f32, b: f32) -> f32 {
  return a + b;
}

fn work(group: u32, local: u32) {
  let row = (group * THREADS + local) / TEAM;
  let start = local % TEAM * 4u;
  let end = select(0u, u.length, row < u.rows);
  var mean = 0.0;
  #if CENTER
  var sum = vec4f();
  for (var at = start; at < end; at += TEAM * 4u) {
    sum += x(row, at);
  }
  mean = across(dot(sum, vec4f(1.0)), local) / f32(u.length);
  #end
  var squares = 0.0;
  for (var at = start; at < end; at += TEAM * 4u) {
    let centered = select(vec4f(), x(row, at) - mean, within(at, end));
    squares += dot(centered, centered);
  }
  let factor = 1.0 / sqrt(across(squares, local) / f32(u.length) + epsilon());
  for (var at = start; at < end; at += TEAM * 4u) {
    put(row, at, (x(row, at) - mean) * factor);
  }
}
