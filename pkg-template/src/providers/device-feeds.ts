// The CPU engine reads a device tensor by downloading it. The tensor stays where it is, to be refilled and fed again.
import { messageOf, show } from '../support/checks.js';
import type { HostTensor } from '../engine/core.js';
import { thenCleanUp } from '../support/errors.js';
import { startCore } from '../startup/start.js';
import { type DeviceLocation, DEVICES, deviceResultOf, TensorRecord } from '../tensor/tensor.js';
import type { Tensor } from '../types/tensor.js';

const FACTORIES = { 'gpu-buffer': 'fromGpuBuffer', 'ml-tensor': 'fromMLTensor', texture: 'fromTexture' } as const;

export async function downloadFeed(name: string, feed: Tensor): Promise<HostTensor> {
  try {
    const { type, dims } = feed;
    const result = deviceResultOf(feed);
    if (result) return { type, dims, data: await result.download() };
    const location = feed.location as DeviceLocation;
    const resource: unknown = feed[DEVICES[location].member];
    // Another library's tensor keeps its download function to itself.
    const download = feed instanceof TensorRecord ? feed.device?.download : () => feed.getData();
    const core = await startCore();
    const tensor = core.call(({ Tensor }) => Tensor[FACTORIES[location]](resource, { dims, dataType: type, download }));
    const read = async () => core.call(() => tensor.getData());
    return { type, dims, data: await thenCleanUp(read(), () => tensor.free()) };
  } catch (cause) {
    throw new Error(`The input ${show(name)} cannot be read. ${messageOf(cause)}`, { cause });
  }
}
