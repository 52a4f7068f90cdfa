// Rounds each block of 32 activations to bytes, for `rounded_product`. A block becomes three quads of words: two of
// codes, and one with their scale and their scaled sum. Even and odd elements are packed apart, as nibbles unpack.
fn packed(even: vec4f) -> u32 {
  return dot(bitcast<vec4u>(vec4i(even)) & vec4u(255), vec4u(1, 0x100, 0x10000, 0x1000000));
}

fn work(group: u32, local: u32) {
  let item = group * THREADS + local;
  if item >= u.items {
    return;
  }
  // Sizes order as their bits do, with NaN the largest, so that it reaches the scale.
  var sizes = vec4u();
  #for i 8 let x$i = x(item, $i * 4u); sizes = max(sizes, bitcast<vec4u>(x$i) & vec4u(0x7fffffff));
  let scale = bitcast<f32>(max(max(sizes.x, sizes.y), max(sizes.z, sizes.w))) / 127.0;
  let factor = select(0.0, 1.0 / scale, scale > 1e-37);
  var total = vec4f();
  #for i 8 let code$i = round(x$i * factor); total += code$i;
  let codes = array(code0, code1, code2, code3, code4, code5, code6, code7);
  #for i 4 let even$i = packed(vec4f(codes[2 * $i].xz, codes[2 * $i + 1].xz));
  #for i 4 let odd$i = packed(vec4f(codes[2 * $i].yw, codes[2 * $i + 1].yw));
  put(item, 0u, vec4u(even0, even1, even2, even3));
  put(item, 4u, vec4u(odd0, odd1, odd2, odd3));
  put(item, 8u, bitcast<vec4u>(vec4f(scale, scale * dot(total, vec4f(1.0)), 0.0, 0.0)));
}
