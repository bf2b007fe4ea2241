/** Where in the program an allocation comes from. */
import type { Options } from "../types.js";

export interface Frame {
  file: string;
  name: string;
  line: number;
}

/** A stack, from the program's own innermost frame outwards. No two share an id. */
export interface Site {
  id: number;
  frames: Frame[];
}

/** A captured stack. Turning it into text costs more than capturing it, so that waits. */
export interface Trace {
  stack?: unknown;
}

export type Boundary = (...args: never[]) => unknown;

const CAPTURED_FRAMES = 48;
const KEPT_FRAMES = 10;
const KNOWN_STACKS = 2048;

/** "at name (file:1:2)" or "at file:1:2" in V8, and "name@file:1:2" elsewhere. */
const FRAME = /^(?:\s+at (?:async )?(?:(.*?) \()?|([^@]*)@)(.+):(\d+):\d+\)?$/;
const LIBRARY_FILE =
  /^node:|\/node_modules\/|\/@tensorflow[/_]|onnxruntime|\/(tf|ort)(js)?(-(core|layers|converter|backend-\w+|wasm[\w-]*))?(\.(all|webgpu|jsep|asyncify|bundle|es2017|fesm|min))*\.m?js$/;
/** For a bundle, in which only names tell TensorFlow.js from the program. Bundlers add digits. */
const TFJS_FUNCTION =
  /__op$|^(\w+\.)?(tensor(\dd)?|scalar|zeros|ones|fill|range|linspace|tidy|variable)\d*$|^_?(Tensor|Variable)\d*\./;
const TFJS_MODEL = /^_?(LayersModel|Sequential|GraphModel)\d*\./;

export const stacks = { mode: "auto" as NonNullable<Options["stacks"]>, leakChecks: 0 };

const sites = new Map<string, Site>();
let lastSiteId = 0;
let programFile: string | undefined;

/** The stack above the call to `boundary`. */
export function trace(boundary: Boundary): Trace | undefined {
  if (stacks.mode === "off" && stacks.leakChecks === 0) return undefined;
  const captured = {};
  const limit = Error.stackTraceLimit;
  Reflect.set(Error, "stackTraceLimit", CAPTURED_FRAMES);
  Error.captureStackTrace(captured, boundary);
  Reflect.set(Error, "stackTraceLimit", limit);
  return captured;
}

/** A URL's query may hold a secret, and a data URL holds the whole script. */
function fileOf(location: string): string {
  if (location.startsWith("eval at ")) return "<eval>";
  if (location.startsWith("data:")) return "data:";
  if (!location.includes("://")) return location;
  const url = location.replace(/[?#].*/, "");
  return url.startsWith("file://") ? decodeURIComponent(url.slice("file://".length)) : url;
}

function parse(stack: string): Frame[] {
  return stack.split("\n").flatMap((text) => {
    const [, v8Name, otherName, location, line] = FRAME.exec(text) ?? [];
    if (location === undefined) return [];
    return { file: fileOf(location), name: v8Name ?? otherName ?? "", line: Number(line) };
  });
}

/** How many frames belong to TensorFlow.js, when it is served under a name of the program's. */
function tfjsFrameCount(frames: Frame[]): number {
  const file = frames[0]?.file ?? "";
  if (LIBRARY_FILE.test(file)) return 0;
  const outside = frames.findIndex((frame) => frame.file !== file);
  if (file !== programFile && outside > 0) return outside;
  const model = frames.findLastIndex((frame) => TFJS_MODEL.test(frame.name));
  if (model >= 0) return model + 1;
  const entry = frames.findIndex((frame) => TFJS_FUNCTION.test(frame.name));
  return frames.findIndex((frame, at) => at > entry && !TFJS_FUNCTION.test(frame.name));
}

export function siteOf(captured: Trace | undefined, inTfjs: boolean): Site | undefined {
  const stack = captured?.stack;
  if (typeof stack !== "string") return undefined;
  let site = sites.get(stack);
  if (!site) {
    const frames = parse(stack);
    const from = inTfjs ? tfjsFrameCount(frames) : 0;
    const own = frames.findIndex((frame, at) => at >= from && !LIBRARY_FILE.test(frame.file));
    site = { id: ++lastSiteId, frames: frames.slice(Math.max(own, 0)).slice(0, KEPT_FRAMES) };
    if (sites.size >= KNOWN_STACKS) sites.clear();
    sites.set(stack, site);
  }
  return site;
}

export function noteProgramFile(start: Boundary): void {
  programFile = siteOf(trace(start), false)?.frames[0]?.file;
}
