// A result on a device. It gets a resource of the caller's own only when that is asked for, so one that is only fed
// back is never copied.
import { toStorage } from '../tensor/elements.js';
import type { DeviceLocation } from '../tensor/tensor.js';
import type { Tensor } from '../types/tensor.js';
import type { Core, HostTensor } from './core.js';
import { Finalizer } from './resident.js';
import { finish } from './task.js';

interface Handle {
  readonly core: Core;
  readonly key: number;
  resource?: unknown;
}

/** The caller may have kept the resource alone, so that is left to the collector. */
const dropped =
  Finalizer &&
  new Finalizer<Handle>(({ core, key, resource }) => {
    core.call(({ freeOutput }) => freeOutput(key, resource !== undefined));
  });

export class DeviceResult {
  private readonly handle: Handle;

  constructor(
    core: Core,
    key: number,
    readonly location: DeviceLocation,
    private readonly stored: Omit<HostTensor, 'data'>,
  ) {
    this.handle = { core, key };
    dropped?.register(this, this.handle, this);
  }

  get resource(): unknown {
    const { handle } = this;
    return (handle.resource ??= handle.core.call(({ exportOutput }) => exportOutput(handle.key)));
  }

  /** What `core` knows it by, unless the caller may have written to it, or has assigned another type or dims. */
  keyFor(core: Core, { type, dims }: Omit<HostTensor, 'data'>): number | undefined {
    const { handle, stored } = this;
    const isSame = type === stored.type && String(dims) === String(stored.dims);
    return isSame && handle.core === core && handle.resource === undefined ? handle.key : undefined;
  }

  async download(): Promise<Tensor.DataType> {
    const { core, key } = this.handle;
    const started = core.call(({ downloadOutput }) => downloadOutput(key));
    return toStorage(this.stored.type, (await finish<HostTensor>(core, started)).data);
  }

  dispose(): void {
    dropped?.unregister(this);
    this.handle.core.call(({ freeOutput }) => freeOutput(this.handle.key, false));
  }
}
