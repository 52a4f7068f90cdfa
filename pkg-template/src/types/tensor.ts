// The public face of tensors. Names and signatures are those of onnxruntime-web, so that its users' code compiles.
import { TensorRecord } from '../tensor/tensor.js';
import type { ConversionUtils, ImageSource, OptionsDimensions, OptionsFormat, TensorFromUrlOptions } from './image.js';
import type { Platform } from './platform.js';

export declare namespace Tensor {
  /** The array that holds each type's data. */
  interface DataTypeMap {
    float16: Uint16Array;
    float32: Float32Array;
    float64: Float64Array;
    int4: Int8Array;
    int8: Int8Array;
    int16: Int16Array;
    int32: Int32Array;
    int64: BigInt64Array;
    uint4: Uint8Array;
    uint8: Uint8Array;
    uint16: Uint16Array;
    uint32: Uint32Array;
    uint64: BigUint64Array;
    bool: Uint8Array;
    string: string[];
  }

  interface ElementTypeMap extends Record<Exclude<Type, 'int64' | 'uint64' | 'bool' | 'string'>, number> {
    int64: bigint;
    uint64: bigint;
    bool: boolean;
    string: string;
  }

  type Type = keyof DataTypeMap;
  type DataType = DataTypeMap[Type];
  type ElementType = ElementTypeMap[Type];
  /** `none` is a disposed tensor's. */
  type DataLocation = 'cpu' | 'cpu-pinned' | 'gpu-buffer' | 'ml-tensor' | 'texture' | 'none';

  type CpuPinnedDataTypes = Exclude<Type, 'string'>;
  type TextureDataTypes = 'float32';
  type GpuBufferDataTypes = 'float16' | 'float32' | 'int32' | 'int64' | 'uint8' | 'uint32' | 'bool';
  type MLTensorDataTypes = GpuBufferDataTypes | 'int4' | 'int8' | 'uint4' | 'uint64';

  type TextureType = WebGLTexture;
  type GpuBufferTypeFallback = { size: number; mapState: 'unmapped' | 'pending' | 'mapped' };
  type GpuBufferType = Platform<'GPUBuffer', GpuBufferTypeFallback>;
  type MLTensorTypeFallback = { destroy(): void };
  type MLTensorType = Platform<'MLTensor', MLTensorTypeFallback>;
}

export interface TypedTensor<T extends Tensor.Type> extends ConversionUtils {
  readonly type: T;
  readonly dims: readonly number[];
  /** The number of elements. */
  readonly size: number;
  readonly location: Tensor.DataLocation;
  /** Throws while the data is on a device: `getData` fetches it. */
  readonly data: Tensor.DataTypeMap[T];
  readonly texture: Tensor.TextureType;
  readonly gpuBuffer: Tensor.GpuBufferType;
  readonly mlTensor: Tensor.MLTensorType;

  /** Brings the data to the CPU. With `releaseData`, the device's copy is then disposed of. */
  getData(releaseData?: boolean): Promise<Tensor.DataTypeMap[T]>;
  /** Lets go of the data, and calls the `dispose` that the tensor was made with. */
  dispose(): void;
  /** A tensor of other dimensions that shares this one's data. */
  reshape(dims: readonly number[]): TypedTensor<T>;
}

export interface Tensor extends TypedTensor<Tensor.Type> {}

export type NonTensorType = never;
export type OnnxValue = Tensor | NonTensorType;
export type OnnxValueDataLocation = Tensor.DataLocation;

interface DeviceCallbacks<T extends Tensor.Type> {
  /** Reads the resource back. Without it, the data cannot reach the CPU. */
  download?(): Promise<Tensor.DataTypeMap[T]>;
  /** Frees the resource. Without it, the resource stays the caller's. */
  dispose?(): void;
}

interface DeviceOptions<T extends Tensor.Type> extends DeviceCallbacks<T> {
  readonly dims: readonly number[];
  /** Default: `float32`. */
  dataType?: T;
}

export type TensorFromGpuBufferOptions<T extends Tensor.GpuBufferDataTypes> = DeviceOptions<T>;
export type TensorFromMLTensorOptions<T extends Tensor.MLTensorDataTypes> = DeviceOptions<T>;
export interface TensorFromTextureOptions<T extends Tensor.TextureDataTypes>
  extends Required<OptionsDimensions>, OptionsFormat, DeviceCallbacks<T> {}

interface Placed<T extends Tensor.Type, Location extends Tensor.DataLocation> {
  readonly type: T;
  readonly dims: readonly number[];
  readonly location: Location;
}

export interface CpuPinnedConstructorParameters<
  T extends Tensor.CpuPinnedDataTypes = Tensor.CpuPinnedDataTypes,
