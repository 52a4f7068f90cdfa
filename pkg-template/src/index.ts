// The entry behind `.`, `/wasm`, `/webgpu` and `/all`. Clients take it by name and as the default export alike.
import * as api from './api.js';

export * from './api.js';
export default api;
