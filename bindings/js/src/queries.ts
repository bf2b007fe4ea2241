import { checkDevice } from "./internal/checking.js";
import { devices } from "./internal/devices.js";
import { latestFailures } from "./internal/failures.js";
import { largestOf, pooledBytesOf, statsOf, tableOf } from "./internal/figures.js";
import { gaps } from "./internal/gaps.js";
import { check, library, pass } from "./internal/library.js";
import { copyRecord, store } from "./internal/saving.js";
import { startDoubts } from "./internal/start.js";
import { engine, findEngine, pooledSizeClasses, tfjsDoubts } from "./internal/tfjs.js";
import { adopt } from "./internal/webgpu.js";
import type {
  DeviceOrName,
  ExactMemory,
  Failure,
  LiveArray,
  MemoryInfo,
  MemoryStats,
  PreviousRecord,
} from "./types.js";

function nameOf(device: DeviceOrName | undefined): string | undefined {
  if (device === undefined || typeof device === "string") return device;
  if (!("createBuffer" in Object(device))) {
    throw new TypeError('memtally: a device is a GPUDevice or a name such as "webgpu:0"');
  }
  return adopt(device as GPUDevice).name;
}

/** Live bytes on one device, or on all but "host". It takes constant time. */
export function getMemoryAllocated(device?: DeviceOrName): number {
  return check(library.liveBytes(pass(nameOf(device))));
}

/** The same, divided by 2 ** 30. */
export function getMemoryAllocatedGb(device?: DeviceOrName): number {
  return getMemoryAllocated(device) / 2 ** 30;
}

export function memoryStats(device?: DeviceOrName): MemoryStats {
  return statsOf(nameOf(device));
}

/** The largest live buffers, textures and tensors, largest first. */
export function largestArrays(count = 10, device?: DeviceOrName): LiveArray[] {
  return largestOf(count, nameOf(device)).map(({ array }) => array);
}

export function printLargestArrays(count = 10, device?: DeviceOrName): void {
  console.log("%s", tableOf(count, nameOf(device)));
}

function exactMemory(): ExactMemory {
  const all = statsOf(undefined);
  let liveBytesInGPU = 0;
  let pooledBytes = 0;
  for (const { name } of devices) {
    const stats = statsOf(name);
    liveBytesInGPU += stats.bytesInUse;
    pooledBytes += pooledBytesOf(stats);
  }
  return {
    liveBytes: all.bytesInUse,
    liveCount: all.liveCount,
    peakBytes: all.peakBytesInUse,
    logicalBytes: all.logicalBytes,
    liveBytesInGPU,
    pooledBytes,
    pooledSizeClasses: pooledSizeClasses(),
    allocatedBytesInGPU: liveBytesInGPU + pooledBytes,
  };
}

/** The fields of `tf.memory()`, with exact figures beside them. It never starts a back end. */
export function memory(): MemoryInfo {
  findEngine();
  const tfjs = engine?.backendInstance ? engine.memory() : {};
  const reasons = [...(tfjs.reasons ?? []), ...startDoubts(), ...tfjsDoubts(), ...gaps()];
  return {
    numBytes: engine?.state.numBytes ?? 0,
    numTensors: engine?.state.numTensors ?? 0,
    numDataBuffers: engine?.state.numDataBuffers ?? 0,
    numBytesInGPU: tfjs.numBytesInGPU ?? 0,
    numBytesAllocatedInGPU: tfjs.numBytesAllocatedInGPU ?? 0,
    unreliable: reasons.length > 0 || tfjs.unreliable === true,
    reasons,
    exact: exactMemory(),
  };
}

/** Waits until every allocation so far is known to have worked, or has been reported as failed. */
export async function settle(): Promise<void> {
  await Promise.all(devices.map((device) => checkDevice(device)));
}

/** The latest 16 failures of any kind, oldest first. */
export function failures(): Failure[] {
  return [...latestFailures];
}

/** The record as it is now: a file for `memtally report`. */
export function saveRecord(): Uint8Array {
  return copyRecord(true);
}

/** In a browser, what crashed pages and ended workers of this origin left behind, newest first. */
export async function previousRecords(): Promise<PreviousRecord[]> {
  return (await store?.previous?.()) ?? [];
}

/** The bytes left to the process where the platform says, as Node does. WebGPU does not. */
export function remainingMemory(): number | null {
  const remaining = Number(library.memtally_remaining_memory(0));
  return remaining >= 0 ? remaining : null;
}
