// A model on its way in: read once however many providers try it, with one count of progress over all its files.
import { checkAttached, classOf, isBlob, isBuffer, isCount, show, wrong } from '../support/checks.js';
import { eachExternalFile, type FileVisitor } from './external-data.js';
import { type Address, type FileSource, isAddress, isInMemory, readFile, type Transfer } from './files.js';
import type { streamModel } from './intake.js';
import type { InferenceSession } from '../types/session.js';

const SOURCES = 'a URL or path, a Uint8Array, an ArrayBuffer, a Blob or a Response';

/** Sorts out the arguments of `create`: `(model, options?)` or `(buffer, byteOffset, byteLength?, options?)`. */
export function splitArguments(model: unknown, rest: unknown[]): [FileSource, unknown] {
  if (!isAddress(model) && !isInMemory(model) && !isBlob(model) && classOf(model) !== 'Response') {
    throw wrong('The model', model, SOURCES);
  }
  checkAttached('The model', model);
  if (!isBuffer(model) || typeof rest[0] !== 'number') return [model as FileSource, rest[0]];
  const [offset, length, options] = rest as [number, unknown, unknown];
  const size = model.byteLength;
  if (!isCount(offset) || offset > size) throw wrong('byteOffset', offset, `an integer from 0 to ${size}`);
  if (length !== undefined && (!isCount(length) || length > size - offset)) {
    throw wrong('byteLength', length, `an integer from 0 to ${size - offset}`);
  }
  return [new Uint8Array(model, offset, length), options];
}

export class Model {
  /** Set if only this thread's CPU engine may be asked to run it. */
  streaming?: ReturnType<typeof streamModel>;
  private reading?: Promise<Uint8Array>;
  private readonly progress = { loaded: 0, total: 0, unknown: 0 };

  /** @param signal Ends every download once the session is made or has failed. */
  constructor(
    readonly source: FileSource,
    private readonly options: InferenceSession.SessionOptions,
    readonly signal: AbortSignal,
  ) {}

  /** The caller's bytes are read where they lie, and may be given away during any wait. */
  checkAttached(): void {
    checkAttached('The model', this.source);
    for (const entry of this.options.externalData ?? []) {
      if (typeof entry !== 'string') checkAttached(`The external data file ${show(entry.path)}`, entry.data);
    }
  }

  bytes(): Promise<Uint8Array> {
    return (this.reading ??= readFile(this.source, this.transfer()));
  }

  /** What a registered backend is given. It may know how to use an address that we could not read. */
  async addressOrBytes(): Promise<string | Uint8Array> {
    return isAddress(this.source) ? String(this.source) : this.bytes();
  }

  async externalData(locations: readonly string[]): Promise<Map<string, Uint8Array>> {
    const files = new Map<string, Uint8Array>();
    await this.eachExternalFile(locations, async (name, source) =>
      files.set(name, await readFile(source, this.transfer())),
    );
    return files;
  }

  eachExternalFile(locations: readonly string[], visit: FileVisitor): Promise<void> {
    const { source } = this;
    const address: Address | undefined = isAddress(source) ? source : (source as Response).url || undefined;
    return eachExternalFile(locations, this.options.externalData, address, this.signal, visit);
  }

  /** Adds one more file to the count. */
  transfer(): Transfer {
    const { signal, progress: sum } = this;
    const report = this.options.onProgress;
    if (!report) return { signal };
    let counted = { loaded: 0, total: 0, unknown: 0 };
    const onProgress = ({ loaded, total }: InferenceSession.Progress): void => {
      const now = { loaded, total: total ?? 0, unknown: total === undefined ? 1 : 0 };
      for (const key of ['loaded', 'total', 'unknown'] as const) sum[key] += now[key] - counted[key];
      counted = now;
      if (!signal.aborted) report({ loaded: sum.loaded, total: sum.unknown ? undefined : sum.total });
    };
    return { signal, onProgress };
  }
}
