// The public Tensor: a plain record, because callers make tensors before any wasm has loaded.
import { checkCallback, checkChoice, isCount, isObject, show, wrong } from '../support/checks.js';
import * as elements from './elements.js';
import { readImage } from './from-image.js';
import { pageLog } from '../support/log.js';
import type { DeviceResult } from '../engine/device-result.js';
import type { Held, Resident } from '../engine/resident.js';
import type { Kept } from '../engine/types.js';
import { toDataURL, toImageData } from './to-image.js';
import type { ImageSource, TensorFromUrlOptions, TensorToImageDataOptions } from '../types/image.js';
import type { Tensor, TensorFromTextureOptions } from '../types/tensor.js';

type Download = () => Promise<Tensor.DataType>;

interface DeviceOptions {
  dims: readonly number[];
  dataType?: Tensor.Type;
  download?: Download;
  dispose?: () => void;
}

const GPU_TYPES: Tensor.Type[] = ['float32', 'float16', 'int32', 'int64', 'uint32', 'uint8', 'bool', 'int4', 'uint4'];

/** For each place on a device: the member that gives its resource, and the types that it can hold. */
export const DEVICES = {
  'gpu-buffer': { member: 'gpuBuffer', resource: 'a GPUBuffer', types: GPU_TYPES },
  'ml-tensor': { member: 'mlTensor', resource: 'an MLTensor', types: [...GPU_TYPES, 'int8', 'uint64'] },
  texture: { member: 'texture', resource: 'a WebGLTexture', types: ['float32'] },
} as const;

export type DeviceLocation = keyof typeof DEVICES;

/** The constructor's third form, which onnxruntime's backends use to make tensors outside plain memory. */
interface Placement extends Partial<Record<'data' | 'gpuBuffer' | 'mlTensor' | 'texture', unknown>>, DeviceOptions {
  location: 'cpu-pinned' | DeviceLocation;
  type: Tensor.Type;
}

interface OnDevice {
  readonly location: DeviceLocation;
  /** Functions, so that no framework wraps what they give in a Proxy. */
  resource(): unknown;
  result?(): DeviceResult;
  readonly download?: Download;
  readonly dispose?: () => void;
  downloading?: Promise<Tensor.DataType>;
}

export const isDeviceLocation = (location: unknown): location is DeviceLocation =>
  location === 'gpu-buffer' || location === 'ml-tensor' || location === 'texture';

function fromDevice(location: DeviceLocation, resource: unknown, options: DeviceOptions): TensorRecord {
  if (!isObject(options)) throw wrong('options', options, 'an object with dims');
  const { dims, dataType: type = 'float32', download, dispose } = options;
  return new TensorRecord({ location, type, dims, download, dispose, [DEVICES[location].member]: resource });
}

/** The member is hidden from copies, and is a function so that no framework wraps what it gives in a Proxy. */
const RESIDENT = Symbol('resident');

interface Result {
  [RESIDENT](): Resident;
}

const RESIDENT_DATA = {
  enumerable: true,
  configurable: true,
  get(this: Result) {
    return this[RESIDENT]().data;
  },
  set(this: Result, data: Tensor.DataType | undefined) {
    this[RESIDENT]().data = data;
  },
};

/** A tensor's data, if it is a result that nobody has read. */
export function unread(tensor: object): Resident | undefined {
  const resident = (tensor as Partial<Result>)[RESIDENT]?.();
  return resident?.isUnread ? resident : undefined;
}

/** Like any other tensor on the CPU, but that `cpuData` is copied out of wasm memory when it is first read. */
export function fromResident({ type, dims, resident }: Held): TensorRecord {
  const tensor = Object.create(TensorRecord.prototype);
  tensor.type = type;
  tensor.dims = dims;
  tensor.size = elements.checkDims(resident.stored.dims);
  Object.defineProperty(tensor, 'cpuData', RESIDENT_DATA);
  tensor.dataLocation = 'cpu';
  Object.defineProperty(tensor, 'data', OWN_DATA);
  return Object.defineProperty(tensor, RESIDENT, { value: () => resident });
}

