// Joins the shares of a split attention. Each starts with its peak and its total, and a team takes a quad of columns.
struct Share {
  sum: vec4f,
  peak: f32,
  total: f32,
}

fn combine(a: Share, b: Share) -> Share {
  let peak = max(a.peak, b.peak);
  let fading = vec2f(fade(a.peak, peak), fade(b.peak, peak));
  return Share(a.sum * fading.x + b.sum * fading.y, peak, dot(vec2f(a.total, b.total), fading));
}

fn work(group: u32, local: u32) {
  let item = (group * THREADS + local) / TEAM;
  let quads = (u.width + 3u) / 4u;
  let line = item / quads;
  let column = item % quads * 4u;
  var whole = Share(vec4f(), lowest(), 0.0);
  for (var split = local % TEAM; split < u.splits; split += TEAM) {
    let head = x(line, split, 0u);
    whole = combine(whole, Share(x(line, split, column + 4u), head.x, head.y));
  }
  whole = across(whole, local);
  if item < u.rows && local % TEAM == 0u {
    put(line, column, averaged(whole.sum, whole.total, unseen()));
  }
}
