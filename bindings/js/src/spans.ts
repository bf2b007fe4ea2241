import {
  TEXT_BYTES,
  check,
  figures,
  library,
  pass,
  read,
  scratch,
  take,
} from "./internal/library.js";
import { markChanged } from "./internal/saving.js";
import type { Model, ObserverEvent, Span, SpanFigures, SpanResult } from "./types.js";

function named(name: string): number {
  if (!name) throw new TypeError("memtally: the name must not be empty");
  return pass(name);
}

function opened(key: bigint): Span {
  check(Number(key));
  markChanged();
  let result: SpanFigures | undefined;
  return {
    end(error) {
      if (result) return result;
      const { name = "Error", message = "" } = error instanceof Error ? error : {};
      figures.length = 0;
      check(library.endSpan(key, pass(error === undefined ? undefined : name), pass(message)));
      markChanged();
      return (result = { peakBytes: figures[0] ?? NaN, netBytes: figures[1] ?? NaN });
    },
  };
}

function isPromise(value: unknown): value is PromiseLike<unknown> {
  return typeof (value as Partial<PromiseLike<unknown>> | null | undefined)?.then === "function";
}

/** Ends the span when `body` has finished, which for an async one is when its promise settles. */
function within(
  open: Span,
  body: () => unknown,
  finish: (result: unknown, figures: SpanFigures) => unknown,
): unknown {
  const succeed = (result: unknown) => finish(result, open.end());
  const fail = (error: unknown) => {
    open.end(error ?? null);
    throw error;
  };
  try {
    const result = body();
    return isPromise(result) ? result.then(succeed, fail) : succeed(result);
  } catch (error) {
    return fail(error);
  }
}

/** A named stretch of time. Without a body, it lasts until its `end()`. Spans may overlap. */
export function span(name: string): Span;
export function span<T>(name: string, body: () => PromiseLike<T>): Promise<SpanResult<T>>;
export function span<T>(name: string, body: () => T): SpanResult<T>;
export function span(name: string, body?: () => unknown): unknown {
  const open = opened(library.memtally_span_begin(named(name)));
  return body ? within(open, body, (result, measured) => ({ result, ...measured })) : open;
}

/** Call it before loading a model. The observer's policy chooses which of its spans to log. */
export function openModel(name: string): Model {
  let model = library.openModel(named(name));
  const run = <T>(key: bigint, body: () => T) => within(opened(key), body, (result) => result) as T;
  return {
    compile: (body) => run(library.memtally_compile_begin(model), body),
    execute: (body) => run(library.memtally_execute_begin(model), body),
    close() {
      library.memtally_model_close(model);
      model = 0;
    },
  };
}

/** Changes the observer's settings, which have the names that docs/observer.md gives them. */
export function configure(settings: Record<string, string | number | boolean>): void {
  for (const [key, value] of Object.entries(settings)) {
    const name = key.replace(/(?<=[a-z])[A-Z]/g, "_$&").toLowerCase();
    const text = String(typeof value === "boolean" ? Number(value) : value);
    const problem = scratch();
    if (library.memtally_configure(pass(name), pass(text), problem, TEXT_BYTES) < 0) {
      throw new RangeError(`memtally: ${read(problem) ?? ""}`);
    }
  }
}

/** Takes the events that have been logged since the last call, oldest first. */
export function takeEvents(): ObserverEvent[] {
  const events = [];
  for (let line; (line = take(library.nextEvent()));) {
    events.push(JSON.parse(line) as ObserverEvent);
  }
  return events;
}
