import { largestOf, originText, sizeText } from "./internal/figures.js";
import { resourceOf } from "./internal/resources.js";
import { lastId } from "./internal/rows.js";
import { stacks } from "./internal/stacks.js";
import { idsOfTensor } from "./internal/tfjs.js";
import { memory, settle } from "./queries.js";
import type { Leak, Leaks } from "./types.js";

interface Returned {
  ids: Set<number | undefined>;
  tensors: number;
}

/** Looks where `tf.tidy` does: through arrays and plain objects. */
function findReturned(result: unknown): Returned {
  const returned: Returned = { ids: new Set(), tensors: 0 };
  const pending = new Set([result]);
  for (const value of pending) {
    if (typeof value !== "object" || !value) continue;
    returned.ids.add(resourceOf.get(value)?.id);
    if ("dataId" in value) {
      for (const id of idsOfTensor(value.dataId as object)) returned.ids.add(id);
      returned.tensors++;
    } else if (Array.isArray(value) || Object.getPrototypeOf(value) === Object.prototype) {
      for (const member of Object.values(value)) pending.add(member);
    }
  }
  return returned;
}

function leaksBetween(firstId: number, endId: number, returned: Returned): Leak[] {
  const groups = new Map<string, Leak>();
  for (const { id, array } of largestOf(Infinity)) {
    if (id < firstId || id > endId || returned.ids.has(id)) continue;
    const { device, dtype, shape, usage, file, line } = array;
    const kind = { device, dtype, shape, usage, file, line };
    const key = JSON.stringify(kind);
    const group = groups.get(key) ?? { bytes: 0, count: 0, ...kind };
    group.bytes += array.bytes;
    group.count++;
    groups.set(key, group);
  }
  return [...groups.values()].sort((one, other) => other.bytes - one.bytes);
}

function rowText(leak: Leak): string {
  const what = [leak.usage, originText(leak)].filter(Boolean).join(" ");
  return `${sizeText(leak.bytes).padStart(10)}  ${leak.device}  ${String(leak.count)} x ${what}`;
}

/**
 * Runs `body` and lists, by line, what was allocated meanwhile and is still alive. What `body`
 * returns is not a leak. Every allocation gets its own stack for the duration.
 */
export async function findLeaks<T>(body: () => T): Promise<Leaks<Awaited<T>>> {
  const tensorsBefore = memory().numTensors;
  const firstId = lastId + 1;
  let result;
  stacks.leakChecks++;
  try {
    result = await body();
  } finally {
    stacks.leakChecks--;
  }
  const tensorsAfter = memory().numTensors;
  const endId = lastId;
  await settle();
  const returned = findReturned(result);
  const leaks = leaksBetween(firstId, endId, returned);
  const bytes = leaks.reduce((sum, leak) => sum + leak.bytes, 0);
  const count = leaks.reduce((sum, leak) => sum + leak.count, 0);
  const tensors = Math.max(0, tensorsAfter - tensorsBefore - returned.tensors);
  const headline = `${sizeText(bytes)} left behind in ${String(count)} array${count === 1 ? "" : "s"}`;
  return {
    result,
    bytes,
    count,
    tensors,
    leaks,
    text: [headline, ...leaks.map(rowText)].join("\n"),
  };
}
