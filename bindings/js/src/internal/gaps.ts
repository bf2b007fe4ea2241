/** Saying what is not being counted. */
import { TEXT_BYTES, library, loaded, pass, read, scratch } from "./library.js";

const announced = new Set<string>();

export function noteGap(sentence: string): void {
  library.memtally_report_gap(pass(sentence));
}

export function warnOnce(sentence: string): void {
  if (!announced.has(sentence)) console.warn(`memtally: ${sentence}`);
  announced.add(sentence);
}

export function announceGap(sentence: string): void {
  warnOnce(sentence);
  noteGap(sentence);
}

export function gaps(): string[] {
  if (!loaded) return [...announced];
  const sentences = [];
  for (let at = scratch(); library.memtally_gap(sentences.length, at, TEXT_BYTES) > 0;) {
    sentences.push(read(at) ?? "");
  }
  return sentences;
}

let hasFaulted = false;

/** For what a hook catches: memtally's own trouble must never reach the program. */
export function fault(error: unknown): void {
  if (hasFaulted) return;
  hasFaulted = true;
  announceGap(`A hook failed (${String(error)}), so the figures may be wrong.`);
}
