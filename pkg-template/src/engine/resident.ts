// Results that stay in wasm memory until they are read, so that one which is only fed back is never copied.
//
// Callers drop results without disposing of them, and finalizers run late or, in a loop that never yields, not at all.
// So only what each session's latest run used is sure to stay. Beyond a budget the rest is copied out, oldest first.
import type { Core, HostTensor } from './core.js';
import { fromBytes } from '../tensor/elements.js';
import type { Tensor } from '../types/tensor.js';

/** Bytes of results that no session's latest run used. */
const BUDGET = 16 * 2 ** 20;

/** Some edge runtimes have none, and there the budget does all the work. */
export const Finalizer = globalThis.FinalizationRegistry as FinalizationRegistryConstructor | undefined;

/** How the core names a result: its `bytes` are equal shares from the start of each of its storage's `runs`. */
export interface Stored extends Omit<HostTensor, 'data'> {
  storage: number;
  bytes: number;
  runs: number;
}

/** Memory that results share: the steps of one KV cache, or an input that was passed through. */
class Storage {
  /** Of its longest result. */
  bytes = 0;
  results = 0;
  /** The sessions whose latest run used it. */
  users = 0;
  evicted?: Uint8Array;

  constructor(
    /** Gone once it is evicted, so that a result which is kept does not keep the instance. */
    public home: Residents | undefined,
    readonly key: number,
    readonly runs: number,
    /** Unlike a key, never used again. */
    readonly id: number,
  ) {}

  read(bytes: number): Uint8Array {
    const { evicted, runs } = this;
    if (!evicted) return this.home!.core.call(({ readStorage }) => readStorage(this.key, bytes));
    if (this.results === 1 && bytes === evicted.length) return evicted;
    const [copy, run, stride] = [new Uint8Array(bytes), bytes / runs, evicted.length / runs];
    for (let at = 0; at < runs; at++) copy.set(evicted.subarray(at * stride, at * stride + run), at * run);
    return copy;
  }

  leave(): void {
    if (--this.results === 0) this.home?.free(this);
  }
}

/** The data of one tensor. Once it has been read the caller may write to it, so from then on the array is the truth. */
export class Resident {
  private array?: Tensor.DataType;
  private storage?: Storage;

  constructor(
    storage: Storage,
    readonly stored: Stored,
  ) {
    this.storage = storage;
    storage.results++;
    storage.home?.dropped?.register(this, storage.id, this);
  }

  get data(): Tensor.DataType | undefined {
    const { type, bytes } = this.stored;
    if (this.storage) this.data = fromBytes(type as Tensor.CpuPinnedDataTypes, this.storage.read(bytes));
    return this.array;
  }

  set data(array: Tensor.DataType | undefined) {
    const { storage } = this;
    [this.array, this.storage] = [array, undefined];
    storage?.home?.dropped?.unregister(this);
    storage?.leave();
  }

  get isUnread(): boolean {
    return this.storage !== undefined;
  }

  /** The same value, whatever later happens to this one. It must be unread. */
  share(): Resident {
    return new Resident(this.storage!, this.stored);
  }

  /** Its storage, if that is in `home` and the caller has assigned no other type or dims. */
  storageFor(home: Residents, { type, dims }: Omit<HostTensor, 'data'>): Storage | undefined {
    const { storage, stored } = this;
    const isSame = type === stored.type && Array.isArray(dims) && dims.length === stored.dims.length;
    const isHere = storage?.home === home;
    return isHere && isSame && stored.dims.every((length, axis) => length === dims[axis]) ? storage : undefined;
  }
}

/** A feed or a result whose data may still be in wasm memory. */
export interface Held extends Omit<HostTensor, 'data'> {
  resident: Resident;
}

/** Those that hold any storage. */
const inUse = new Set<Residents>();

/** The storages in one instance of the wasm. */
export class Residents {
  /** Is told an id, since holding the storage itself would keep its evicted bytes until the finalizer ran. */
  readonly dropped = Finalizer && new Finalizer<number>((id) => this.byId.get(id)?.leave());
  private readonly byId = new Map<number, Storage>();
  private readonly byKey = new Map<number, Storage>();
  /** Those without users, oldest first. */
  private readonly idle = new Set<Storage>();
  private idleBytes = 0;
  private nextId = 0;

  constructor(readonly core: Core) {}

  /** Copies out every unread result. */
  static evictAll(): void {
    for (const home of [...inUse]) for (const storage of [...home.byId.values()]) home.evict(storage);
  }

  find({ storage: key, runs }: Stored): Storage {
    const storage = this.byKey.get(key) ?? new Storage(this, key, runs, this.nextId++);
    inUse.add(this);
    this.byKey.set(key, storage);
    this.byId.set(storage.id, storage);
    return storage;
  }

  use(storage: Storage): void {
    storage.users++;
    if (this.idle.delete(storage)) this.idleBytes -= storage.bytes;
  }

  /** Ends a use of each of `storages`, and evicts what is then beyond the budget. */
  retire(storages: Storage[]): void {
    for (const storage of storages) {
      if (--storage.users > 0 || !this.byId.has(storage.id)) continue;
      this.idle.add(storage);
      this.idleBytes += storage.bytes;
    }
    this.trim(BUDGET);
  }

  trim(budget: number): void {
    for (const oldest of this.idle) {
      if (this.idleBytes <= budget) break;
      this.evict(oldest);
    }
  }

  free(storage: Storage): void {
    if (!this.byId.delete(storage.id)) return;
    this.byKey.delete(storage.key);
    if (this.idle.delete(storage)) this.idleBytes -= storage.bytes;
    if (this.byId.size === 0) inUse.delete(this);
    this.core.call(({ freeStorage }) => freeStorage(storage.key));
  }

  private evict(storage: Storage): void {
    storage.evicted = this.core.call(({ readStorage }) => readStorage(storage.key, storage.bytes));
    storage.home = undefined;
    this.free(storage);
  }
}

/** The storages that one session's latest run was fed or gave. */
export class WorkingSet {
  private storages: Storage[] = [];

  constructor(private readonly home: Residents) {}

  /** Starts a run: makes room before it allocates, and gives its feeds as the core takes them. */
  admit<Other extends object>(feeds: (Other | Held)[]): (Other | HostTensor | Stored)[] {
    const earlier = this.storages;
    this.storages = [];
    try {
      return feeds.map((feed) => {
        if (!('resident' in feed)) return feed;
        const storage = feed.resident.storageFor(this.home, feed);
        if (!storage) return { type: feed.type, dims: feed.dims, data: feed.resident.data! };
        this.add(storage);
        return feed.resident.stored;
      });
    } finally {
      if (earlier.length > 0) this.home.retire(earlier);
    }
  }

  adopt(stored: Stored): Held {
    const storage = this.home.find(stored);
    this.add(storage);
    storage.bytes = Math.max(storage.bytes, stored.bytes);
    return { type: stored.type, dims: [...stored.dims], resident: new Resident(storage, stored) };
  }

  /** Ends the session. An unread result left among its freed weights would cut the room for the next model's in two. */
  clear(): void {
    this.admit([]);
    this.home.trim(0);
  }

  private add(storage: Storage): void {
    this.home.use(storage);
    this.storages.push(storage);
  }
}
