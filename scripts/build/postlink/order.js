// Puts similar functions next to each other, since gzip finds repeats only within the last 32 KB.

const WINDOW = 28_000;
/** Functions are compared by their runs of this many bytes. */
const RUN = 6;
/** A run that more functions have is in any window, and says nothing. */
const MAX_OWNERS = 64;

/** @param {Buffer} body */
function runsOf(body) {
  const runs = new Set();
  for (let at = 0; at + RUN <= body.length; at++) {
    let hash = 0;
    for (let offset = 0; offset < RUN; offset++) hash = Math.imul(hash ^ body[at + offset], 0x2c1b3c6d) >>> 2;
    runs.add(hash);
  }
  return [...runs];
}

/**
 * Greedy: next comes the body that has most in common with the window, for its size.
 * @param {Buffer[]} bodies
 * @returns {number[]} Their indices.
 */
export function orderForGzip(bodies) {
  const runs = bodies.map(runsOf);
  /** @type {Map<number, { owners: number[], inWindow: number }>} */
  const table = new Map();
  const entries = runs.map((own, index) =>
    own.map((run) => {
      const entry = table.get(run) ?? { owners: [], inWindow: 0 };
      table.set(run, entry);
      entry.owners.push(index);
      return entry;
    }),
  );
  const scores = new Float64Array(bodies.length);
  /** @type {(index: number, step: 1 | -1) => void} */
  const slide = (index, step) => {
    for (const entry of entries[index]) {
      const { owners } = entry;
      const was = entry.inWindow > 0;
      entry.inWindow += step;
      if (owners.length > MAX_OWNERS || was === entry.inWindow > 0) continue;
      const weight = step / Math.sqrt(owners.length);
      for (const owner of owners) scores[owner] += weight;
    }
  };
  const sizes = bodies.map(({ length }) => length + 16);
  const [order, left] = [/** @type {number[]} */ ([]), new Set(bodies.keys())];
  for (let [oldest, filled] = [0, 0]; left.size;) {
    let best = -1;
    for (const index of left) if (best < 0 || scores[index] / sizes[index] > scores[best] / sizes[best]) best = index;
    left.delete(best);
    order.push(best);
    slide(best, 1);
    for (filled += bodies[best].length; filled > WINDOW && oldest < order.length - 1; oldest++) {
      slide(order[oldest], -1);
      filled -= bodies[order[oldest]].length;
    }
  }
  return order;
}
