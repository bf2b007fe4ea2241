/**
 * Finds the allocations that failed. WebGPU returns an object all the same, and sends an error
 * later that does not say for which. An error scope around each creation would take that error
 * from the program. So memtally only listens, and after an error tests the objects themselves.
 */
import { type Device, devices } from "./devices.js";
import { reportFailure } from "./failures.js";
import { fault } from "./gaps.js";
import { type Resource, Texture } from "./resources.js";
import { later } from "./timers.js";

const COPY_DST = 8;
const FLUSH_DELAY_MS = 50;

interface Checks {
  running?: Promise<void> | undefined;
  isDue: boolean;
  outOfMemory: GPUError[];
  otherError?: GPUError | undefined;
  /** Failures that were reported before the program's error scope gave up their error. */
  awaitedErrors: number;
  /** Found invalid when no error had come to say why. */
  unexplained: Resource[];
}

const checksOf = new WeakMap<Device, Checks>();

/** Set while memtally uses an error scope of its own. */
export let isProbing = false;

/** Synchronous up to the pop, so the program's own scopes never notice. */
function errorOf(gpu: GPUDevice, action: () => unknown): Promise<GPUError | null> {
  let popped;
  isProbing = true;
  gpu.pushErrorScope("validation");
  try {
    action();
  } finally {
    popped = gpu.popErrorScope().catch(() => null);
    isProbing = false;
  }
  return popped;
}

let isFlushDue = false;

/** Chromium holds requests back until something needs an answer, so an idle page hears nothing. */
export function flushSoon(): void {
  if (isFlushDue) return;
  isFlushDue = true;
  later(FLUSH_DELAY_MS, () => {
    isFlushDue = false;
    for (const device of devices) {
      const gpu = device.ended ? undefined : device.object.deref();
      if (gpu) void errorOf(gpu, () => undefined);
    }
  });
}

/** Uses the object in a way that touches no memory and is never submitted. */
async function isInvalid(gpu: GPUDevice, resource: Resource): Promise<boolean> {
  const { object } = resource;
  if (!object) return false;
  const error = await errorOf(gpu, () => {
    if (resource instanceof Texture) return (object as GPUTexture).createView();
    const encoder = gpu.createCommandEncoder();
    encoder.clearBuffer(object as GPUBuffer, 0, 0);
    return encoder.finish();
  });
  if (!error) return false;
  if (!(resource instanceof Texture) && resource.usage & COPY_DST) return true;
  // The test may be wrong for a valid object too, so it matters what the complaint is.
  const complaint = error.message.replaceAll(object.label || "\0", "");
  return /\binvalid (buffer|texture)\b|\bis invalid\b/i.test(complaint);
}

async function findInvalid(device: Device): Promise<Resource[]> {
  const gpu = device.object.deref();
  if (!gpu) return [];
  const suspects = [...device.resources, ...device.destroyed.splice(0)]
    .filter((resource) => !resource.checked)
    .sort((one, other) => one.id - other.id);
  for (const resource of suspects) resource.checked = true;
  const verdicts = await Promise.all(suspects.map((resource) => isInvalid(gpu, resource)));
  return device.ended ? [] : suspects.filter((_, at) => verdicts[at]);
}

function report(device: Device, checks: Checks, invalid: Resource[]): void {
  const { otherError } = checks;
  const errors = checks.outOfMemory.splice(0);
  checks.otherError = undefined;
  if (errors[0]) {
    if (invalid.length > 0 || errors.length > checks.awaitedErrors) {
      const failed = invalid.length > 0 ? invalid : checks.unexplained.splice(0);
      reportFailure(device, "out-of-memory", failed, errors[0].message);
    }
    checks.awaitedErrors = Math.max(0, checks.awaitedErrors + invalid.length - errors.length);
  } else if (invalid.length > 0) {
    checks.unexplained = invalid;
    reportFailure(device, "invalid", invalid, otherError?.message ?? "");
  }
}

async function run(device: Device, checks: Checks): Promise<void> {
  try {
    while (checks.isDue) {
      // Dawn in Node sends an error during the very call, before its object is counted.
      await Promise.resolve();
      checks.isDue = false;
      const invalid = await findInvalid(device);
      for (const resource of invalid) resource.retract();
      report(device, checks, invalid);
    }
  } catch (error) {
    fault(error);
  }
  checks.running = undefined;
}

/** Tests every object that has not been tested. It never rejects. */
export function checkDevice(device: Device, error?: GPUError): Promise<void> {
  const checks = checksOf.get(device) ?? {
    isDue: false,
    outOfMemory: [],
    awaitedErrors: 0,
    unexplained: [],
  };
  checksOf.set(device, checks);
  if (error?.constructor.name === "GPUOutOfMemoryError") checks.outOfMemory.push(error);
  else checks.otherError ??= error;
  checks.isDue = true;
  return (checks.running ??= run(device, checks));
}
