// Calls between the page and its worker. Each side offers functions and calls the other's.
import { messageOf } from '../support/checks.js';
import type * as Types from '../engine/types.js';
import type { FileBytes } from '../loading/chunks.js';
import type { InferenceSession } from '../types/session.js';
import type { ThreadRequest } from './threads.js';

/** A model is known to both sides by a number that the page chooses. */
export interface WorkerSide {
  start(module: WebAssembly.Module): Promise<{ timeOrigin: number }>;
  useThreads(request: ThreadRequest): Promise<string | undefined>;
  openDevices(model: number, configs: Types.DeviceConfig[], flags: object): Promise<void>;
  open(model: number, options: Types.EngineOptions): Promise<Types.Loaded>;
  run(model: number, job: Types.Job): Promise<Types.Outcome>;
  findDifference(model: number, job: Types.Comparison): Promise<InferenceSession.Difference | null>;
  memoryUsage(model: number): Promise<InferenceSession.MemoryUsage>;
  cancel(model: number): void;
  release(model: number): void;
}

export interface PageSide {
  compilePart(name: string): Promise<WebAssembly.Module>;
  readMain(model: number): Promise<FileBytes>;
  readExternal(model: number, locations: string[]): Promise<Map<string, FileBytes>>;
}

type Side<T> = Record<keyof T, (...args: never[]) => unknown>;

type Message =
  { id: number; method: string; args: unknown[] } | { id: number; result: unknown } | { id: number; error: unknown };

interface Port {
  postMessage(message: Message, transfer: ArrayBuffer[]): void;
  onmessage: ((event: MessageEvent<Message>) => void) | null;
}

/** The buffers of every typed array in a message. They are moved, so a sender copies what is not its to give. */
function buffersIn(value: unknown, found = new Set<ArrayBufferLike>()): Set<ArrayBufferLike> {
  if (ArrayBuffer.isView(value)) return found.add(value.buffer);
  if (typeof value !== 'object' || value === null) return found;
  for (const part of value instanceof Map ? value.values() : Object.values(value)) buffersIn(part, found);
  return found;
}

export class Channel<Theirs extends Side<Theirs>, Ours extends Side<Ours>> {
  private readonly waiting = new Map<number, { resolve(result: unknown): void; reject(error: unknown): void }>();
  private nextId = 0;
  private failure?: Error;

  /** @param onWaiting Told whether any call is still open. */
  constructor(
    private readonly port: Port,
    private readonly ours: Ours,
    private readonly onWaiting?: (isWaiting: boolean) => void,
  ) {
    port.onmessage = ({ data }) => void ('method' in data ? this.answer(data) : this.settle(data));
  }

  call<Name extends keyof Theirs & string>(
    method: Name,
    ...args: Parameters<Theirs[Name]>
  ): Promise<Awaited<ReturnType<Theirs[Name]>>> {
    return new Promise((resolve, reject) => {
      if (this.failure) throw this.failure;
      const id = this.nextId++;
      this.send({ id, method, args });
      this.waiting.set(id, { resolve, reject });
      this.onWaiting?.(true);
    });
  }

  /** Fails every call, open or future. */
  close(failure: Error): void {
    this.failure = failure;
    for (const { reject } of this.waiting.values()) reject(failure);
    this.waiting.clear();
  }

  private send(message: Message): void {
    this.port.postMessage(message, [...buffersIn(message)] as ArrayBuffer[]);
  }

  private async answer({ id, method, args }: { id: number; method: string; args: unknown[] }): Promise<void> {
    try {
      this.send({ id, result: await this.ours[method as keyof Ours](...(args as never[])) });
    } catch (error) {
      // What was thrown, or its cause, may not survive cloning.
      this.send({ id, error: new Error(messageOf(error)) });
    }
  }

  private settle(answer: { id: number; result?: unknown; error?: unknown }): void {
    const call = this.waiting.get(answer.id);
    this.waiting.delete(answer.id);
    this.onWaiting?.(this.waiting.size > 0);
    if ('error' in answer) call?.reject(answer.error);
    else call?.resolve(answer.result);
  }
}
