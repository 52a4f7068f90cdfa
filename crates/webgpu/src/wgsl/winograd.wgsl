// The transforms of Winograd's F(4×4, 3×3), at the points 0, ±1, ±2 and infinity. A thread takes one square of IN by IN
// values through `along`, first down its columns and then along its rows.
alias Line = array<f32, IN>;

#if WEIGHTS
fn along(g: Line) -> array<f32, 6> {
  let near = (g[0] + g[2]) / -6.0;
  let far = g[0] / 24.0 + g[2] / 6.0;
  return array(g[0] / 4.0, near - g[1] / 6.0, near + g[1] / 6.0, far + g[1] / 12.0, far - g[1] / 12.0, g[2]);
}
#end
#if PATCHES
fn along(d: Line) -> array<f32, 6> {
  let near = vec2f(d[4] - 4.0 * d[2], d[3] - 4.0 * d[1]);
  let far = vec2f(d[4] - d[2], 2.0 * (d[3] - d[1]));
  let ends = vec2f(4.0 * d[0] - 5.0 * d[2] + d[4], 4.0 * d[1] - 5.0 * d[3] + d[5]);
  return array(ends.x, near.x + near.y, near.x - near.y, far.x + far.y, far.x - far.y, ends.y);
}
#end
#if SUMS
fn along(m: Line) -> array<f32, 4> {
  let even = vec2f(m[1] + m[2], m[3] + m[4]);
  let odd = vec2f(m[1] - m[2], m[3] - m[4]);
  return array(m[0] + even.x + even.y, odd.x + 2.0 * odd.y, even.x + 4.0 * even.y, odd.x + 8.0 * odd.y + m[5]);
}
#end

fn work(group: u32, local: u32) {
  let item = group * THREADS + local;
  if item >= u.items {
    return;
  }
  let tile = item / u.channels;
  let channel = item % u.channels;
  #for j IN
  let column$j = along(Line(
    #for i IN x(tile, channel, $i, $j),
  ));
  #end
  #for i OUT
  let row$i = along(Line(
    #for j IN column$j[$i],
  ));
  #end
  #if SUMS
  let tiles = (vec2u(u.width, u.height) + 3u) / 4u;
  let image = tile / (tiles.x * tiles.y);
  let corner = vec2u(tile % tiles.x, tile / tiles.x % tiles.y) * 4u;
  let square = array(row0, row1, row2, row3);
  for (var index = 0u; index < 16u; index++) {
    let at = corner + vec2u(index % 4u, index / 4u);
    if at.x < u.width && at.y < u.height {
      let place = (image * u.height + at.y) * u.width + at.x;
      var sum = square[index / 4u][index % 4u];
      // One infinity or NaN spoils its whole tile, but must stay within the windows that hold it.
      if !is_finite(sum) {
        sum = 0.0;
        for (var step = 0u; step < u.depth; step++) {
          sum += a(0u, place, step) * b(0u, step, channel);
        }
      }
      put(place, channel, sum);
    }
  }
  #else
  #for i OUT #for j OUT put($i * 6 + $j, tile, channel, row$i[$j]);
  #end
}