/** The engine's own record of a tensor, if it is a result that was left on a device. */
export const deviceResultOf = (tensor: object): DeviceResult | undefined =>
  tensor instanceof TensorRecord ? tensor.device?.result?.() : undefined;

export function fromDeviceResult({ type, dims, result }: Kept): TensorRecord {
  const [download, dispose] = [() => result.download(), () => result.dispose()];
  const tensor = fromDevice(result.location, result, { dims, dataType: type, download, dispose });
  Object.assign(tensor.device!, { resource: () => result.resource, result: () => result });
  return tensor;
}

// Members are private only to the type checker: frameworks that wrap objects in a Proxy break `#private` ones.
export class TensorRecord {
  type: Tensor.Type;
  dims: readonly number[];
  size: number;
  /** transformers.js assigns this member by name. */
  private cpuData: Tensor.DataType | undefined;
  private dataLocation: Tensor.DataLocation = 'cpu';
  declare device?: OnDevice;

  constructor(first: Tensor.Type | Tensor.DataType | Placement, second?: unknown, third?: unknown) {
    const isTyped = typeof first === 'string';
    if (!isTyped && isObject(first) && 'location' in first) {
      const placement = first as Placement;
      this.type = placement.type;
      this.dims = placement.dims;
      this.size = elements.checkDims(this.dims);
      this.place(placement);
    } else {
      const [data, dims] = isTyped ? [second, third] : [first, second];
      this.type = isTyped ? elements.checkType(first) : elements.inferType(first);
      this.cpuData = elements.toStorage(this.type, data);
      const perItem = Array.isArray(data) ? 1 : elements.elementsPerItem(this.type);
      this.dims = dims === undefined ? [(data as Tensor.DataType).length * perItem] : (dims as number[]);
      this.size = elements.checkDims(this.dims);
    }
    if (!this.cpuData) return;
    elements.checkLength(this.type, this.dims, this.size, this.cpuData.length);
    Object.defineProperty(this, 'data', OWN_DATA);
  }

  static async fromImage(image: ImageSource, options?: TensorFromUrlOptions): Promise<TensorRecord> {
    const { type, data, dims } = await readImage(image, options);
    return new TensorRecord(type, data, dims);
  }

  static fromPinnedBuffer(type: Tensor.Type, data: Tensor.DataType, dims?: readonly number[]): TensorRecord {
    dims ??= [(data?.length ?? 0) * elements.elementsPerItem(type)];
    return new TensorRecord({ location: 'cpu-pinned', type, data, dims });
  }

  static fromGpuBuffer(buffer: Tensor.GpuBufferType, options: DeviceOptions): TensorRecord {
    return fromDevice('gpu-buffer', buffer, options);
  }

  static fromMLTensor(tensor: Tensor.MLTensorType, options: DeviceOptions): TensorRecord {
    return fromDevice('ml-tensor', tensor, options);
  }

  static fromTexture(texture: Tensor.TextureType, options: TensorFromTextureOptions<'float32'>): TensorRecord {
    if (!isObject(options as unknown)) throw wrong('options', options, 'an object with width and height');
    const { width, height, format = 'RGBA', download, dispose } = options;
    if (!isCount(width)) throw wrong('width', width, 'a non-negative integer');
    if (!isCount(height)) throw wrong('height', height, 'a non-negative integer');
    checkChoice('format', format, ['RGBA', 'RGB', 'BGR', 'RBG']);
    return fromDevice('texture', texture, { dims: [1, height, width, 4], download, dispose });
  }

  get location(): Tensor.DataLocation {
    return this.dataLocation;
  }

  get data(): Tensor.DataType {
    if (this.cpuData) return this.cpuData;
    this.checkAlive();
    throw new Error(`The tensor's data is not on the CPU but at ${this.dataLocation}: await getData() to download it.`);
  }

  get gpuBuffer(): Tensor.GpuBufferType {
    return this.resourceAt('gpu-buffer') as Tensor.GpuBufferType;
  }

  get mlTensor(): Tensor.MLTensorType {
    return this.resourceAt('ml-tensor') as Tensor.MLTensorType;
  }

