// Reading the body of a response.
import { messageOf } from '../support/checks.js';
import { ignore } from '../support/waiting.js';
import type { InferenceSession } from '../types/session.js';
import { Chunks } from './chunks.js';

export interface Transfer {
  signal?: AbortSignal;
  onProgress?: (progress: InferenceSession.Progress) => void;
  fetch?: InferenceSession.Fetch;
}

/** A compressed response declares the length on the wire, which says nothing about the bytes that arrive. */
export const declaredLength = ({ headers }: Response): number | undefined =>
  headers.has('content-encoding') ? undefined : Number(headers.get('content-length')) || undefined;

/** What has arrived of one file, perhaps in several responses. */
export class Receiver {
  private readonly chunks = new Chunks();

  constructor(
    private readonly transfer: Transfer,
    readonly total?: number,
  ) {}

  get loaded(): number {
    return this.chunks.length;
  }

  push(bytes: Uint8Array): void {
    this.chunks.push(bytes);
    const { loaded, total } = this;
    // Another origin's encoding is hidden, so a length can turn out to be wrong.
    if (loaded !== total) this.transfer.onProgress?.({ loaded, total: total && loaded < total ? total : undefined });
  }

  /** Reads a body to its end. Gives the cause if it breaks off. */
  async drain({ body }: Response): Promise<string | undefined> {
    if (!body) return undefined;
    const [reader, { signal }] = [body.getReader(), this.transfer];
    const cancel = () => void reader.cancel().catch(ignore);
    signal?.addEventListener('abort', cancel);
    try {
      for (;;) {
        signal?.throwIfAborted();
        const next = await reader.read().catch(messageOf);
        signal?.throwIfAborted();
        if (typeof next === 'string') return next || 'it broke off';
        if (next.done) return undefined;
        this.push(next.value);
      }
    } finally {
      signal?.removeEventListener('abort', cancel);
      cancel();
    }
  }

  finish(): Uint8Array[] {
    this.transfer.onProgress?.({ loaded: this.loaded, total: this.loaded });
    return this.chunks.finish();
  }
}

export class StatusError extends Error {
  readonly status: number;

  constructor({ status, statusText }: Response) {
    super(`status ${status} ${statusText}`.trim());
    this.status = status;
  }
}

export function checkStatus(response: Response): Response {
  if (response.ok) return response;
  response.body?.cancel().catch(ignore);
  throw new StatusError(response);
}

export class CutError extends Error {
  constructor({ loaded, total }: Receiver, cause: string) {
    super(`the download was cut after ${loaded}${total ? ` of ${total}` : ''} bytes (${cause})`);
  }
}

/** The whole body of a response that cannot be asked for again. */
export async function readBody(response: Response, transfer: Transfer): Promise<Uint8Array[]> {
  const receiver = new Receiver(transfer, declaredLength(checkStatus(response)));
  const cut = await receiver.drain(response);
  if (cut) throw new CutError(receiver, cut);
  return receiver.finish();
}
