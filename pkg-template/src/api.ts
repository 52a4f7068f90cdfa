// Everything that the package exports. What is here is promised for ever.
export { type Env, env } from './startup/env.js';
export { registerBackend } from './providers/registry.js';
export { shutdown } from './session/shutdown.js';
export * from './session/trace.js';
export type * from './types/backend.js';
export type * from './types/image.js';
export * from './types/lora.js';
export * from './types/session.js';
export * from './types/tensor.js';
