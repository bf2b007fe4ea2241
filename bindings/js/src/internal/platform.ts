import type { PreviousRecord } from "../types.js";

/** What differs between a browser and Node. */
export interface Platform {
  /** What src/os/wasi asks for by name. */
  facts: Partial<Record<string, string | number>>;
  /** Settings for the observer. */
  settings: [name: string, value: string][];
  monotonicNs(): number;
  remainingBytes(): number | undefined;
  /** Returns where copies of the record go, if anywhere. */
  openStore(): Store | undefined;
}

export interface Store {
  save(copy: Uint8Array<ArrayBuffer>): void;
  /** Arranges for `save` to be called when the process exits. */
  atExit?(save: () => void): void;
  previous?(): Promise<PreviousRecord[]>;
}
