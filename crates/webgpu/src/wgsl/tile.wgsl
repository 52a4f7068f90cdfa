// What the tiled products share. A workgroup's threads form SLICES grids of DOWN by ACROSS. Each thread sums ROWS rows
// of QUADS column quads in registers, and each grid takes its own STEPS of every slab of the summed axis.
const GRID = DOWN * ACROSS;
const TALL = DOWN * ROWS;
const WIDE = ACROSS * QUADS;
const DEEP = SLICES * STEPS;
// One more than is needed, so that threads that store down a line do not meet in one bank.
const PITCH = max(DOWN, ACROSS) + 1u;
const LINE = SLICES * PITCH;

// A plane for each of a thread's rows and columns, and in it a line for each step. While it multiplies, only the last
// index then differs between threads, and needs a bounds check.
var<workgroup> slab: array<array<array<Held, LINE>, STEPS>, ROWS + 4u * QUADS>;
#for r ROWS #for c QUADS var<private> sum$r_$c: Q;

#if HALVES
#if SLICED
var<workgroup> partials: array<Q, THREADS * ROUND>;
#end
#end

// Goes through `finish` from one place only, as the epilogue can be long.
fn finish_tile(batch: u32, top: u32, side: u32, local: u32) {
  for (var round = 0u; round < ROWS * QUADS / ROUND; round++) {
    #if SLICED
    workgroupBarrier();
    #for r ROWS
    #for c QUADS
    if round == ($r * QUADS + $c) / ROUND {
      let at = ($r * QUADS + $c) % ROUND * THREADS + local;
      #if HALVES
      partials[at] = sum$r_$c;
      #else
      slab[at / (STEPS * LINE)][at / LINE % STEPS][at % LINE] = bitcast<Held>(sum$r_$c);
      #end
    }
    #end
    #end
    workgroupBarrier();
    for (var index = local; index < ROUND * GRID; index += THREADS) {
      var sum = Q();
      for (var slice = 0u; slice < SLICES; slice++) {
        let at = index / GRID * THREADS + slice * GRID + index % GRID;
        #if HALVES
        sum += partials[at];
        #else
        sum += bitcast<Q>(slab[at / (STEPS * LINE)][at / LINE % STEPS][at % LINE]);
        #end
      }
      let which = round * ROUND + index / GRID;
      let seat = index % GRID;
    #else
    {
      var sum = Q();
      switch round {
        #for r ROWS #for c QUADS case $r * QUADS + $c: { sum = sum$r_$c; }
        default: {}
      }
      let which = round;
      let seat = local;
    #end
      let row = top + which / QUADS * DOWN + seat / ACROSS;
      let column = side + (which % QUADS * ACROSS + seat % ACROSS) * 4u;
      if row < u.rows && column < u.columns {
        finish(batch, row, column, sum);
      }
    }
  }
}

// Rows and columns past the end are read unchecked: that is harmless, and their sums are never stored.
fn work(group: u32, local: u32) {
  let tiles = (vec2u(u.rows, u.columns) + vec2u(TALL, WIDE * 4u) - 1u) / vec2u(TALL, WIDE * 4u);
  let band = group / tiles.y;
  let batch = band / tiles.x;
  let top = (band - batch * tiles.x) * TALL;
  let side = (group - band * tiles.y) * WIDE * 4u;
  multiply(batch, top, side, local);
  finish_tile(batch, top, side, local);
}
