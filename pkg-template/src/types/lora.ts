// onnxruntime-web can apply LoRA adapters at run time. Code that names them must still load, and learn what to do.

export interface LoraAdapter {
  release(): Promise<void>;
}

export interface LoraAdapterFactory {
  /** Always rejects: Weft runs models whose adapters are merged in. */
  create(adapter: string | Uint8Array): Promise<LoraAdapter>;
}

export const LoraAdapter: LoraAdapterFactory = {
  create: () => Promise.reject(new Error('Weft does not load LoRA adapters: merge the adapter into the model.')),
};
