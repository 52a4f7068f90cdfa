// In Safari 26.2 an instance keeps its old size when another thread grows their shared memory, and its bulk copies
// then trap (WebKit bug 303387). Web views do not tell their version, so each helper is tried on a small memory before
// it is given the real one.

/** Room for every helper to add a page. */
const MAX_PAGES = 127;

/** `(module (import "" "" (memory 1 127 shared)) (func (export "") (result i32) memory.size))`, by section. */
const MODULE = [
  [0, 0x61, 0x73, 0x6d, 1, 0, 0, 0],
  [1, 5, 1, 0x60, 0, 1, 0x7f],
  [2, 7, 1, 0, 0, 2, 3, 1, MAX_PAGES],
  [3, 2, 1, 0],
  [7, 4, 1, 0, 0, 0],
  [10, 6, 1, 4, 0, 0x3f, 0, 0x0b],
];

export class GrowthProbe {
  readonly memory = new WebAssembly.Memory({ initial: 1, maximum: MAX_PAGES, shared: true });
  private readonly instance = new WebAssembly.Instance(new WebAssembly.Module(new Uint8Array(MODULE.flat())), {
    '': { '': this.memory },
  });

  /** Whether wasm on this thread knows that another has grown the memory to this size. */
  sees(pages: number): boolean {
    return (this.instance.exports[''] as () => number)() >= pages;
  }
}
