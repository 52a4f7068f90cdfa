// A bitonic sort of SIZE keys of a row, greatest first, which keeps the first few. No key is zero, so that pads a run.
var<workgroup> keys: array<vec2u, SIZE>;

fn work(group: u32, local: u32) {
  let row = group / u.runs;
  let run = group % u.runs;
  for (var index = local; index < SIZE && run * SIZE + index < u.length; index += THREADS) {
    keys[index] = key(row, run * SIZE + index);
  }
  for (var span = 1u; span < SIZE; span *= 2u) {
    for (var gap = span; gap > 0u; gap /= 2u) {
      workgroupBarrier();
      for (var pair = local; pair < SIZE / 2u; pair += THREADS) {
        let near = 2u * pair - (pair & (gap - 1u));
        let both = array(keys[near], keys[near + gap]);
        if long_less(both[0], both[1]) == ((pair & span) == 0u) {
          keys[near] = both[1];
          keys[near + gap] = both[0];
        }
      }
    }
  }
  workgroupBarrier();
  for (var index = local; index < u.kept; index += THREADS) {
    put(row, run, index, keys[index]);
  }
}
