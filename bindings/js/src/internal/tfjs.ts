/** Finds TensorFlow.js and hooks its WebGPU back ends. All of this is its private interface. */
import { deviceOf } from "./devices.js";
import { announceGap, fault } from "./gaps.js";
import { Resource, Texture, resourceOf } from "./resources.js";
import { type Boundary, type Site, type Trace, siteOf, stacks, trace } from "./stacks.js";
import { type Entry, Storage, WatchedEntry, elementCount } from "./tensors.js";
import { adopt } from "./webgpu.js";
import { after, replace } from "./wrapping.js";

/** The kernel that fills a tensor of this size costs more than a stack does. */
const OWN_STACK_BYTES = 4 << 20;
const GPU_ELEMENT_BYTES = 4;
const STORAGE_USAGE = 0x80;

const UNKNOWN_VERSION =
  "This version of TensorFlow.js is not known (memtally was made for 4.22). Its buffers are " +
  "counted, but without their tensors, and pooled ones count as live.";

export interface TfjsMemory {
  numBytesInGPU?: number;
  numBytesAllocatedInGPU?: number;
  unreliable?: boolean;
  reasons?: string[];
}

interface Backend {
  device: GPUDevice;
  tensorMap: { data: WeakMap<object, Entry>; numDataIds(): number };
  bufferManager: Record<"usedBuffers" | "freeBuffers", Map<string, GPUBuffer[]>>;
  textureManager: Record<"usedTextures" | "freeTextures", Map<string, GPUTexture[]> | null>;
  uploadToGPU(dataId: object): void;
}

interface Tensor {
  dataId: object;
  shape: number[];
  name?: unknown;
}

export interface Engine {
  registry: Record<string, object>;
  backendName?: string | null;
  backendInstance?: object | null;
  state: Record<"numBytes" | "numTensors" | "numDataBuffers", number> & {
    registeredVariables: Record<string, Tensor>;
  };
  memory(): TfjsMemory;
}

/** Undefined until an engine of a known kind has been found. */
export let engine: Engine | undefined;
/** Set while a back end takes a resource for its pool. */
export let isFillingPool = false;

let seenEngine: unknown;
const backends = new Map<Backend, { unseenEntries: number }>();
let tidyDepth = 0;
let tidyTrace: Trace | undefined;
let tidySite: Site | undefined;

export function tfjsSite(hook: Boundary, bytes: number): Site | undefined {
  const shares = tidyTrace && bytes < OWN_STACK_BYTES && stacks.leakChecks === 0;
  return shares ? (tidySite ??= siteOf(tidyTrace, true)) : siteOf(trace(hook), true);
}

function hookTidy(original: (...args: unknown[]) => unknown): typeof original {
  return function tidy(this: Engine, ...args) {
    if (tidyDepth++ === 0 && stacks.mode === "auto") tidyTrace = trace(tidy);
    try {
      return original.apply(this, args);
    } finally {
      if (--tidyDepth === 0) tidyTrace = tidySite = undefined;
    }
  };
}

function hookAcquire(original: (...args: unknown[]) => unknown): typeof original {
  return function acquire(this: object, ...args) {
    isFillingPool = true;
    try {
      return original.apply(this, args);
    } finally {
      isFillingPool = false;
    }
  };
}

function storageIn(backend: Backend, dataId: object): Storage | undefined {
  return WatchedEntry.storageOf(backend.tensorMap.data.get(dataId));
}

function hookEntries(backend: Backend, state: { unseenEntries: number }): void {
  const { tensorMap } = backend;
  const withValues = new Set<Storage>();
  const adoptEntry = (entry: Entry | undefined) => {
    if (!entry || entry instanceof WatchedEntry) return;
    state.unseenEntries--;
    WatchedEntry.watch(entry, entry, new Storage(entry.dtype, entry.shape, undefined, withValues));
  };
  replace<(dataId: object, entry: object) => void>(
    tensorMap,
    "set",
    (original) =>
      function set(dataId, given) {
        let entry = given;
        try {
          const { dtype, shape } = given as Entry;
          const site = tfjsSite(set, elementCount(shape) * GPU_ELEMENT_BYTES);
          const watched = new WatchedEntry();
          WatchedEntry.watch(given as Entry, watched, new Storage(dtype, shape, site, withValues));
          storageIn(backend, dataId)?.end();
          entry = watched;
        } catch (error) {
          fault(error);
        }
        original.call(tensorMap, dataId, entry);
      },
  );
  replace<(dataId: object) => boolean>(tensorMap, "delete", (original) => (dataId) => {
    storageIn(backend, dataId)?.end();
    return original.call(tensorMap, dataId);
  });
  // Entries from before start() cannot be listed, so each is taken up when it is next used.
  if (state.unseenEntries > 0) {
    after({ prototype: tensorMap }, "get", (_: unknown, entry?: Entry) => {
      adoptEntry(entry);
    });
  }
  for (const variable of Object.values(engine?.state.registeredVariables ?? {})) {
    adoptEntry(tensorMap.data.get(variable.dataId));
    addView(undefined, undefined, variable);
    nameVariable(undefined, undefined, variable);
  }
  after({ prototype: backend }, "dispose", () => {
    for (const storage of withValues) storage.end();
    backends.delete(backend);
  });
}

