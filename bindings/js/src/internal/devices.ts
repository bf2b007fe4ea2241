/** The WebGPU devices that have been seen, and their ledgers. */
import { attachment } from "./attachment.js";
import { library } from "./library.js";
import type { Resource } from "./resources.js";
import { ARRAY, POOL, ledgerOf } from "./rows.js";

/** After this many devices, those that have ended give up their names. */
const FRESH_NAMES = 64;

/** By their numbers. */
export const devices: Device[] = [];
export const deviceOf = attachment<Device>();

export class Device {
  readonly name: string;
  readonly arrays: number;
  readonly object: WeakRef<GPUDevice>;
  readonly maxBufferBytes: number;
  readonly resources: Resource[] = [];
  /** The latest large ones: a program may destroy what it could not allocate before we hear. */
  readonly destroyed: Resource[] = [];
  ended = false;
  /** TensorFlow.js counts buffers that failed or were lost, and goes on using them. */
  poolIsBroken = false;
  #pool: number | undefined;

  constructor(object: GPUDevice) {
    const ended = devices.length < FRESH_NAMES ? -1 : devices.findIndex((device) => device.ended);
    const number = ended < 0 ? devices.length : ended;
    this.name = `webgpu:${String(number)}`;
    this.arrays = ledgerOf(this.name, ARRAY);
    this.object = new WeakRef(object);
    this.maxBufferBytes = object.limits.maxBufferSize;
    devices[number] = this;
    deviceOf.set(object, this);
  }

  get pool(): number {
    if (this.#pool === undefined) {
      this.#pool = ledgerOf(this.name, POOL);
      library.pairLedgers(this.arrays, this.#pool);
    }
    return this.#pool;
  }

  end(): void {
    this.ended = true;
    this.destroyed.length = 0;
    for (const resource of [...this.resources]) {
      this.poolIsBroken ||= resource.pooled;
      resource.release();
    }
  }
}
