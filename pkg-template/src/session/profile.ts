// The engine's timings as Chrome trace events, which the Performance panel and Perfetto open.
import type { Step } from '../engine/types.js';
import type { Env } from '../startup/env.js';
import type { InferenceSession } from '../types/session.js';

type TraceEvent = InferenceSession.TraceEvent;

/** A session left profiling must not fill the page's memory. */
const MAX_EVENTS = 1_000_000;

function event(cat: TraceEvent['cat'], name: string, start: number, end: number, args: TraceEvent['args']): TraceEvent {
  return { name, cat, ph: 'X', ts: start * 1000, dur: (end - start) * 1000, pid: 1, tid: 1, args };
}

export function addRun(events: TraceEvent[], start: number, tag: string | undefined, steps: readonly Step[]): void {
  if (events.length >= MAX_EVENTS) return;
  events.push(event('Session', 'run', start, performance.now(), tag === undefined ? {} : { tag }));
  for (const { name, opType, kernel, flops, threads, start, end } of steps) {
    events.push(event('Node', name || opType, start, end, { opType, kernel, flops, threads }));
  }
}

/** The same steps for `env.webgpu.profiling.ondata`, in nanoseconds. A fused kernel has no one list of operands. */
export function reportKernels(steps: readonly Step[], listener?: (data: Env.WebGpuProfilingData) => void): void {
  for (const [kernelId, { name, opType, kernel, start, end }] of steps.entries()) {
    const names = { kernelName: name, kernelType: opType, programName: kernel };
    const times = { startTime: start * 1e6, endTime: end * 1e6 };
    listener?.({ version: 1, kernelId, ...names, inputsMetadata: [], outputsMetadata: [], ...times });
  }
}
