/** The package in Node. */
import { randomUUID } from "node:crypto";
import { readFileSync, renameSync, statSync, writeFileSync } from "node:fs";
import { hostname, totalmem } from "node:os";
import { join } from "node:path";

import type { Platform, Store } from "./internal/platform.js";
import { startOn } from "./internal/start.js";
import type { Options } from "./types.js";

export * from "./api.js";

const SETTING = /^MEMTALLY_OBSERVER_(.+)/;
/** In /proc/self/stat, counted from the field after the program's name. */
const START_TICKS_FIELD = 19;

/** What lets a report see that this record and the capture library's are of one process. */
function linuxFacts(): Platform["facts"] {
  try {
    const status = readFileSync("/proc/self/stat", "latin1");
    return {
      startTicks: Number(status.slice(status.lastIndexOf(")") + 2).split(" ")[START_TICKS_FIELD]),
      pidNamespace: statSync("/proc/self/ns/pid").ino,
      bootId: readFileSync("/proc/sys/kernel/random/boot_id", "latin1").trim(),
    };
  } catch {
    return {};
  }
}

/** Joins the run of `memtally run`, if there is one. Each worker thread has a file of its own. */
function openRunStore(): Store | undefined {
  const run = process.env.MEMTALLY_RUN;
  if (!run) return undefined;
  const path = join(run, `${String(process.pid)}-guest-${randomUUID().slice(0, 8)}.record`);
  return {
    save(copy) {
      // Pruning knows this suffix, so a kill in the middle of a save leaves nothing for good.
      writeFileSync(`${path}.draft`, copy, { mode: 0o600 });
      renameSync(`${path}.draft`, path);
    },
    atExit: (save) => process.on("exit", save),
  };
}

function node(): Platform {
  const gigabytes = String(Math.ceil(totalmem() / 2 ** 30));
  return {
    facts: {
      pid: process.pid,
      parentPid: process.ppid,
      host: hostname(),
      directory: process.cwd(),
      title: process.argv[1] ?? "node",
      deviceClass: `${process.platform}-${process.arch}-${gigabytes}gb`,
      ...linuxFacts(),
    },
    settings: Object.entries(process.env).flatMap(([variable, value]) => {
      const name = SETTING.exec(variable)?.[1];
      return name && value ? [[name, value] as [string, string]] : [];
    }),
    monotonicNs: () => Number(process.hrtime.bigint()),
    remainingBytes: () => (process as { availableMemory?: () => number }).availableMemory?.(),
    openStore: openRunStore,
  };
}

/** Starts counting. Call it before asking for a device. Later calls only apply their options. */
export function start(options: Options = {}): Promise<void> {
  startOn(node, options, start);
  return Promise.resolve();
}
