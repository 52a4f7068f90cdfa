// The little of WebNN that the demo and the examples call. TypeScript's own library does not describe it yet.
interface MLTensor {
  destroy(): void;
}

interface MLContext {
  readonly lost: Promise<unknown>;
  createTensor(descriptor: {
    dataType: string;
    shape: number[];
    readable?: boolean;
    writable?: boolean;
  }): Promise<MLTensor>;
  writeTensor(tensor: MLTensor, data: ArrayBufferView): void;
  destroy(): void;
}

interface Navigator {
  ml?: { createContext(options: { deviceType: 'cpu' | 'gpu' | 'npu' }): Promise<MLContext> };
}
