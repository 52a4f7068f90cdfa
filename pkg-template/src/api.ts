// Everything that the package exports. What is here is promised for ever.
export { type Env, env } from './env.js';
export { registerBackend } from './providers.js';
export * from './trace.js';
export type * from './types/backend.js';
export type * from './types/image.js';
export * from './types/lora.js';
export * from './types/session.js';
export * from './types/tensor.js';
