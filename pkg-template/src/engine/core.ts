// One instance of the wasm. A trap leaves an instance in doubt, so no new work is given to it after one.
import makeGlue from '../../generated/core-factory.js';
import type * as Glue from '../../generated/core.js';
import makeThreadedGlue from '../../generated/threaded-factory.js';
import { InternalError } from '../support/errors.js';
import { type CompilePart, hasThreads, Parts } from './parts.js';
import { Residents } from './resident.js';
import { Helpers, type ThreadRequest } from '../workers/threads.js';
import { ignore } from '../support/waiting.js';
import type { Tensor } from '../types/tensor.js';

export type Exports = typeof Glue;

/** A tensor in plain memory, as it crosses into the core and between threads. */
export interface HostTensor {
  type: Tensor.Type;
  dims: readonly number[];
  data: Tensor.DataType;
}

/** Reads and frees one of the core's tensors. */
export function takeTensor(tensor: Glue.Tensor): HostTensor {
  const record = { type: tensor.type, dims: tensor.dims, data: tensor.data };
  tensor.free();
  return record;
}

/** The core reports bad input as a plain `Error`. These mean that it was stopped part-way. */
const isTrap = (error: unknown): boolean =>
  ['RuntimeError', 'RangeError', 'InternalError'].includes((error as Error | undefined)?.name as string);

export class Core {
  readonly residents: Residents = new Residents(this);
  private hasTrapped = false;
  private successor?: Promise<Core>;

  private constructor(
    readonly module: WebAssembly.Module,
    readonly compilePart: CompilePart,
    readonly memory: WebAssembly.Memory,
    private readonly exports: Exports,
    private readonly parts: Parts,
    private readonly helpers?: Helpers,
  ) {}

  static async instantiate(module: WebAssembly.Module, compilePart: CompilePart): Promise<Core> {
    const isThreaded = hasThreads(module);
    const glue = (isThreaded ? makeThreadedGlue() : makeGlue()) as Exports;
    const raw = await glue.default({ module_or_path: module });
    const [{ memory }, parts] = [raw, new Parts(module, raw, compilePart)];
    return new Core(
      module,
      compilePart,
      memory,
      glue,
      parts,
      isThreaded ? new Helpers(module, memory, glue.closePool) : undefined,
    );
  }

  /** Adds these parts to this instance, unless it has them. A complete build has all. */
  async load(parts: readonly string[]): Promise<void> {
    await Promise.all(parts.map((name) => this.parts.load(name)));
  }

  /** Ends the helper threads, which would otherwise keep the memory alive. */
  stop(): void {
    this.helpers?.stop();
    void this.successor?.then((core) => core.stop(), ignore);
  }

  get isThreaded(): boolean {
    return this.helpers !== undefined;
  }

  /** Applies to all sessions of this instance. Gives the reason if a helper does not start. */
  async useThreads(request: ThreadRequest): Promise<string | undefined> {
    if (!this.helpers) return undefined;
    this.call(({ setThreads }) => setThreads(request.count));
    return this.helpers.grow(request);
  }

  /** This instance, or a new one if this one has trapped. */
  async healthy(): Promise<Core> {
    if (!this.hasTrapped) return this;
    this.successor ??= Core.instantiate(this.module, this.compilePart);
    const successor = await this.successor.catch((error: unknown) => {
      this.successor = undefined;
      throw error;
    });
    return successor.healthy();
  }

  /** Every call into the wasm goes through here. */
  call<T>(work: (exports: Exports) => T): T {
    try {
      return work(this.exports);
    } catch (error) {
      if (!isTrap(error)) throw error;
      this.hasTrapped = true;
      // They may still be working on what the caller is about to free.
      this.helpers?.stop();
      throw new InternalError(error, this.takePanic());
    }
  }

  /** A panic's trap says only "unreachable". After another kind, the instance may be past answering. */
  private takePanic(): string | undefined {
    try {
      return this.exports.takePanic();
    } catch {
      return undefined;
    }
  }
}
