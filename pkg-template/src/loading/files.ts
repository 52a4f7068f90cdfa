// Reading a file from wherever it is: the network, a Blob, memory, or Node's disk.
import { classOf, isBlob, isBuffer, messageOf, show } from '../support/checks.js';
import { bytesOf } from '../tensor/elements.js';
import type { InferenceSession } from '../types/session.js';

export type Address = string | URL;
export type FileSource = Address | Blob | Response | ArrayBufferView | ArrayBufferLike;

export interface Transfer {
  signal?: AbortSignal;
  onProgress?: (progress: InferenceSession.Progress) => void;
}

const DISK_CHUNK_BYTES = 1 << 20;

/**
 * Asked for at run time, since bundlers for the browser stumble over an import of it, and Parcel over a bare `process`.
 * Electron's pages use URLs.
 */
function nodeFiles(): typeof import('node:fs/promises') | undefined {
  const process = globalThis.process as (NodeJS.Process & { type?: string }) | undefined;
  return process?.type === 'renderer' ? undefined : process?.getBuiltinModule?.('node:fs/promises');
}

export const isNode = (): boolean => nodeFiles() !== undefined;

export const isAddress = (source: unknown): source is Address =>
  typeof source === 'string' || classOf(source) === 'URL';

export const isPath = (address: Address): boolean => isNode() && !/^(https?|file|data|blob):/i.test(String(address));

/** An absolute URL. A worker made from a Blob has no folder, so only its origin serves as the base. */
export function toUrl(address: Address): URL {
  if (isPath(address)) return globalThis.process.getBuiltinModule('node:url').pathToFileURL(String(address));
  const base = isNode() ? undefined : (globalThis.document?.baseURI ?? globalThis.location?.href);
  return new URL(address, base?.replace(/^blob:(?=\w+:)/, ''));
}

export const isInMemory = (source: unknown): source is ArrayBufferView | ArrayBufferLike =>
  ArrayBuffer.isView(source) || isBuffer(source);

export const viewOf = (source: ArrayBufferView | ArrayBufferLike): Uint8Array =>
  ArrayBuffer.isView(source) ? bytesOf(source) : new Uint8Array(source);

const isOnDisk = (address: Address): boolean => isPath(address) || (isNode() && String(address).startsWith('file:'));

/** Names the file in a failure, unless the caller cancelled. */
async function naming<T>(address: Address, signal: AbortSignal | undefined, reading: Promise<T>): Promise<T> {
  try {
    return await reading;
  } catch (cause) {
    signal?.throwIfAborted();
    throw new Error(`Could not load ${show(String(address))}: ${messageOf(cause)}`, { cause });
  }
}

function checkStatus(address: Address, response: Response): Response {
  if (response.ok) return response;
  throw new Error(`Could not load ${show(String(address))}: status ${response.status} ${response.statusText}`.trim());
}

export const fetchFile = async (address: Address, signal?: AbortSignal): Promise<Response> =>
  checkStatus(address, await naming(address, signal, fetch(address, { signal })));

/** A compressed response declares the length on the wire, which says nothing about the bytes that arrive. */
const declaredLength = ({ headers }: Response): number | undefined =>
  headers.has('content-encoding') ? undefined : Number(headers.get('content-length')) || undefined;

type Sink = (chunk: Uint8Array) => void;

/** Gives the number of bytes. */
async function drain(response: Response, transfer: Transfer, sink: Sink): Promise<number> {
  if (!response.body) return 0;
  const [reader, total] = [response.body.getReader(), declaredLength(response)];
  const cancel = () => void reader.cancel().catch(() => undefined);
  transfer.signal?.addEventListener('abort', cancel);
  try {
    let loaded = 0;
    for (let next = await reader.read(); !next.done; next = await reader.read()) {
      sink(next.value);
      loaded += next.value.length;
      // Another origin's encoding is hidden, so a length can turn out to be wrong.
      if (loaded !== total) transfer.onProgress?.({ loaded, total: total && loaded < total ? total : undefined });
    }
    transfer.signal?.throwIfAborted();
    return loaded;
  } finally {
    transfer.signal?.removeEventListener('abort', cancel);
    cancel();
  }
}

async function stream(source: Address | Blob | Response, transfer: Transfer, sink: Sink): Promise<number> {
  const { signal } = transfer;
  if (isBlob(source))
    return drain(new Response(source, { headers: { 'content-length': `${source.size}` } }), transfer, sink);
  if (isAddress(source) && isOnDisk(source)) {
    const read = async () => {
      const file = await nodeFiles()!.open(isPath(source) ? source : new URL(source));
      const chunks = file.createReadStream({ highWaterMark: DISK_CHUNK_BYTES, signal });
      for await (const chunk of chunks) sink(bytesOf(chunk));
      return chunks.bytesRead;
    };
    return naming(source, signal, read());
  }
  const address = isAddress(source) ? source : source.url || 'the Response';
  const response = isAddress(source) ? await fetchFile(source, signal) : checkStatus(address, source);
  return naming(address, signal, drain(response, transfer, sink));
}

/** Hands over a file's bytes as they arrive. */
export async function streamFile(source: Address | Blob | Response, transfer: Transfer, sink: Sink): Promise<void> {
  const loaded = await stream(source, transfer, sink);
  transfer.onProgress?.({ loaded, total: loaded });
}

/** The bytes of a file. What is already in memory is viewed, not copied, and counts for no progress. */
export async function readFile(source: FileSource, transfer: Transfer = {}): Promise<Uint8Array> {
  if (isInMemory(source)) return viewOf(source);
  const chunks: Uint8Array[] = [];
  await streamFile(source, transfer, (chunk) => chunks.push(chunk));
  const bytes = new Uint8Array(chunks.reduce((size, chunk) => size + chunk.length, 0));
  // From the end, so that each chunk can be freed once it is copied.
  for (let [end, chunk] = [bytes.length, chunks.pop()]; chunk; chunk = chunks.pop())
    bytes.set(chunk, (end -= chunk.length));
  return bytes;
}

export const compileBytes = (bytes: Uint8Array): Promise<WebAssembly.Module> =>
  WebAssembly.compile(bytes as Uint8Array<ArrayBuffer>);

/** Compiles while downloading, which browsers do only for a server that sends the right type. */
export async function compileFile(address: Address, signal?: AbortSignal): Promise<WebAssembly.Module> {
  if (isOnDisk(address)) return compileBytes(await readFile(address, { signal }));
  const response = await fetchFile(address, signal);
  const isTyped = response.headers.get('content-type') === 'application/wasm';
  const compiling = isTyped ? WebAssembly.compileStreaming(response) : readFile(response).then(compileBytes);
  return naming(address, signal, compiling);
}
