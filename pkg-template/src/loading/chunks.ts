// A file in memory as a list of arrays: one array could not hold a large model, and would be a copy more.

const MIN_CHUNK_BYTES = 1 << 16;
const MAX_CHUNK_BYTES = 1 << 22;

export interface FileBytes {
  chunks: Uint8Array[];
  /** Whether whoever takes them may detach them. */
  isOwned: boolean;
}

/** Gathers bytes as they arrive. Where the chunks end depends on the file alone. */
export class Chunks {
  length = 0;
  private readonly all: Uint8Array[] = [];
  private room: Uint8Array = new Uint8Array(0);

  push(bytes: Uint8Array): void {
    while (bytes.length > 0) {
      if (this.room.length === 0) {
        this.room = new Uint8Array(Math.min(Math.max(this.length, MIN_CHUNK_BYTES), MAX_CHUNK_BYTES));
        this.all.push(this.room);
      }
      const count = Math.min(bytes.length, this.room.length);
      this.room.set(bytes.subarray(0, count));
      [this.room, bytes] = [this.room.subarray(count), bytes.subarray(count)];
      this.length += count;
    }
  }

  finish(): Uint8Array[] {
    return this.all.map((chunk) =>
      chunk.buffer === this.room.buffer ? chunk.subarray(0, this.room.byteOffset) : chunk,
    );
  }
}

export const lengthOf = (chunks: Uint8Array[]): number => chunks.reduce((sum, chunk) => sum + chunk.length, 0);

export function join(chunks: Uint8Array[]): Uint8Array {
  const bytes = new Uint8Array(lengthOf(chunks));
  chunks.reduce((at, chunk) => (bytes.set(chunk, at), at + chunk.length), 0);
  return bytes;
}

/** Tells whether a file from `Chunks` has changed. It is quick, and no defence against forgery. */
export function digestOf(chunks: Uint8Array[]): string {
  let [even, odd] = [1, 2];
  for (const { buffer } of chunks) {
    const words = new Int32Array(buffer);
    for (let at = 0; at < words.length; at += 2) {
      even = Math.imul(even ^ (even >>> 15), 0x2c1b3c6d) ^ words[at];
      odd = Math.imul(odd ^ (odd >>> 15), 0x297a2d39) ^ words[at + 1];
    }
  }
  return `${lengthOf(chunks)} ${even} ${odd}`;
}
