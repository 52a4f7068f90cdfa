// Linear attention. The columns of a head's state do not meet, so a team takes one through the whole sequence, with
// QUADS quads of it in each thread's registers. Results are numbered: first y, then the last state, then the history.
alias Share = f32;

fn combine(a: f32, b: f32) -> f32 {
  return a + b;
}

fn put_state(start: u32, row: u32, quad: vec4f) {
  for (var lane = 0u; lane < 4u && row + lane < u.depth; lane++) {
    put(start + (row + lane) * u.width, quad[lane]);
  }
}

fn work(group: u32, local: u32) {
  const TEAMS = THREADS / TEAM;
  let seat = local % TEAMS * TEAM + local / TEAMS;
  let item = group * TEAMS + local % TEAMS;
  let column = item % u.width;
  let head = item / u.width % u.heads;
  let batch = item / u.width / u.heads;
  let area = u.depth * u.width;
  let is_real = item < u.rows;
  #for i QUADS
  let row$i = ($i * TEAM + local / TEAMS) * 4u;
  let is_within$i = row$i < u.depth;
  var state$i = select(vec4f(), first_state(batch, head, row$i, column), is_within$i);
  #end

  for (var turn = 0u; turn < u.length; turn++) {
    let line = (batch * u.length + turn) * u.heads + head;
    #for i QUADS let key$i = select(vec4f(), k(line, row$i), is_within$i);
    #for i QUADS state$i *= select(vec4f(), decay(line, row$i), is_within$i);
    var update = v(line, column);
    #if DELTA
    var recalled = 0.0;
    #for i QUADS recalled += dot(key$i, state$i);
    update = beta(line, 0u) * (update - across(recalled, seat));
    #end
    #for i QUADS state$i = select(vec4f(), fma(key$i, vec4f(update), state$i), within(row$i, u.depth));
    for (var member = 0u; member < u.queries; member++) {
      let query = line * u.queries + member;
      var y = 0.0;
      #for i QUADS y += dot(select(vec4f(), q(query, row$i), is_within$i), state$i);
      y = across(y, seat);
      if is_real && seat % TEAM == 0u {
        put(query * u.width + column, y);
      }
    }
    #if HISTORY
    #for i QUADS if is_real { put_state(u.history_at + line * area + column, row$i, state$i); }
    #end
  }
  #for i QUADS if is_real { put_state(u.state_at + item / u.width * area + column, row$i, state$i); }
}
