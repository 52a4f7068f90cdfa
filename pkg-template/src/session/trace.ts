// Marks on the browser's performance timeline, made only while `env.trace` is set.
import { env } from '../startup/env.js';

const isTracing = (): boolean => Boolean(env.trace ?? env.wasm.trace);

export function TRACE(deviceType: string, label: string): void {
  if (isTracing()) console.timeStamp(`${deviceType}::weft::${label}`);
}

export function TRACE_FUNC_BEGIN(label = ''): void {
  TRACE('CPU', `begin ${label}`);
}

export function TRACE_FUNC_END(label = ''): void {
  TRACE('CPU', `end ${label}`);
}

export function TRACE_EVENT_BEGIN(label = ''): void {
  if (isTracing()) console.time(`weft::${label}`);
}

export function TRACE_EVENT_END(label = ''): void {
  if (isTracing()) console.timeEnd(`weft::${label}`);
}
