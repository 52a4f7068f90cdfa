// A team takes a row. One pass finds its peak together with the sum of exponentials below that peak.
alias Share = vec2f;

fn combine(a: vec2f, b: vec2f) -> vec2f {
  let peak = max(a.x, b.x);
  return vec2f(peak, a.y * fade(a.x, peak) + b.y * fade(b.x, peak));
}

fn fades(values: vec4f, peak: f32) -> vec4f {
  return vec4f(fade(values.x, peak), fade(values.y, peak), fade(values.z, peak), fade(values.w, peak));
}

fn work(group: u32, local: u32) {
  let row = (group * THREADS + local) / TEAM;
  let start = local % TEAM * 4u;
  let end = select(0u, u.length, row < u.rows);
  var found = vec2f(lowest(), 0.0);
  for (var at = start; at < end; at += TEAM * 4u) {
    let values = select(vec4f(-infinity()), x(row, at), within(at, end));
    let peak = max(max(max(values.x, values.y), max(values.z, values.w)), found.x);
    found = vec2f(peak, found.y * fade(found.x, peak) + dot(fades(values, peak), vec4f(1.0)));
  }
  found = across(found, local);
  let total = select(found.y, nan(), found.y == 0.0);
  for (var at = start; at < end; at += TEAM * 4u) {
    #if LOG
    put(row, at, x(row, at) - found.x - safe_log(total));
    #else
    put(row, at, fades(x(row, at), found.x) / total);
    #end
  }
}
