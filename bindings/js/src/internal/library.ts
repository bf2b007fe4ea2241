/** libmemtally in wasm, and the passing of text to and from it. */
import latin1 from "memtally.wasm";

import type { LiveArray } from "../types.js";
import type { Platform } from "./platform.js";

type Pointer = number;

/** See the wasm folder, and memtally.h for the names that start with `memtally_`. */
interface Library {
  memory: WebAssembly.Memory;
  _initialize(): void;
  malloc(bytes: number): Pointer;
  free(memory: Pointer): void;
  start(): number;
  pairLedgers(arrays: number, pool: number): void;
  stageBuffer(bytes: number, usage: number): void;
  stageTexture(
    format: Pointer,
    width: number,
    height: number,
    depthOrLayers: number,
    mipLevels: number,
    samples: number,
    is3d: boolean,
    usage: number,
  ): number;
  stageTensor(bytes: number, logicalBytes: number, dtype: Pointer): void;
  stageDimension(size: number): void;
  stageFrame(index: number, file: Pointer, name: Pointer, line: number): void;
  track(ledger: number, id: number, label: Pointer, site: number, inPool: number): number;
  locate(ledger: number, id: number, site: number, frameCount: number): void;
  describe(ledger: number, id: number, label: Pointer): void;
  untrack(ledger: number, id: number): void;
  retract(ledger: number, id: number): void;
  fail(ledger: number, isStaged: boolean, frameCount: number): void;
  liveBytes(device: Pointer): number;
  stats(device: Pointer): number;
  largest(device: Pointer, count: number): number;
  largestText(device: Pointer, count: number): Pointer;
  sizeText(bytes: number): Pointer;
  escapedText(text: Pointer): Pointer;
  changes(): number;
  copyBytes(): number;
  copy(final: boolean): Pointer;
  openModel(name: Pointer): Pointer;
  endSpan(span: bigint, type: Pointer, message: Pointer): number;
  nextEvent(): Pointer;
  memtally_ledger(device: Pointer, kind: number): number;
  memtally_report_gap(sentence: Pointer): number;
  memtally_gap(index: number, buffer: Pointer, size: number): number;
  memtally_error_text(error: number): Pointer;
  memtally_span_begin(name: Pointer): bigint;
  memtally_compile_begin(model: Pointer): bigint;
  memtally_execute_begin(model: Pointer): bigint;
  memtally_model_close(model: Pointer): void;
  memtally_remaining_memory(limit: Pointer): bigint;
  memtally_configure(name: Pointer, value: Pointer, problem: Pointer, size: number): number;
}

export const TEXT_BYTES = 1024;
/** Room for the strings of one call: enough for a stack. */
const TEXT_SLOTS = 24;
const WASI_NOT_SUPPORTED = 52;

function standIn(call: () => number): Library {
  return new Proxy({} as Library, { get: () => call });
}

export let library = standIn(() => {
  throw new Error("memtally: call start() first");
});
export let loaded = false;

/** What the library has passed back during the latest call. */
export const figures: number[] = [];
export const arrays: { id: number; array: LiveArray }[] = [];

const encoder = new TextEncoder();
const decoder = new TextDecoder();
let heap = new Uint8Array();
let slots: Pointer = 0;
let nextSlot = 0;

/** A view is emptied when the memory grows. */
export function bytes(): Uint8Array<ArrayBuffer> {
  if (heap.length === 0) heap = new Uint8Array(library.memory.buffer);
  return heap;
}

function write(text: string, at: Pointer, size: number): void {
  const memory = bytes();
  let length = 0;
  // A call to the encoder costs more than copying a short ASCII label.
  for (; length < text.length && length < 32 && text.charCodeAt(length) < 0x80; length++) {
    memory[at + length] = text.charCodeAt(length);
  }
  if (length < text.length || length >= size) {
    length = encoder.encodeInto(text, memory.subarray(at, at + size - 1)).written;
  }
  memory[at + length] = 0;
}

/** Room for `TEXT_BYTES`, good for the next call. */
export function scratch(): Pointer {
  nextSlot = (nextSlot + 1) % TEXT_SLOTS;
  return slots + nextSlot * TEXT_BYTES;
}

export function pass(text: string | undefined): Pointer {
  if (text === undefined || !loaded) return 0;
  const at = scratch();
  write(text, at, TEXT_BYTES);
  return at;
}

export function read(text: Pointer, length?: number): string | null {
  if (!text) return null;
  const start = text >>> 0;
  const end = length === undefined ? bytes().indexOf(0, start) : start + length;
  return decoder.decode(bytes().subarray(start, end));
}

/** Reads text that the library allocated, and frees it. */
export function take(text: Pointer): string {
  const result = read(text) ?? "";
  library.free(text);
  return result;
}

export function check(result: number): number {
  if (result < 0) throw new Error(`memtally: ${read(library.memtally_error_text(result)) ?? ""}`);
  return result;
}

function receiveArray(
  id: number,
  size: number,
  logicalBytes: number,
  device: Pointer,
  dtype: Pointer,
  shape: Pointer,
  rank: number,
  label: Pointer,
  usage: Pointer,
  usageBytes: number,
  file: Pointer,
  line: number,
): void {
  const array = {
    bytes: size,
    logicalBytes,
    device: read(device) ?? "",
    dtype: read(dtype),
    shape: shape ? Array.from(new BigInt64Array(bytes().buffer, shape >>> 0, rank), Number) : null,
    label: read(label),
    usage: read(usage, usageBytes),
    file: read(file),
    line: line || null,
  };
  arrays.push({ id, array });
}

/** If this throws, every call to the library gives NaN from then on. */
export function load(platform: Platform): void {
  library = standIn(() => NaN);
  const fact = (name: Pointer) => platform.facts[read(name) ?? ""];
  const host = {
    monotonicNs: () => platform.monotonicNs(),
    wallNs: () => Date.now() * 1e6,
    // Programs seed Math.random, and ids must differ all the same.
    random: () => (Math.random() + (platform.monotonicNs() % 1e9) / 1e9) % 1,
    remainingBytes: () => platform.remainingBytes() ?? -1,
    number: (name: Pointer) => fact(name) ?? -1,
    text: (name: Pointer, at: Pointer, size: number) => {
      write(String(fact(name) ?? ""), at, size);
    },
    figure: (figure: number) => figures.push(figure),
    array: receiveArray,
  };
  const code = Uint8Array.from(latin1, (character) => character.charCodeAt(0));
  // Compiled synchronously, so that the hooks are on even if start() is not awaited.
  const instance = new WebAssembly.Instance(new WebAssembly.Module(code), {
    host,
    // libc's formatting links to calls on files, which nothing makes.
    wasi_snapshot_preview1: new Proxy({}, { get: () => () => WASI_NOT_SUPPORTED }),
  });
  library = instance.exports as unknown as Library;
  library._initialize();
  slots = library.malloc(TEXT_SLOTS * TEXT_BYTES);
  check(library.start());
  loaded = true;
}
