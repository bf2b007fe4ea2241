/** A buffer or a texture, from its creation until it is destroyed, collected or found invalid. */
import { attachment } from "./attachment.js";
import type { Device } from "./devices.js";
import { library, pass } from "./library.js";
import { type Row, newId, trackStaged } from "./rows.js";
import type { Site } from "./stacks.js";

const REMEMBERED_DESTROYED = 16;
const LARGE_BYTES = 1 << 20;
const REMEMBERED_TENANTS = 8;

/** A tensor that lives in a pooled resource. */
export interface Tenant extends Row {
  evict(): void;
}

export const resourceOf = attachment<Resource>();

const collected = new FinalizationRegistry<Resource>((resource) => {
  resource.release();
});

/**
 * Weak references are dear, and keep their target until the microtasks have run anyway. So new
 * resources are held strongly until then, and those already destroyed never need one.
 */
let young: Resource[] = [];

function weakenYoung(): void {
  for (const resource of young) resource.weaken();
  young = [];
}

/** Whether nothing has been created since the microtasks last ran. */
export function isFirstInTurn(): boolean {
  return young.length === 0;
}

export class Resource implements Row {
  readonly id = newId();
  pooled = false;
  /** Known to be valid, or known not to be. */
  checked = false;
  failed = false;
  tenant: Tenant | undefined = undefined;
  /** The first to live here, which may have gone again before a failure is known. */
  earlyTenants: Tenant[] | undefined = undefined;
  /** Its place in the device's list, or -1 unless it is counted. */
  #index = -1;
  #strong: GPUBuffer | GPUTexture | undefined = undefined;
  #weak: WeakRef<GPUBuffer | GPUTexture> | undefined = undefined;

  constructor(
    readonly device: Device,
    readonly bytes: number,
    readonly usage: number,
    public label: string | undefined,
    readonly site: Site | undefined,
  ) {}

  get dtype(): string | undefined {
    return undefined;
  }

  get shape(): number[] | undefined {
    return undefined;
  }

  get counted(): boolean {
    return this.#index >= 0;
  }

  get ledger(): number {
    return this.pooled ? this.device.pool : this.device.arrays;
  }

  get object(): GPUBuffer | GPUTexture | undefined {
    return this.#strong ?? this.#weak?.deref();
  }

  stage(): void {
    library.stageBuffer(this.bytes, this.usage);
  }

  count(object: GPUBuffer | GPUTexture): void {
    this.#strong = object;
    this.#index = this.device.resources.push(this) - 1;
    if (young.push(this) === 1) queueMicrotask(weakenYoung);
    this.stage();
    trackStaged(this.ledger, this, false);
  }

  weaken(): void {
    if (!this.counted || !this.#strong) return;
    this.#weak = new WeakRef(this.#strong);
    collected.register(this.#strong, this);
    this.#strong = undefined;
  }

  setPooled(pooled: boolean): void {
    const moves = this.counted && pooled !== this.pooled;
    if (moves) library.untrack(this.ledger, this.id);
    this.pooled = pooled;
    if (!moves) return;
    this.stage();
    trackStaged(this.ledger, this, false);
  }

  relabel(label: string): void {
    this.label = label;
    this.stage();
    library.describe(this.ledger, this.id, pass(label));
  }

  moveIn(tenant: Tenant): void {
    this.tenant = tenant;
    this.earlyTenants ??= [];
    if (this.earlyTenants.length < REMEMBERED_TENANTS) this.earlyTenants.push(tenant);
  }

  release(): void {
    if (!this.counted) return;
    const { resources } = this.device;
    const last = resources.pop();
    if (last && last !== this) {
      resources[this.#index] = last;
      last.#index = this.#index;
    }
    this.#index = -1;
    this.#strong = undefined;
    this.tenant?.evict();
    library.untrack(this.ledger, this.id);
  }

  destroy(object: GPUBuffer | GPUTexture): void {
    if (!this.counted) return;
    this.release();
    if (young.length > 1 && young[young.length - 1] === this) young.pop();
    if (this.checked || this.bytes < LARGE_BYTES) return;
    this.#strong = object;
    if (this.device.destroyed.push(this) > REMEMBERED_DESTROYED) this.device.destroyed.shift();
  }

  /** Takes it out of the totals and the peaks, with the tensors that it held. */
  retract(): void {
    for (const tenant of new Set([this.tenant, ...(this.earlyTenants ?? [])])) {
      if (tenant) library.retract(this.device.arrays, tenant.id);
    }
    library.retract(this.ledger, this.id);
    this.release();
    this.failed = true;
    this.device.poolIsBroken ||= this.pooled;
  }
}

type Layout = Pick<
  GPUTexture,
  "format" | "width" | "height" | "depthOrArrayLayers" | "mipLevelCount" | "sampleCount" | "usage"
> & { is3d: boolean };

/** Returns the texture's bytes, or a negative number for a format that the library lacks. */
function stageTexture(layout: Layout): number {
  return library.stageTexture(
    pass(layout.format),
    layout.width,
    layout.height,
    layout.depthOrArrayLayers,
    layout.mipLevelCount,
    layout.sampleCount,
    layout.is3d,
    layout.usage,
  );
}

export class Texture extends Resource {
  readonly #layout: Layout;

  constructor(device: Device, object: GPUTexture, label: string | undefined, site?: Site) {
    const { format, width, height, depthOrArrayLayers, mipLevelCount, sampleCount, usage } = object;
    const sizes = { width, height, depthOrArrayLayers, mipLevelCount, sampleCount };
    const layout = { format, usage, is3d: object.dimension === "3d", ...sizes };
    super(device, stageTexture(layout), usage, label, site);
    this.#layout = layout;
  }

  override get dtype(): string {
    return this.#layout.format;
  }

  override get shape(): number[] {
    const { width, height, depthOrArrayLayers: depth, is3d } = this.#layout;
    return is3d || depth !== 1 ? [depth, height, width] : [height, width];
  }

  override stage(): void {
    stageTexture(this.#layout);
  }
}
