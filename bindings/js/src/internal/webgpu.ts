/** Hooks WebGPU's own classes. */
import { checkDevice, flushSoon, isProbing } from "./checking.js";
import { Device, deviceOf } from "./devices.js";
import { reportFailure } from "./failures.js";
import { fault, noteGap } from "./gaps.js";
import { keepWhatIsUsed } from "./keeping.js";
import { Resource, Texture, isFirstInTurn, resourceOf } from "./resources.js";
import { type Boundary, type Site, siteOf, trace } from "./stacks.js";
import { findEngine, isFillingPool, tfjsSite } from "./tfjs.js";
import { type Classes, after, replace } from "./wrapping.js";

const collected = new FinalizationRegistry<Device>((device) => {
  device.end();
});

/** A function of its own, so that the listeners do not hold the GPUDevice. */
function listenersFor(device: Device) {
  return {
    error: (event: GPUUncapturedErrorEvent) => void checkDevice(device, event.error),
    lost: ({ reason, message }: GPUDeviceLostInfo) => {
      if (reason !== "destroyed" && device.resources.length > 0) {
        reportFailure(device, "device-lost", [], message);
      }
      device.end();
    },
  };
}

function watch(object: GPUDevice): Device {
  const device = new Device(object);
  const listeners = listenersFor(device);
  object.addEventListener("uncapturederror", listeners.error);
  object.lost.then(listeners.lost).catch(fault);
  collected.register(object, device);
  return device;
}

export function adopt(object: GPUDevice): Device {
  const known = deviceOf.get(object);
  if (known) return known;
  noteGap("A WebGPU device was made before start(), so its earlier buffers may be missing.");
  return watch(object);
}

function siteAbove(hook: Boundary, bytes: number): Site | undefined {
  return isFillingPool ? tfjsSite(hook, bytes) : siteOf(trace(hook), false);
}

function labelOf({ label }: { label?: unknown }): string | undefined {
  return typeof label === "string" && label ? label : undefined;
}

function bufferFor(gpu: GPUDevice, descriptor: GPUBufferDescriptor, hook: Boundary): Resource {
  // Looking for a global that is absent costs a page more than all the rest.
  if (isFirstInTurn()) findEngine();
  const bytes = Math.trunc(descriptor.size);
  const site = siteAbove(hook, bytes);
  const buffer = new Resource(adopt(gpu), bytes, descriptor.usage, labelOf(descriptor), site);
  buffer.pooled = isFillingPool;
  return buffer;
}

function add(resource: Resource, object: GPUBuffer | GPUTexture): void {
  resourceOf.set(object, resource);
  if (!resource.device.ended) resource.count(object);
  flushSoon();
}

function addBuffer(buffer: Resource, object: GPUBuffer): void {
  const { device } = buffer;
  if (buffer.bytes <= device.maxBufferBytes) {
    add(buffer, object);
    return;
  }
  resourceOf.set(object, buffer);
  buffer.failed = true;
  device.poolIsBroken ||= buffer.pooled;
  reportFailure(device, "over-limit", [buffer], "");
}

/** A RangeError means that there was no memory for the mapping, unless the size is unaligned. */
function noticeThrown(buffer: Resource, error: unknown): void {
  if (error instanceof RangeError && buffer.bytes % 4 === 0) {
    const isOver = buffer.bytes > buffer.device.maxBufferBytes;
    reportFailure(buffer.device, isOver ? "over-limit" : "out-of-memory", [buffer], error.message);
  }
}

type Create<Descriptor, Made> = (this: GPUDevice, descriptor: Descriptor) => Made;

function hookCreateBuffer(original: Create<GPUBufferDescriptor, GPUBuffer>): typeof original {
  return function createBuffer(descriptor) {
    let object;
    try {
      object = original.call(this, descriptor);
    } catch (error) {
      try {
        if (error instanceof RangeError)
          noticeThrown(bufferFor(this, descriptor, createBuffer), error);
      } catch (own) {
        fault(own);
      }
      throw error;
    }
    try {
      addBuffer(bufferFor(this, descriptor, createBuffer), object);
    } catch (error) {
      fault(error);
    }
    return object;
  };
}

function hookCreateTexture(original: Create<GPUTextureDescriptor, GPUTexture>): typeof original {
  return function createTexture(descriptor) {
    const object = original.call(this, descriptor);
    try {
      const site = siteAbove(createTexture, 0);
      const texture = new Texture(adopt(this), object, labelOf(descriptor), site);
      texture.pooled = isFillingPool;
      if (texture.bytes >= 0) add(texture, object);
    } catch (error) {
      fault(error);
    }
    return object;
  };
}

function hookDestroy(original: (this: GPUBuffer | GPUTexture) => void): typeof original {
  return function destroy() {
    original.call(this);
    resourceOf.get(this)?.destroy(this);
  };
}

function hookRequestDevice(original: (...args: unknown[]) => Promise<GPUDevice>): typeof original {
  return async function requestDevice(this: GPUAdapter, ...args) {
    const object = await original.apply(this, args);
    try {
      watch(object);
      findEngine();
    } catch (error) {
      fault(error);
    }
    return object;
  };
}

/** The program gets its error unchanged, once the figures allow for it. */
function hookPopErrorScope(original: () => Promise<GPUError | null>): typeof original {
  return function popErrorScope(this: GPUDevice) {
    const popped = original.call(this);
    const device = deviceOf.get(this);
    if (!device || isProbing) return popped;
    return popped.then((error) => error && checkDevice(device, error).then(() => error));
  };
}

function hookLabel(prototype: object): void {
  const property: { set?: (label: unknown) => void } | undefined = Object.getOwnPropertyDescriptor(
    prototype,
    "label",
  );
  const original = property?.set;
  if (!original) return;
  Reflect.defineProperty(prototype, "label", {
    set(this: GPUBuffer | GPUTexture, label: unknown) {
      original.call(this, label);
      resourceOf.get(this)?.relabel(this.label);
    },
  });
}

export function hookWebGPU(classes: Classes): void {
  const devices = classes.GPUDevice?.prototype;
  replace(classes.GPUAdapter?.prototype, "requestDevice", hookRequestDevice);
  replace(devices, "createBuffer", hookCreateBuffer);
  replace(devices, "createTexture", hookCreateTexture);
  replace(devices, "popErrorScope", hookPopErrorScope);
  after(classes.GPUDevice, "destroy", (object: GPUDevice) => deviceOf.get(object)?.end());
  for (const resources of [classes.GPUBuffer, classes.GPUTexture]) {
    replace(resources?.prototype, "destroy", hookDestroy);
    if (resources) hookLabel(resources.prototype);
  }
  keepWhatIsUsed(classes);
}
