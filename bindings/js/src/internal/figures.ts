/** Reads figures and lists out of the library. */
import type { LiveArray, MemoryStats } from "../types.js";
import { arrays, check, figures, library, pass, take } from "./library.js";

const MAX_COUNT = 2 ** 32 - 1;

export function statsOf(device: string | undefined): MemoryStats {
  figures.length = 0;
  check(library.stats(pass(device)));
  const figure = (at: number) => figures[at] ?? NaN;
  const known = (at: number) => (figure(at) >= 0 ? figure(at) : null);
  return {
    bytesInUse: figure(0),
    peakBytesInUse: figure(1),
    numAllocs: figure(2),
    largestAllocSize: figure(3),
    poolBytes: known(4),
    peakPoolBytes: known(5),
    liveCount: figure(6),
    poolBytesInUse: known(7),
    logicalBytes: figure(0) - figure(8),
  };
}

export function pooledBytesOf(stats: MemoryStats): number {
  return (stats.poolBytes ?? 0) - (stats.poolBytesInUse ?? 0);
}

function checkedCount(count: number): number {
  if (!(count >= 0)) throw new RangeError("memtally: the count must be 0 or more");
  return Math.min(count, MAX_COUNT);
}

export function largestOf(count: number, device?: string): { id: number; array: LiveArray }[] {
  check(library.largest(pass(device), checkedCount(count)));
  return arrays.splice(0);
}

export function tableOf(count: number, device?: string): string {
  check(library.liveBytes(pass(device)));
  return take(library.largestText(pass(device), checkedCount(count))).trimEnd();
}

export function sizeText(bytes: number): string {
  return take(library.sizeText(bytes));
}

/** The program's text, made safe for a terminal. */
export function escaped(text: string): string {
  return take(library.escapedText(pass(text)));
}

/** Such as "float32 [2, 3] at train.js:12". */
export function originText(array: Pick<LiveArray, "dtype" | "shape" | "file" | "line">): string {
  const { dtype, shape, file, line } = array;
  const words = [dtype, shape && `[${shape.join(", ")}]`, file && `at ${file}:${String(line)}`];
  return escaped(words.filter(Boolean).join(" "));
}
