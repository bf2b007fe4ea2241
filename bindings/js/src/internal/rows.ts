/** Puts buffers, textures and tensors in the record. */
import { check, library, pass } from "./library.js";
import { save } from "./saving.js";
import type { Site } from "./stacks.js";

const WANTS_FRAMES = 1;
const WANTS_SAVING = 2;

/** enum memtally_kind */
export const ARRAY = 0;
export const POOL = 3;

export interface Row {
  readonly id: number;
  readonly site: Site | undefined;
  readonly bytes: number;
  readonly dtype: string | undefined;
  readonly shape: readonly number[] | undefined;
  label: string | undefined;
  /** Gives the library the size and the type, for the call that follows. */
  stage(): void;
}

/** Ids rise, so they also tell which rows are new. */
export let lastId = 0;

export function newId(): number {
  return ++lastId;
}

export function ledgerOf(device: string, kind: number): number {
  return check(library.memtally_ledger(pass(device), kind));
}

/** Returns how many frames there are. */
export function stageFrames(site: Site | undefined): number {
  const frames = site?.frames ?? [];
  frames.forEach(({ file, name, line }, index) => {
    library.stageFrame(index, pass(file), pass(name || undefined), line);
  });
  return frames.length;
}

/** The row must have been staged. */
export function trackStaged(ledger: number, row: Row, inPool: boolean): void {
  const site = row.site?.id ?? 0;
  const wants = library.track(ledger, row.id, pass(row.label), site, inPool ? 1 : 0);
  if (wants & WANTS_FRAMES) library.locate(ledger, row.id, site, stageFrames(row.site));
  if (wants & WANTS_SAVING) save();
}
