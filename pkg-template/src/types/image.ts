// The options that turn pictures into tensors and back.

export type ImageFormat = 'RGB' | 'RGBA' | 'BGR' | 'RBG';
export type ImageTensorLayout = 'NCHW' | 'NHWC';

/** A string is a URL or a data URL. */
export type ImageSource =
  | ImageData
  | HTMLImageElement
  | ImageBitmap
  | HTMLCanvasElement
  | OffscreenCanvas
  | HTMLVideoElement
  | VideoFrame
  | Blob
  | URL
  | string;

/** One number for every channel, or one each in the order red, green, blue, alpha. */
type PerChannel = number | [number, number, number] | [number, number, number, number];

export interface OptionsFormat {
  format?: ImageFormat;
}

export interface OptionsTensorFormat {
  /** The tensor's channels, in order. Default: `RGB`. */
  tensorFormat?: ImageFormat;
}

export interface OptionsTensorDataType {
  /** `uint8` gives the pixels' bytes and takes no `norm`. Default: `float32`. */
  dataType?: 'float32' | 'uint8';
}

export interface OptionsTensorLayout {
  /** Default: `NCHW`. */
  tensorLayout?: ImageTensorLayout;
}

export interface OptionsDimensions {
  width?: number;
  height?: number;
}

/** The size to resample to. A side that is left out keeps its length. */
export interface OptionResizedDimensions {
  resizedWidth?: number;
  resizedHeight?: number;
}

export interface OptionsNormalizationParameters {
  /** An element is `(pixel + bias) / mean`, where `bias` defaults to 0 and `mean` to 255. */
  norm?: { bias?: PerChannel; mean?: PerChannel };
}

export interface TensorFromImageDataOptions
  extends
    OptionResizedDimensions,
    OptionsTensorFormat,
    OptionsTensorLayout,
    OptionsTensorDataType,
    OptionsNormalizationParameters {}

export type TensorFromImageElementOptions = TensorFromImageDataOptions;
export type TensorFromImageBitmapOptions = TensorFromImageDataOptions;

/** `width` and `height` are the size at which a file is decoded. */
export interface TensorFromUrlOptions extends TensorFromImageDataOptions, OptionsDimensions {}

/** `format` is another name for `tensorFormat`. */
export interface TensorToImageDataOptions
  extends OptionsFormat, OptionsTensorFormat, OptionsTensorLayout, OptionsNormalizationParameters {}

export type TensorToDataUrlOptions = TensorToImageDataOptions;

export interface ConversionUtils {
  /** The picture that `Tensor.fromImage` would turn into this tensor under the same options. */
  toImageData(options?: TensorToImageDataOptions): ImageData;
  /** The same picture as a PNG data URL. Needs a document. */
  toDataURL(options?: TensorToDataUrlOptions): string;
}
