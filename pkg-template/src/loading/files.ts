// Reading a file from wherever it is: the network, a Blob, memory, or Node's disk.
import { classOf, isBlob, isBuffer, messageOf, show } from '../support/checks.js';
import { bytesOf } from '../tensor/elements.js';
import { checkStatus, readBody, Receiver, type Transfer } from './body.js';
import { join } from './chunks.js';
import { download } from './download.js';

export type Address = string | URL;
export type FileSource = Address | Blob | Response | ArrayBufferView | ArrayBufferLike;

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

export const isRemote = (address: Address): boolean => !isOnDisk(address) && !/^(blob|data):/i.test(String(address));

export const fetchFile = (address: Address, signal?: AbortSignal): Promise<Response> =>
  naming(address, signal, fetch(address, { signal }).then(checkStatus));

async function readDisk(address: Address, transfer: Transfer): Promise<Uint8Array[]> {
  const file = await nodeFiles()!.open(isPath(address) ? address : new URL(address));
  const receiver = new Receiver(transfer, (await file.stat()).size);
  const { signal } = transfer;
  for await (const bytes of file.createReadStream({ highWaterMark: DISK_CHUNK_BYTES, signal })) receiver.push(bytes);
  return receiver.finish();
}

async function readAddress(address: Address, transfer: Transfer): Promise<Uint8Array[]> {
  if (isOnDisk(address)) return readDisk(address, transfer);
  if (isRemote(address)) return download(toUrl(address).href, transfer);
  return readBody(await fetch(address, { signal: transfer.signal }), transfer);
}

/** What is already in memory is viewed, not copied, and counts for no progress. */
export async function readChunks(source: FileSource, transfer: Transfer): Promise<Uint8Array[]> {
  if (isInMemory(source)) return [viewOf(source)];
  if (isAddress(source)) return naming(source, transfer.signal, readAddress(source, transfer));
  if (!isBlob(source)) return naming(source.url || 'the Response', transfer.signal, readBody(source, transfer));
  const receiver = new Receiver(transfer, source.size);
  const failure = await receiver.drain(new Response(source));
  if (failure) throw new Error(`Could not read the file ${show((source as File).name ?? 'in the Blob')}: ${failure}`);
  return receiver.finish();
}

export const readFile = async (source: FileSource, transfer: Transfer = {}): Promise<Uint8Array> =>
  isInMemory(source) ? viewOf(source) : join(await readChunks(source, transfer));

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
