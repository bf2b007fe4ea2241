/**
 * Keeps copies of the record in IndexedDB, one for each page or worker. Each holds a Web Lock
 * while it lives, so a copy whose lock is free was left behind. A page that closes normally says
 * so in localStorage, the one place that is sure to take a write at that moment.
 */
import type { PreviousRecord } from "../types.js";
import type { Store } from "./platform.js";
import { storeFailed } from "./saving.js";

const TABLE = "records";
const PREFIX = "memtally:";
/** Of pages, and as many of workers. */
const KEPT_RECORDS = 4;

interface Saved {
  id: string;
  version: 1;
  savedAt: number;
  isPage: boolean;
  gzipped: ArrayBuffer;
  offered?: true;
}

const isPage = typeof document !== "undefined";

function outcome<T>(request: IDBRequest<T>): Promise<T> {
  return new Promise((resolve, reject) => {
    request.onsuccess = () => {
      resolve(request.result);
    };
    request.onerror = () => {
      reject(request.error ?? new Error("IndexedDB failed"));
    };
  });
}

/** An open connection would keep the page out of the back/forward cache. */
async function inTable<T>(use: (table: IDBObjectStore) => IDBRequest<T>): Promise<T> {
  const opening = indexedDB.open("memtally", 1);
  opening.onupgradeneeded = () => opening.result.createObjectStore(TABLE, { keyPath: "id" });
  const database = await outcome(opening);
  try {
    return await outcome(use(database.transaction(TABLE, "readwrite").objectStore(TABLE)));
  } finally {
    database.close();
  }
}

function transform(data: BlobPart, stream: GenericTransformStream): Promise<ArrayBuffer> {
  return new Response(new Blob([data]).stream().pipeThrough(stream)).arrayBuffer();
}

function discard(id: string): Promise<void> {
  return inTable((table) => table.delete(id));
}

/** Removes the copies of pages that closed normally, and all but the newest of the rest. */
async function tidyLeftBehind(): Promise<Saved[]> {
  const marks = isPage ? Object.keys(localStorage).filter((key) => key.startsWith(PREFIX)) : [];
  const all = await inTable((table) => table.getAll() as IDBRequest<Saved[]>);
  const living = new Set((await navigator.locks.query()).held?.map((lock) => lock.name));
  const kept: Saved[] = [];
  for (const saved of all.sort((one, other) => other.savedAt - one.savedAt)) {
    // A worker has no localStorage, so it cannot tell how a page ended.
    if (living.has(saved.id) || (saved.isPage && !isPage)) continue;
    const newer = kept.filter((other) => other.isPage === saved.isPage).length;
    const closed = isPage && localStorage.getItem(saved.id) !== null;
    if (closed || newer >= KEPT_RECORDS) await discard(saved.id);
    else kept.push(saved);
  }
  for (const mark of marks) if (!living.has(mark)) localStorage.removeItem(mark);
  return kept;
}

async function offerCrashes(): Promise<void> {
  const crashes = (await tidyLeftBehind()).filter((saved) => saved.isPage && !saved.offered);
  if (!crashes[0]) return;
  console.warn(
    `memtally: A page of this site crashed after ${new Date(crashes[0].savedAt).toLocaleString()}. ` +
      "To get its record for `memtally report`, call (await previousRecords())[0].download().",
  );
  for (const saved of crashes) await inTable((table) => table.put({ ...saved, offered: true }));
}

async function recordOf(saved: Saved): Promise<PreviousRecord> {
  const bytes = new Uint8Array(await transform(saved.gzipped, new DecompressionStream("gzip")));
  return {
    bytes,
    savedAt: new Date(saved.savedAt),
    crashed: saved.isPage || null,
    download() {
      const link = document.createElement("a");
      link.href = URL.createObjectURL(new Blob([bytes]));
      link.download = "memtally.record";
      link.click();
      URL.revokeObjectURL(link.href);
    },
    discard: () => discard(saved.id),
  };
}

/** Returns a function that releases the lock. */
function holdLock(id: string): Promise<() => void> {
  return new Promise((held, failed) => {
    navigator.locks.request(id, () => new Promise<void>(held)).catch(failed);
  });
}

export function openBrowserStore(): Store | undefined {
  // Both come with a secure context, as WebGPU does.
  if (!globalThis.isSecureContext) return undefined;
  const id = PREFIX + crypto.randomUUID();
  let lock = holdLock(id);
  let pending: Uint8Array<ArrayBuffer> | undefined;
  let hasSaved = false;
  const offered = lock.then(offerCrashes).catch(storeFailed);
  let writing = offered;

  async function write(): Promise<void> {
    const copy = pending;
    pending = undefined;
    if (!copy) return;
    const gzipped = await transform(copy, new CompressionStream("gzip"));
    const saved: Saved = { id, version: 1, savedAt: Date.now(), isPage, gzipped };
    await inTable((table) => table.put(saved));
  }

  if (isPage) {
    addEventListener("pagehide", () => {
      lock
        .then((release) => {
          release();
        })
        .catch(storeFailed);
      try {
        if (hasSaved) localStorage.setItem(id, "closed");
      } catch (error) {
        storeFailed(error);
      }
    });
    addEventListener("pageshow", ({ persisted }) => {
      if (!persisted) return;
      lock = holdLock(id);
      lock
        .then(() => {
          localStorage.removeItem(id);
        })
        .catch(storeFailed);
    });
  }
  return {
    save(copy) {
      hasSaved = true;
      if (!pending) writing = writing.then(write).catch(storeFailed);
      pending = copy;
    },
    previous: async () => {
      await offered;
      return Promise.all((await tidyLeftBehind()).map(recordOf));
    },
  };
}
