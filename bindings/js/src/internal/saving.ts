/** Keeps a recent copy of the record where it outlasts the process. */
import { warnOnce } from "./gaps.js";
import { bytes, library } from "./library.js";
import type { Store } from "./platform.js";
import { later } from "./timers.js";

const INTERVAL_MS = 1000;
/** A larger record is saved less often, so that copying takes the same small share of the time. */
const BYTES_PER_INTERVAL = 4 << 20;

export let store: Store | undefined;
let savedChanges = 0;
let otherChanges = 0;

export function copyRecord(final: boolean): Uint8Array<ArrayBuffer> {
  const copy = library.copy(final) >>> 0;
  if (!copy) throw new Error("memtally: the record could not be copied");
  const result = bytes().slice(copy, copy + library.copyBytes());
  library.free(copy);
  return result;
}

export function storeFailed(error: unknown): void {
  if (store) warnOnce(`The record cannot be saved (${String(error)}), so a crash would lose it.`);
  store = undefined;
}

/** For changes that are not to a row. */
export function markChanged(): void {
  otherChanges++;
}

export function save(final = false): void {
  if (!store) return;
  try {
    savedChanges = library.changes() + otherChanges;
    store.save(copyRecord(final));
  } catch (error) {
    storeFailed(error);
  }
}

function saveRegularly(): void {
  if (!store) return;
  if (library.changes() + otherChanges !== savedChanges) save();
  later(INTERVAL_MS * Math.ceil(library.copyBytes() / BYTES_PER_INTERVAL), saveRegularly);
}

export function startSaving(opened: Store | undefined): void {
  store = opened;
  store?.atExit?.(() => {
    save(true);
  });
  saveRegularly();
}
