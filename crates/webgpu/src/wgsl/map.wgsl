// Elementwise work and copies: all of it is in `put`.
fn work(group: u32, local: u32) {
  let item = group * THREADS + local;
  if item < u.items {
    put(item * 4u);
  }
}
