// One of a model's files. Its bytes are used up by loading, and read again if a device is lost or declines late.
import { classOf, isDetached, show } from '../support/checks.js';
import { copyOf } from '../tensor/elements.js';
import { StatusError, type Transfer } from './body.js';
import { type ModelCache, newStamp } from './cache.js';
import { digestOf, type FileBytes, lengthOf } from './chunks.js';
import { type Address, type FileSource, isAddress, isInMemory, isRemote, readChunks, toUrl, viewOf } from './files.js';

/** Browsers keep all Blobs within 2 GB, and within much less on a phone. */
const MAX_BLOB_BYTES = 2 ** 31 - 1;

/** What the files of one model share. */
export interface Reading {
  transfer(): Transfer;
  cache: ModelCache | undefined;
  /** Whether a file may be wanted twice. */
  mayReread: boolean;
}

/** A browser may keep a Blob on disk, and the caller cannot change it. One that did not fit fails when it is read. */
function blobOf(chunks: Uint8Array[]): Blob | undefined {
  if (lengthOf(chunks) > MAX_BLOB_BYTES) return undefined;
  const unshared = chunks.map((chunk) => (classOf(chunk.buffer) === 'ArrayBuffer' ? chunk : copyOf(chunk)));
  return new Blob(unshared as Uint8Array<ArrayBuffer>[]);
}

/** An object URL is usually revoked once the session is made. */
const isFleeting = (source: FileSource): boolean =>
  isAddress(source) ? /^blob:/i.test(String(source)) : classOf(source) === 'Response';

const NO_COPY =
  'the browser had no room for a copy of its bytes. A model that is loaded from a URL or a File needs none';

export class ModelFile {
  /** Of the download that the cache holds. */
  stamp?: string;
  private loading?: Promise<Uint8Array[]>;
  private digest?: string;
  private isCopy = false;
  private isSettled = false;

  /**
   * @param signed Where to ask if `source` is refused.
   * @param model The file that this is external data of.
   */
  constructor(
    private source: FileSource | undefined,
    private readonly reading: Reading,
    private readonly signed?: Address,
    private readonly model?: ModelFile,
  ) {}

  async read(): Promise<FileBytes> {
    if (isInMemory(this.source)) return { chunks: [viewOf(this.source)], isOwned: false };
    let chunks = await this.loading;
    if (!chunks || chunks.some(isDetached)) {
      const loading = this.load();
      this.loading = this.isSettled ? undefined : loading;
      chunks = await loading;
    }
    return { chunks, isOwned: true };
  }

  /** Once the session is made: lets go of the bytes, the caller's too. If it `keeps` the file, that can be read again. */
  settle(keeps: boolean): void {
    [this.loading, this.isSettled] = [undefined, true];
    if (!keeps) this.source = undefined;
    else if (isInMemory(this.source)) this.keepCopy([viewOf(this.source)]);
  }

  private keepCopy(chunks: Uint8Array[]): void {
    [this.source, this.isCopy] = [blobOf(chunks), true];
  }

  private async load(): Promise<Uint8Array[]> {
    const { source, reading } = this;
    if (source === undefined) throw new Error(NO_COPY);
    const chunks = await this.fetch(source, reading.transfer()).catch((cause: unknown) => {
      throw this.isCopy ? new Error(NO_COPY, { cause }) : cause;
    });
    if (!reading.mayReread) return chunks;
    if (isFleeting(source)) {
      this.keepCopy(chunks);
    } else if (isAddress(source)) {
      const digest = digestOf(chunks);
      if ((this.digest ??= digest) !== digest) {
        throw new Error(`${show(String(source))} has changed since the session was made: create it again`);
      }
    }
    return chunks;
  }

  private async fetch(source: FileSource, transfer: Transfer): Promise<Uint8Array[]> {
    const { cache } = this.reading;
    if (!cache || !isAddress(source) || !isRemote(source)) return this.request(source, transfer);
    // With the model's query, so that `?v=2` renews its external data too.
    const url = toUrl(this.signed ?? source).href.replace(/#.*/, '');
    const found = await cache.read(url, transfer, this.model?.stamp);
    const chunks = found?.chunks ?? (await this.request(source, transfer));
    this.stamp = found ? found.stamp : (this.model?.stamp ?? newStamp(url));
    if (!found) await cache.write(url, { chunks, stamp: this.stamp });
    return chunks;
  }

  private request(source: FileSource, transfer: Transfer): Promise<Uint8Array[]> {
    return readChunks(source, transfer).catch((error: Error) => {
      // A refusal from another origin often lacks the headers that would let its status be seen.
      const isRefused = error?.cause instanceof StatusError || error?.cause instanceof TypeError;
      if (!this.signed || !isRefused) throw error;
      return readChunks(this.signed, transfer).catch((second: Error) => {
        throw second?.cause instanceof StatusError && error.cause instanceof StatusError ? error : second;
      });
    });
  }
}
