// A depthwise convolution. A thread takes four channels of PIXELS neighbours in a row, which share most of what they read.
fn work(group: u32, local: u32) {
  let item = group * THREADS + local;
  if item >= u.items {
    return;
  }
  // Neighbouring threads go the way that memory does.
  let quads = (u.channels + 3u) / 4u;
  let stretches = (u.width + PIXELS - 1u) / PIXELS;
  #if PLANAR
  let places = u.items / quads;
  let channel = item / places * 4u;
  let place = item % places;
  #else
  let channel = item % quads * 4u;
  let place = item / quads;
  #end
  let line = place / stretches;
  let left = (place - line * stretches) * PIXELS;
  let image = line / u.height;
  let row = line - image * u.height;

  // A place in the padding before the data wraps around to a large number.
  let first = left * STRIDE - u.left;
  #for p PIXELS var sum$p = vec4f();
  for (var tap = 0u; tap < u.taps; tap++) {
    let source = row * u.stride + tap * u.dilation - u.top;
    if source < u.input_height {
      #for i SPAN let x$i = select(vec4f(), x(image, source, first + $i, channel), first + $i < u.input_width);
      let span = array(
        #for i SPAN x$i,
      );
      #for t TAPS
      let weight$t = weights(tap, $t, channel);
      #for p PIXELS sum$p = fma(span[$p * STRIDE + $t * DILATION], weight$t, sum$p);
      #end
    }
  }
  #if PLANAR
  #for p PIXELS if left + $p < u.width { put(image, channel, row, left + $p, sum$p); }
  #else
  #for p PIXELS if left + $p < u.width { put(image, row, left + $p, channel, sum$p); }
  #end
}
