import { configure } from "../spans.js";
import type { Options } from "../types.js";
import { outOfMemoryCallbacks } from "./failures.js";
import { announceGap, warnOnce } from "./gaps.js";
import { load, loaded } from "./library.js";
import type { Platform } from "./platform.js";
import { startSaving, storeFailed } from "./saving.js";
import { type Boundary, noteProgramFile, stacks } from "./stacks.js";
import { openHostLedgers } from "./tensors.js";
import { findEngine } from "./tfjs.js";
import { hookWebGPU } from "./webgpu.js";
import type { Classes } from "./wrapping.js";

let started = false;
let hooked = false;

function checkOptions({ stacks: mode, onOutOfMemory }: Record<string, unknown>): void {
  if (mode !== undefined && mode !== "auto" && mode !== "all" && mode !== "off") {
    throw new TypeError('memtally: stacks must be "auto", "all" or "off"');
  }
  if (onOutOfMemory !== undefined && typeof onOutOfMemory !== "function") {
    throw new TypeError("memtally: onOutOfMemory must be a function");
  }
}

function startLibrary(platform: Platform, options: Options): void {
  try {
    load(platform);
  } catch (error) {
    warnOnce(`WebAssembly cannot run here (${String(error)}), so nothing is counted.`);
    return;
  }
  openHostLedgers();
  for (const [name, value] of platform.settings) {
    try {
      configure({ [name]: value });
    } catch (error) {
      announceGap((error as Error).message.replace("memtally: ", ""));
    }
  }
  try {
    if (options.save !== false) startSaving(platform.openStore());
  } catch (error) {
    storeFailed(error);
  }
}

/** `entry` is the function that the program called. */
export function startOn(platform: () => Platform, options: Options, entry: Boundary): void {
  checkOptions({ ...options });
  stacks.mode = options.stacks ?? stacks.mode;
  if (options.onOutOfMemory) outOfMemoryCallbacks.add(options.onOutOfMemory);
  if (!started) {
    started = true;
    noteProgramFile(entry);
    startLibrary(platform(), options);
  }
  if (hooked || !loaded) return;
  const classes = (options.globals ?? globalThis) as Classes;
  if (classes.GPUDevice) {
    hooked = true;
    hookWebGPU(classes);
    findEngine();
  } else {
    warnOnce(NO_WEBGPU);
  }
}

const NO_WEBGPU =
  "There is no WebGPU here, so nothing is counted. A page needs HTTPS or localhost; in Node, " +
  "make the WebGPU classes global before start().";

/** Why nothing is counted, if that is so. */
export function startDoubts(): string[] {
  return loaded && !hooked ? [NO_WEBGPU] : [];
}
