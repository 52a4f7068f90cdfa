// A workgroup takes one sequence through time, with the state in its memory. `share` is the input's part of each gate.
var<workgroup> state: array<f32, ROOM>;
var<workgroup> fresh: array<f32, ROOM>;
// An LSTM's cells, or a GRU's reset gates.
var<workgroup> cells: array<f32, ROOM>;

fn recalled(gate: u32, unit: u32) -> f32 {
  let row = gate * u.hidden + unit;
  var sum = r_bias(row);
  for (var other = 0u; other < u.hidden; other++) {
    var value = state[other];
    #if GRU
    if gate == 2u && VARIANT == 0u {
      value *= cells[other];
    }
    #end
    sum += r(row, other) * value;
  }
  return sum;
}

fn gate_sum(step: u32, item: u32, gate: u32, unit: u32) -> f32 {
  return share(step, item, gate * u.hidden + unit) + recalled(gate, unit);
}

fn advanced(step: u32, item: u32, unit: u32) -> f32 {
  #if RNN
  return f(gate_sum(step, item, 0u, unit));
  #end
  #if GRU
  // The variant resets after the product, and not before.
  let kept = f(gate_sum(step, item, 0u, unit));
  let memory = recalled(2u, unit) * select(1.0, cells[unit], VARIANT != 0u);
  return (1.0 - kept) * g(share(step, item, 2u * u.hidden + unit) + memory) + kept * state[unit];
  #end
  #if LSTM
  // The variant forgets as much as it lets in.
  let old = cells[unit];
  let input = f(gate_sum(step, item, 0u, unit) + peephole(unit) * old);
  var forget = 1.0 - input;
  if VARIANT == 0u {
    forget = f(gate_sum(step, item, 2u, unit) + peephole(2u * u.hidden + unit) * old);
  }
  let cell = forget * old + input * g(gate_sum(step, item, 3u, unit));
  cells[unit] = cell;
  return f(gate_sum(step, item, 1u, unit) + peephole(u.hidden + unit) * cell) * h(cell);
  #end
}

fn work(item: u32, local: u32) {
  let length = length_of(item);
  for (var unit = local; length > 0u && unit < u.hidden; unit += THREADS) {
    state[unit] = first_h(item, unit);
    cells[unit] = first_c(item, unit);
  }
  for (var turn = 0u; turn < u.steps; turn++) {
    let is_within = turn < length;
    let step = select(turn, length - 1u - turn, is_within && u.reverse != 0u);
    workgroupBarrier();
    #if GRU
    for (var unit = local; is_within && unit < u.hidden; unit += THREADS) {
      cells[unit] = f(gate_sum(step, item, 1u, unit));
    }
    workgroupBarrier();
    #end
    for (var unit = local; is_within && unit < u.hidden; unit += THREADS) {
      fresh[unit] = advanced(step, item, unit);
    }
    workgroupBarrier();
    for (var unit = local; unit < u.hidden; unit += THREADS) {
      state[unit] = fresh[unit];
      put(step, item, unit, select(0.0, fresh[unit], is_within));
    }
  }
  for (var unit = local; unit < u.hidden; unit += THREADS) {
    put(u.steps, item, unit, state[unit]);
    put(u.steps + 1u, item, unit, cells[unit]);
  }
}
