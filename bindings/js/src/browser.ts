/** The package in a page or a worker. */
import { openBrowserStore } from "./internal/browser_store.js";
import type { Platform } from "./internal/platform.js";
import { startOn } from "./internal/start.js";
import type { Options } from "./types.js";

export * from "./api.js";

function browser(): Platform {
  const { location, navigator } = globalThis as Partial<typeof globalThis>;
  const gigabytes = (navigator as { deviceMemory?: number } | undefined)?.deviceMemory;
  return {
    facts: {
      host: location?.host,
      title: location && (/[^/]+$/.exec(location.pathname)?.[0] ?? location.host),
      deviceClass: gigabytes ? `browser-${String(gigabytes)}gb` : "browser",
    },
    settings: [],
    monotonicNs: () => performance.now() * 1e6,
    remainingBytes: () => undefined,
    openStore: openBrowserStore,
  };
}

/** Starts counting. Call it before asking for a device. Later calls only apply their options. */
export function start(options: Options = {}): Promise<void> {
  startOn(browser, options, start);
  return Promise.resolve();
}
