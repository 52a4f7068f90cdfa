// A model on its way in: its files, read once however many providers try them, with one count of progress over all.
import type { ModelFiles } from '../engine/types.js';
import { checkAttached, classOf, isBlob, isBuffer, isCount, messageOf, show, wrong } from '../support/checks.js';
import type { Log } from '../support/log.js';
import type { InferenceSession } from '../types/session.js';
import type { Transfer } from './body.js';
import { ModelCache } from './cache.js';
import { type FileBytes, join } from './chunks.js';
import { eachExternalFile } from './external-data.js';
import { type Address, type FileSource, isAddress, isInMemory } from './files.js';
import { ModelFile, type Reading } from './model-file.js';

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

/** How the core says that a file is not what it should be, unlike a model that it cannot run. */
const BAD_FILE = /truncated|corrupt|not an ONNX model|holds no weights|file is empty/;

export class Model implements ModelFiles, Reading {
  readonly cache: ModelCache | undefined;
  private readonly file: ModelFile;
  private readonly externalFiles = new Map<string, ModelFile>();
  private readonly address: Address | undefined;
  private readonly fetch: Transfer['fetch'];
  private readonly progress = { loaded: 0, total: 0, unknown: 0 };

  /**
   * `source` and `options` hold the caller's bytes, and are let go once the session is made.
   * @param signal Ends every download if the session cannot be made.
   */
  constructor(
    private source: FileSource | undefined,
    private options: InferenceSession.SessionOptions,
    readonly mayReread: boolean,
    readonly signal: AbortSignal,
    log: Log,
  ) {
    this.address = isAddress(source) ? source : (source as Response).url || undefined;
    this.cache = options.cache ? new ModelCache(options.cache, log.warn.bind(log)) : undefined;
    this.fetch = options.fetch;
    this.file = new ModelFile(source, this);
  }

  /** The caller's bytes are read where they lie, and may be given away during any wait. */
  checkAttached(): void {
    checkAttached('The model', this.source);
    for (const entry of this.options.externalData ?? []) {
      if (typeof entry !== 'string') checkAttached(`The external data file ${show(entry.path)}`, entry.data);
    }
  }

  main(): Promise<FileBytes> {
    return this.file.read();
  }

  async external(locations: readonly string[]): Promise<Map<string, FileBytes>> {
    const { externalFiles: known, options } = this;
    const files = new Map<string, FileBytes>();
    if (!this.source) {
      for (const [location, file] of known) files.set(location, await file.read());
      return files;
    }
    await eachExternalFile(locations, options.externalData, this.address, this.signal, async (location, ...from) => {
      if (!known.has(location)) known.set(location, new ModelFile(from[0], this, from[1], this.file));
      files.set(location, await known.get(location)!.read());
    });
    return files;
  }

  /** What a registered backend is given. It may know how to use an address that we could not read. */
  async addressOrBytes(): Promise<string | Uint8Array> {
    if (isAddress(this.source) && !this.cache && !this.fetch) return String(this.source);
    const { chunks, isOwned } = await this.main();
    return isOwned ? join(chunks) : chunks[0];
  }

  /** Once the session is made. If it `keeps` its files, they can be read again. */
  settle(keeps: boolean): void {
    [this.source, this.options] = [undefined, {}];
    for (const file of [this.file, ...this.externalFiles.values()]) file.settle(keeps);
  }

  /** Once the session has failed: an error page that was served as a file must not stay in the cache. */
  async abandon(error: unknown): Promise<void> {
    if (BAD_FILE.test(messageOf(error))) await this.cache?.discard();
  }

  /** Adds one more file to the count. */
  transfer(): Transfer {
    const { signal, fetch, progress: sum } = this;
    const report = this.options.onProgress;
    if (!report) return { signal, fetch };
    let counted = { loaded: 0, total: 0, unknown: 0 };
    const onProgress = ({ loaded, total }: InferenceSession.Progress): void => {
      const now = { loaded, total: total ?? 0, unknown: total === undefined ? 1 : 0 };
      for (const key of ['loaded', 'total', 'unknown'] as const) sum[key] += now[key] - counted[key];
      counted = now;
      if (!signal.aborted) report({ loaded: sum.loaded, total: sum.unknown ? undefined : sum.total });
    };
    return { signal, fetch, onProgress };
  }
}
