// What an app imports from 'weft-onnx'.
import { WEFT } from './site.js';

/** @type {typeof import('weft-onnx')} */
export const { env, InferenceSession, Tensor } = await import(WEFT.entry);

// The adapter that the page names. transformers.js asks for the same.
env.webgpu.powerPreference = 'high-performance';
