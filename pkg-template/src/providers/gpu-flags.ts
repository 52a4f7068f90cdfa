// `env.webgpu` as the core sees it, which keeps track of the adapter and device that the core puts there.
import { env } from '../startup/env.js';
import { isObject } from '../support/checks.js';

const SHARED = ['device', 'adapter'] as const;
const own = new WeakSet<object>();

export const gpuFlags: object = new Proxy(env.webgpu, {
  set(flags, name, value) {
    if (isObject(value)) own.add(value);
    return Reflect.set(flags, name, value);
  },
});

const flags = env.webgpu as unknown as Partial<Record<(typeof SHARED)[number], { destroy?(): void }>>;

export const hasCallersGpu = (): boolean => SHARED.some((name) => flags[name] && !own.has(flags[name]));

/** A device keeps the instance of the wasm that listens for its loss. One that the caller gave is left alone. */
export function dropOwnGpu(): void {
  for (const name of SHARED.filter((name) => flags[name] && own.has(flags[name]))) {
    flags[name]!.destroy?.();
    Reflect.deleteProperty(flags, name);
  }
}
