// Models in Cache Storage. An entry is a whole file under the URL that the caller gave, with the headers below.
import { messageOf, show } from '../support/checks.js';
import { ignore } from '../support/waiting.js';
import { readBody, type Transfer } from './body.js';
import { lengthOf } from './chunks.js';

const DEFAULT_NAME = 'weft-onnx-1';
/** The version of an entry's format. An entry that an app put there itself has none, and is read the same way. */
const FORMAT = ['weft-format', '1'] as const;
/** Names one download of a model: its URL and a random number. Its external data carries the same. */
const STAMP = 'weft-download';

export interface Entry {
  chunks: Uint8Array[];
  stamp: string | undefined;
}

export const newStamp = (url: string): string => `${Math.random().toString(36).slice(2)} ${url}`;

/** Weights that came with an earlier download of this very model may be of another version. */
const isStale = (stamp: string | undefined, model: string | undefined): boolean =>
  stamp !== model && stamp !== undefined && stamp.split(' ')[1] === model?.split(' ')[1];

export class ModelCache {
  private opening?: Promise<Cache | undefined>;
  private readonly name: string;
  private readonly used = new Set<string>();

  constructor(
    name: true | string,
    private readonly warn: (message: string) => void,
  ) {
    this.name = name === true ? DEFAULT_NAME : name;
  }

  /** `model` is the stamp of the model that the file belongs to, if it is external data. */
  async read(url: string, transfer: Transfer, model?: string): Promise<Entry | undefined> {
    this.used.add(url);
    try {
      const response = await (await this.open())?.match(url);
      if (response?.status !== 200 || (response.headers.get(FORMAT[0]) ?? FORMAT[1]) !== FORMAT[1]) return undefined;
      const stamp = response.headers.get(STAMP) ?? undefined;
      if (isStale(stamp, model)) return undefined;
      const chunks = await readBody(response, transfer);
      const isWhole = !stamp || lengthOf(chunks) === Number(response.headers.get('content-length'));
      return isWhole ? { chunks, stamp } : undefined;
    } catch (error) {
      transfer.signal?.throwIfAborted();
      this.warn(`The cached ${show(url)} cannot be read, so it is downloaded: ${messageOf(error)}`);
      return undefined;
    }
  }

  /** The store takes an entry whole or not at all. */
  async write(url: string, { chunks, stamp = newStamp(url) }: Entry): Promise<void> {
    const cache = await this.open();
    // A stream, since a Blob would count against a smaller store, and one copy at a time, since the store may keep it.
    const rest = chunks.values();
    const body = new ReadableStream<Uint8Array>({
      pull(stream) {
        const { value } = rest.next();
        return value ? stream.enqueue(value.slice()) : stream.close();
      },
    });
    const headers = { [FORMAT[0]]: FORMAT[1], [STAMP]: stamp, 'content-length': `${lengthOf(chunks)}` };
    await cache?.put(url, new Response(body, { headers })).catch((error: unknown) => {
      this.warn(`${show(url)} is not cached: ${messageOf(error)}`);
    });
  }

  /** Deletes what this model read or wrote. */
  async discard(): Promise<void> {
    const cache = await this.opening;
    for (const url of this.used) await cache?.delete(url).catch(ignore);
  }

  private open(): Promise<Cache | undefined> {
    const open = async () => {
      if (!globalThis.caches) throw new Error('there is no Cache Storage here; in a browser it needs HTTPS');
      return caches.open(this.name);
    };
    const lack = (error: unknown) => void this.warn(`The model is not cached: ${messageOf(error)}`);
    return (this.opening ??= open().catch(lack));
  }
}