  get texture(): Tensor.TextureType {
    return this.resourceAt('texture') as Tensor.TextureType;
  }

  async getData(releaseData?: boolean): Promise<Tensor.DataType> {
    this.checkAlive();
    if (!this.cpuData && this.device) {
      const device = this.device;
      await (device.downloading ??= this.download(device).finally(() => delete device.downloading));
    }
    if (releaseData) this.releaseDevice();
    return this.data;
  }

  dispose(): void {
    if (this.device?.downloading) throw new Error('The tensor cannot be disposed while it is being downloaded.');
    this.cpuData = undefined;
    this.dataLocation = 'none';
    Reflect.deleteProperty(this, 'data');
    this.releaseDevice();
  }

  reshape(dims: readonly number[]): TensorRecord {
    this.checkAlive();
    const size = elements.checkDims(dims);
    if (size !== this.size) {
      throw new RangeError(`dims ${show(dims)} make ${size} elements, but the tensor to reshape has ${this.size}.`);
    }
    const { type, device, cpuData: data } = this;
    if (data && this.dataLocation === 'cpu-pinned') return TensorRecord.fromPinnedBuffer(type, data, dims);
    if (data || !device) return new TensorRecord(type, data, dims);
    if (device.dispose)
      throw new Error('A tensor that owns its device resource cannot be reshaped: both would free it.');
    const { location, resource, download } = device;
    return fromDevice(location, resource(), { dims, dataType: type, download });
  }

  toImageData(options?: TensorToImageDataOptions): ImageData {
    return toImageData(this, options);
  }

  toDataURL(options?: TensorToImageDataOptions): string {
    return toDataURL(this, options);
  }

  private place(placement: Placement): void {
    const location = checkChoice('location', placement.location, ['cpu-pinned', ...Object.keys(DEVICES)]);
    this.dataLocation = placement.location;
    if (!isDeviceLocation(location)) {
      const type = checkChoice("A pinned buffer's type", this.type, elements.NUMERIC_TYPES);
      this.cpuData = elements.checkTypedArray('The pinned buffer', type, placement.data);
      return;
    }
    const { member, resource, types } = DEVICES[location];
    checkChoice(`The dataType of a ${location} tensor`, this.type, types);
    const given = placement[member];
    if (!isObject(given)) throw wrong(member, given, resource);
    this.device = {
      location,
      resource: () => given,
      download: checkCallback('download', placement.download),
      dispose: checkCallback('dispose', placement.dispose),
    };
    pageLog.verbose(`Made a ${location} tensor: ${this.type} ${show(this.dims)}`);
  }

  private async download({ download, location }: OnDevice): Promise<Tensor.DataType> {
    if (!download)
      throw new Error(`The ${location} tensor was made without a download function, so it cannot be read.`);
    const data = elements.checkTypedArray('The download', this.type as Tensor.CpuPinnedDataTypes, await download());
    elements.checkLength(this.type, this.dims, this.size, data.length);
    this.dataLocation = 'cpu';
    Object.defineProperty(this, 'data', OWN_DATA);
    return (this.cpuData = data);
  }

  private releaseDevice(): void {
    if (!this.device) return;
    const { location, dispose } = this.device;
    this.device = undefined;
    dispose?.();
    const fate = dispose ? 'Freed' : 'Gave back to the caller';
    pageLog.verbose(`${fate} a ${location} tensor: ${this.type} ${show(this.dims)}`);
  }

  private resourceAt(location: DeviceLocation): unknown {
    this.checkAlive();
    if (this.device?.location === location) return this.device.resource();
    throw new Error(`The tensor's data is not in ${DEVICES[location].resource} but at ${this.dataLocation}.`);
  }

  private checkAlive(): void {
    if (this.dataLocation === 'none') throw new Error('The tensor is disposed.');
  }
}

/** transformers.js 2 copies a tensor's own members. `data` is one only while reading it cannot throw. */
const OWN_DATA = { ...Object.getOwnPropertyDescriptor(TensorRecord.prototype, 'data'), enumerable: true };

// Consoles and test frameworks show a value under its class's name.
Object.defineProperty(TensorRecord, 'name', { value: 'Tensor' });