> extends Placed<T, 'cpu-pinned'> {
  readonly data: Tensor.DataTypeMap[T];
}

export interface TextureConstructorParameters<T extends Tensor.TextureDataTypes = Tensor.TextureDataTypes>
  extends Placed<T, 'texture'>, DeviceCallbacks<T> {
  readonly texture: Tensor.TextureType;
}

export interface GpuBufferConstructorParameters<T extends Tensor.GpuBufferDataTypes = Tensor.GpuBufferDataTypes>
  extends Placed<T, 'gpu-buffer'>, DeviceCallbacks<T> {
  readonly gpuBuffer: Tensor.GpuBufferType;
}

export interface MLTensorConstructorParameters<T extends Tensor.MLTensorDataTypes = Tensor.MLTensorDataTypes>
  extends Placed<T, 'ml-tensor'>, DeviceCallbacks<T> {
  readonly mlTensor: Tensor.MLTensorType;
}

export interface TensorFactory {
  /** The pixels of a picture, as a batch of one. */
  fromImage(image: ImageSource, options?: TensorFromUrlOptions): Promise<TypedTensor<'float32'> | TypedTensor<'uint8'>>;

  /** Wraps `buffer` without copying it. As a preallocated output it is written in place. */
  fromPinnedBuffer<T extends Tensor.CpuPinnedDataTypes>(
    type: T,
    buffer: Tensor.DataTypeMap[T],
    dims?: readonly number[],
  ): TypedTensor<T>;

  fromGpuBuffer<T extends Tensor.GpuBufferDataTypes>(
    buffer: Tensor.GpuBufferType,
    options: TensorFromGpuBufferOptions<T>,
  ): TypedTensor<T>;

  fromMLTensor<T extends Tensor.MLTensorDataTypes>(
    tensor: Tensor.MLTensorType,
    options: TensorFromMLTensorOptions<T>,
  ): TypedTensor<T>;

  /** The tensor's dimensions are `[1, height, width, 4]`. */
  fromTexture<T extends Tensor.TextureDataTypes = 'float32'>(
    texture: Tensor.TextureType,
    options: TensorFromTextureOptions<T>,
  ): TypedTensor<'float32'>;
}

type Dims = readonly number[];
type PlainData = readonly number[] | readonly bigint[] | readonly boolean[] | readonly string[];
type Half = Platform<'Float16Array', never>;

/** A typed array is kept, not copied. Without `dims` the tensor has one dimension. */
export interface TensorConstructor extends TensorFactory {
  new (type: 'string', data: readonly string[], dims?: Dims): TypedTensor<'string'>;
  new (type: 'bool', data: Uint8Array | readonly boolean[], dims?: Dims): TypedTensor<'bool'>;
  new (type: 'uint8', data: Uint8ClampedArray, dims?: Dims): TypedTensor<'uint8'>;
  new (type: 'float16', data: Half, dims?: Dims): TypedTensor<'float16'>;
  new <T extends 'int64' | 'uint64'>(
    type: T,
    data: Tensor.DataTypeMap[T] | readonly bigint[] | readonly number[],
    dims?: Dims,
  ): TypedTensor<T>;
  new <T extends Exclude<Tensor.Type, 'int64' | 'uint64' | 'bool' | 'string'>>(
    type: T,
    data: Tensor.DataTypeMap[T] | readonly number[],
    dims?: Dims,
  ): TypedTensor<T>;

  new (data: Float32Array, dims?: Dims): TypedTensor<'float32'>;
  new (data: Float64Array, dims?: Dims): TypedTensor<'float64'>;
  new (data: Int8Array, dims?: Dims): TypedTensor<'int8'>;
  new (data: Int16Array, dims?: Dims): TypedTensor<'int16'>;
  new (data: Int32Array, dims?: Dims): TypedTensor<'int32'>;
  new (data: BigInt64Array, dims?: Dims): TypedTensor<'int64'>;
  new (data: Uint8Array | Uint8ClampedArray, dims?: Dims): TypedTensor<'uint8'>;
  new (data: Uint16Array, dims?: Dims): TypedTensor<'uint16'>;
  new (data: Uint32Array, dims?: Dims): TypedTensor<'uint32'>;
  new (data: BigUint64Array, dims?: Dims): TypedTensor<'uint64'>;
  new (data: readonly string[], dims?: Dims): TypedTensor<'string'>;
  new (data: readonly boolean[], dims?: Dims): TypedTensor<'bool'>;
  new (data: Half, dims?: Dims): TypedTensor<'float16'>;

  new (type: Tensor.Type, data: Tensor.DataType | PlainData, dims?: Dims): Tensor;
  new (data: Tensor.DataType, dims?: Dims): Tensor;
}

export const Tensor = TensorRecord as unknown as TensorConstructor;
