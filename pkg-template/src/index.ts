// The entry behind `.`, `/wasm`, `/webgpu` and `/all`. Clients take it by name and as the default export alike.
import * as api from './api.js';

export * from './api.js';
// Named again, since @arethetypeswrong/cli does not look through `export *` and would see a lone default.
export { InferenceSession, Tensor } from './api.js';
export default api;