/** The engine calls incRef when a variable is made or assigned to. */
function nameVariable(_engine: unknown, _result: unknown, { dataId, name }: Tensor): void {
  // Unnamed variables are numbered.
  if (typeof name !== "string" || /^\d+$/.test(name)) return;
  for (const backend of backends.keys()) storageIn(backend, dataId)?.name(name);
}

function addView(_engine: unknown, _result: unknown, { dataId, shape }: Tensor): void {
  for (const backend of backends.keys()) storageIn(backend, dataId)?.addView(shape);
}

function removeView(_engine: unknown, _result: unknown, { dataId, shape }: Tensor): void {
  for (const backend of backends.keys()) storageIn(backend, dataId)?.removeView(shape);
}

function adoptPool({ device: gpu, bufferManager, textureManager }: Backend): void {
  const device = adopt(gpu);
  const { usedBuffers, freeBuffers } = bufferManager;
  const { usedTextures, freeTextures } = textureManager;
  const lists = [usedBuffers, freeBuffers, usedTextures, freeTextures];
  for (const object of lists.flatMap((list) => [...(list?.values() ?? [])].flat())) {
    const known = resourceOf.get(object);
    const resource =
      known ??
      ("size" in object
        ? new Resource(device, object.size, object.usage, undefined, undefined)
        : new Texture(device, object, undefined));
    resource.setPooled(true);
    if (known) continue;
    resourceOf.set(object, resource);
    resource.count(object);
  }
}

/** TensorFlow.js keeps no version number where it could be found, so its shape has to tell. */
function isKnown(backend: Partial<Backend>): backend is Backend {
  return (
    backend.tensorMap?.data instanceof WeakMap &&
    backend.bufferManager?.usedBuffers instanceof Map &&
    backend.bufferManager.freeBuffers instanceof Map &&
    "acquireBuffer" in backend.bufferManager &&
    backend.textureManager !== undefined &&
    /\.resource\b/.test(String(backend.uploadToGPU))
  );
}

function hookBackend(backend: Partial<Backend>): void {
  if (typeof backend.device?.createBuffer !== "function") return;
  if (!isKnown(backend)) {
    announceGap(UNKNOWN_VERSION);
    return;
  }
  if (backends.has(backend)) return;
  const state = { unseenEntries: backend.tensorMap.numDataIds() };
  backends.set(backend, state);
  adoptPool(backend);
  replace(backend.bufferManager, "acquireBuffer", hookAcquire);
  replace(backend.textureManager, "acquireTexture", hookAcquire);
  hookEntries(backend, state);
}

function hookEngine(found: Partial<Engine>): void {
  const { registry, state } = found;
  if (!registry || typeof state?.numTensors !== "number" || !found.memory) {
    announceGap(UNKNOWN_VERSION);
    return;
  }
  engine = found as Engine;
  replace(engine, "tidy", hookTidy);
  after({ prototype: engine }, "incRef", nameVariable);
  after({ prototype: engine }, "trackTensor", addView);
  after({ prototype: engine }, "disposeTensor", removeView);
  engine.registry = new Proxy(registry, {
    set(target, name, backend: object) {
      try {
        hookBackend(backend);
      } catch (error) {
        fault(error);
      }
      return Reflect.set(target, name, backend);
    },
  });
  Object.values(registry).forEach(hookBackend);
}

/** TensorFlow.js may be loaded at any time, so this is called often. */
export function findEngine(): void {
  const found = (globalThis as { _tfengine?: Partial<Engine> })._tfengine;
  if (found === seenEngine) return;
  seenEngine = found;
  try {
    if (found) hookEngine(found);
  } catch (error) {
    fault(error);
  }
}

/** A complex tensor is stored as two real ones. */
export function idsOfTensor(dataId: object): (number | undefined)[] {
  return [...backends.keys()].flatMap((backend) => {
    const parts = Object.values(backend.tensorMap.data.get(dataId)?.complexTensorInfos ?? {});
    return [{ dataId }, ...parts].map((part) => storageIn(backend, part.dataId)?.id);
  });
}

export function pooledSizeClasses(): number {
  let count = 0;
  for (const { bufferManager } of backends.keys()) {
    for (const [idle] of bufferManager.freeBuffers.values()) {
      const resource = resourceOf.get(idle);
      if (resource?.counted && resource.usage & STORAGE_USAGE) count++;
    }
  }
  return count;
}

/** Why the figures for tensors cannot be trusted at present. */
export function tfjsDoubts(): string[] {
  const doubts = [];
  for (const [backend, { unseenEntries }] of backends) {
    if (unseenEntries > 0) {
      doubts.push(`${String(unseenEntries)} tensors from before start() are not counted as live.`);
    }
    if (deviceOf.get(backend.device)?.poolIsBroken) {
      doubts.push("TensorFlow.js counts buffers that failed or were lost; results may be wrong.");
    }
  }
  const active = engine?.backendInstance;
  if (active && !backends.has(active as Backend) && !("device" in active)) {
    doubts.push(`The exact figures leave out the "${String(engine?.backendName)}" back end.`);
  }
  return doubts;
}
