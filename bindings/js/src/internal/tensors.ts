/**
 * Follows the storage behind TensorFlow.js tensors. Its WebGPU back end has one entry for each,
 * however many tensors share it, and any kernel may set an entry's fields. So they become setters.
 */
import { fault } from "./gaps.js";
import { library, pass } from "./library.js";
import { type Resource, type Tenant, resourceOf } from "./resources.js";
import { ARRAY, ledgerOf, newId, trackStaged } from "./rows.js";
import type { Site } from "./stacks.js";

type Values = ArrayBufferView | (ArrayBufferView | null | undefined)[];

export interface Entry {
  dtype: string;
  shape: number[];
  refCount: number;
  values?: Values | null | undefined;
  resource?: unknown;
  complexTensorInfos?: Record<string, { dataId: object }>;
}

const NOWHERE = -1;
let cpuLedger = NOWHERE;
let hostLedger = NOWHERE;

export function elementCount(shape: readonly number[]): number {
  return shape.reduce((count, size) => count * size, 1);
}

function isSameShape(one: number[], other: number[]): boolean {
  return one.length === other.length && one.every((size, at) => size === other[at]);
}

/** Strings are kept as UTF-8, each in an array of its own. */
function bytesOf(values: Values): number {
  if (!Array.isArray(values)) return values.byteLength;
  return values.reduce((bytes, text) => bytes + (text?.byteLength ?? 0), 0);
}

export class Storage implements Tenant {
  readonly id = newId();
  label: string | undefined = undefined;
  bytes = 0;
  refCount = 0;
  values: Entry["values"] = undefined;
  resource: unknown = undefined;
  #valuesLedger = NOWHERE;
  #valuesBytes = 0;
  #home: Resource | undefined = undefined;
  #isAlive = false;
  /** The shapes of the tensors that share it, oldest first. Each tensor has an array of its own. */
  readonly #views: number[][] = [];

  constructor(
    readonly dtype: string,
    public shape: number[],
    readonly site: Site | undefined,
    /** The back end's live storages that hold values. */
    readonly withValues: Set<Storage>,
  ) {}

  stage(bytes = this.bytes): void {
    const isNarrow = this.dtype === "bool";
    library.stageTensor(bytes, isNarrow ? elementCount(this.shape) : bytes, pass(this.dtype));
    for (const size of this.shape) library.stageDimension(size);
  }

  /** Values are the tensor itself until it is uploaded. After that they are a cached copy. */
  #placeValues(): void {
    const values = this.#isAlive ? this.values : undefined;
    const isCopy = this.resource != null || this.dtype === "complex64";
    const ledger = !values ? NOWHERE : isCopy ? hostLedger : cpuLedger;
    const bytes = values ? bytesOf(values) : 0;
    if (ledger === this.#valuesLedger && bytes === this.#valuesBytes) return;
    if (this.#valuesLedger !== NOWHERE) library.untrack(this.#valuesLedger, this.id);
    this.#valuesLedger = ledger;
    this.#valuesBytes = bytes;
    if (ledger === NOWHERE) {
      this.withValues.delete(this);
      return;
    }
    this.withValues.add(this);
    this.stage(bytes);
    trackStaged(ledger, this, false);
  }

  #placeResource(): void {
    const home = this.#isAlive ? resourceOf.get(this.resource) : undefined;
    if (home === this.#home) return;
    this.evict();
    this.#home = home;
    if (!home) return;
    this.bytes = home.bytes;
    this.stage();
    if (home.pooled) {
      home.moveIn(this);
      if (home.counted) trackStaged(home.device.arrays, this, true);
    } else {
      // The program lent its own buffer, which is counted already.
      library.describe(home.ledger, home.id, 0);
    }
  }

  evict(): void {
    if (this.#home?.tenant !== this) return;
    this.#home.tenant = undefined;
    library.untrack(this.#home.device.arrays, this.id);
  }

  /** Brings the rows into line with the fields. */
  update(): void {
    try {
      this.#isAlive = this.refCount > 0;
      this.#placeValues();
      this.#placeResource();
    } catch (error) {
      fault(error);
    }
  }

  #describe(): void {
    this.stage();
    const home = this.#home;
    const label = pass(this.label);
    if (this.#valuesLedger !== NOWHERE) library.describe(this.#valuesLedger, this.id, label);
    if (home?.pooled) library.describe(home.device.arrays, this.id, label);
    else if (home) library.describe(home.ledger, home.id, 0);
  }

  name(label: string): void {
    this.label = label;
    this.#describe();
  }

  /** Kernels allocate in shapes of their own, such as [1, 500, 300] for a product of matrices. */
  #takeOldestShape(): void {
    const [shape] = this.#views;
    if (!shape || isSameShape(shape, this.shape)) return;
    this.shape = shape;
    this.#describe();
  }

  addView(shape: number[]): void {
    if (this.#views.push(shape) === 1) this.#takeOldestShape();
  }

  removeView(shape: number[]): void {
    const at = this.#views.lastIndexOf(shape);
    if (at >= 0) this.#views.splice(at, 1);
    if (at === 0) this.#takeOldestShape();
  }

  /** Also lets go of the memory, since a resource may remember this for long. */
  end(): void {
    this.refCount = 0;
    this.update();
    this.values = this.resource = undefined;
  }
}

const STORAGE = Symbol("memtally");

export class WatchedEntry {
  declare [STORAGE]: Storage;

  /** `target` may be `entry` itself, for one that the back end already holds. */
  static watch(entry: Entry, target: object, storage: Storage): void {
    const { refCount, values, resource, ...others } = entry;
    if (target === entry) {
      for (const field of ["refCount", "values", "resource"]) Reflect.deleteProperty(entry, field);
      Object.setPrototypeOf(entry, WatchedEntry.prototype);
    }
    Object.assign(target, others);
    (target as WatchedEntry)[STORAGE] = storage;
    storage.refCount = refCount;
    storage.values = values;
    storage.resource = resource;
    storage.update();
  }

  static storageOf(entry: unknown): Storage | undefined {
    return entry instanceof WatchedEntry ? entry[STORAGE] : undefined;
  }

  get refCount(): number {
    return this[STORAGE].refCount;
  }

  set refCount(count: number) {
    const storage = this[STORAGE];
    const livesOrDies = count > 0 !== storage.refCount > 0;
    storage.refCount = count;
    if (livesOrDies) storage.update();
  }

  get values(): Entry["values"] {
    return this[STORAGE].values;
  }

  set values(values: Entry["values"]) {
    this[STORAGE].values = values;
    this[STORAGE].update();
  }

  get resource(): unknown {
    return this[STORAGE].resource;
  }

  set resource(resource: unknown) {
    this[STORAGE].resource = resource;
    this[STORAGE].update();
  }
}

export function openHostLedgers(): void {
  cpuLedger = ledgerOf("cpu", ARRAY);
  hostLedger = ledgerOf("host", ARRAY);
}
