/** Makes a failed allocation loud: in the record, on the console and to the program's callback. */
import type { FailedRequest, Failure } from "../types.js";
import type { Device } from "./devices.js";
import {
  escaped,
  largestOf,
  originText,
  pooledBytesOf,
  sizeText,
  statsOf,
  tableOf,
} from "./figures.js";
import { library } from "./library.js";
import type { Resource } from "./resources.js";
import { type Row, stageFrames } from "./rows.js";
import { save } from "./saving.js";

const LISTED_HOLDERS = 10;
const REMEMBERED_FAILURES = 16;
/** A program that is out of memory may fail on every frame. */
const CONSOLE_INTERVAL_MS = 5000;

const HEADLINES = {
  "out-of-memory": "is out of memory",
  "over-limit": "was asked for a buffer over its maxBufferSize",
  invalid: "refused an invalid request",
  "device-lost": "was lost",
};

export const latestFailures: Failure[] = [];
export const outOfMemoryCallbacks = new Set<(failure: Failure) => void>();
const shownAt = new Map<string, number>();

/** A tensor says more than the pooled buffer that was made for it. */
function culpritOf(resource: Resource): Row {
  return resource.earlyTenants?.[0] ?? resource;
}

function requestOf(resource: Resource): FailedRequest {
  const { dtype, shape, label, site } = culpritOf(resource);
  return {
    bytes: resource.bytes,
    dtype: dtype ?? null,
    shape: shape ? [...shape] : null,
    label: label ?? null,
    file: site?.frames[0]?.file ?? null,
    line: site?.frames[0]?.line ?? null,
  };
}

function textOf(failure: Omit<Failure, "text">, holders: string): string {
  const { request, count, pooledBytes, message } = failure;
  const lines = [`memtally: ${failure.device} ${HEADLINES[failure.reason]}.`];
  if (request) {
    const label = request.label && `"${escaped(request.label)}"`;
    const others = count > 1 && `(and ${String(count - 1)} more)`;
    const words = [sizeText(request.bytes), label, originText(request), others];
    lines.push(`Failed request: ${words.filter(Boolean).join(" ")}`);
  }
  if (message) lines.push(`WebGPU says: ${escaped(message.split("\n")[0] ?? "")}`);
  if (pooledBytes) lines.push(`${sizeText(pooledBytes)} is idle in the pool of TensorFlow.js.`);
  return [...lines, `Held: ${holders}`].join("\n");
}

function deliver(failure: Failure, isOutOfMemory: boolean): void {
  if (latestFailures.push(failure) > REMEMBERED_FAILURES) latestFailures.shift();
  if (performance.now() >= (shownAt.get(failure.reason) ?? -Infinity) + CONSOLE_INTERVAL_MS) {
    shownAt.set(failure.reason, performance.now());
    console.error("%s", failure.text);
  }
  // Each in its own microtask, so that one that throws is reported as the program's own error.
  for (const callback of isOutOfMemory ? outOfMemoryCallbacks : []) {
    queueMicrotask(() => {
      callback(failure);
    });
  }
}

/** `failed` must no longer be counted. The holders are those of this moment. */
export function reportFailure(
  device: Device,
  reason: Failure["reason"],
  failed: Resource[],
  message: string,
): void {
  const [first] = failed;
  const isOutOfMemory = reason === "device-lost" ? /memory/i.test(message) : reason !== "invalid";
  if (isOutOfMemory) {
    const culprit = first && culpritOf(first);
    culprit?.stage();
    library.fail(device.arrays, culprit !== undefined, stageFrames(culprit?.site));
    save();
  }
  const stats = statsOf(device.name);
  const holders = tableOf(LISTED_HOLDERS, device.name);
  const known = {
    reason,
    device: device.name,
    count: failed.length,
    message,
    liveBytes: stats.bytesInUse,
    pooledBytes: pooledBytesOf(stats),
    largest: largestOf(LISTED_HOLDERS, device.name).map(({ array }) => array),
  };
  // By then TensorFlow.js has said which tensor a new buffer was for.
  queueMicrotask(() => {
    const failure = { ...known, request: first ? requestOf(first) : null };
    deliver({ ...failure, text: textOf(failure, holders) }, isOutOfMemory);
  });
}
