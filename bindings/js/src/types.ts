/** A device's name, such as "webgpu:0" or "cpu", or a `GPUDevice`. */
export type DeviceOrName = string | object;

export interface Options {
  /**
   * Which allocations get a stack. With "auto", all do, but the small tensors that are made inside
   * a `tidy` share that of the outermost one. "all" gives each its own, and "off" takes none.
   */
  stacks?: "auto" | "all" | "off";
  /** Called when an allocation fails for lack of memory, or is larger than the device allows. */
  onOutOfMemory?: (failure: Failure) => void;
  /** False stops memtally from saving copies of its record. */
  save?: boolean;
  /** Where `GPUDevice` and the other WebGPU classes are, if they are not global. */
  globals?: object;
}

/** A live buffer, texture or tensor. Whatever is unknown is null. */
export interface LiveArray {
  bytes: number;
  /** What the elements need. A bool tensor takes four times as much on the GPU. */
  logicalBytes: number;
  device: string;
  /** A tensor's dtype or a texture's format. */
  dtype: string | null;
  shape: number[] | null;
  /** The WebGPU label, or the name of a TensorFlow.js variable. */
  label: string | null;
  /** Such as "buffer COPY_DST|STORAGE". Null for a tensor. */
  usage: string | null;
  file: string | null;
  line: number | null;
}

/** The names are PJRT's. The pool is that of TensorFlow.js, and null where there is none. */
export interface MemoryStats {
  bytesInUse: number;
  peakBytesInUse: number;
  numAllocs: number;
  largestAllocSize: number;
  liveCount: number;
  logicalBytes: number;
  poolBytes: number | null;
  peakPoolBytes: number | null;
  poolBytesInUse: number | null;
}

/** These count storage once, however many tensors share it, and include the program's own. */
export interface ExactMemory {
  /** On the GPU, plus the tensors that have not been uploaded yet. */
  liveBytes: number;
  liveCount: number;
  peakBytes: number;
  logicalBytes: number;
  liveBytesInGPU: number;
  /** What TensorFlow.js keeps on the GPU that no live tensor uses. */
  pooledBytes: number;
  /** How many sizes of tensor the idle buffers are for. A buffer serves only its exact size. */
  pooledSizeClasses: number;
  /** `liveBytesInGPU` plus `pooledBytes`. */
  allocatedBytesInGPU: number;
}

/** All but `exact` mean what they do in `tf.memory()`. */
export interface MemoryInfo {
  numBytes: number;
  numTensors: number;
  numDataBuffers: number;
  numBytesInGPU: number;
  numBytesAllocatedInGPU: number;
  unreliable: boolean;
  reasons: string[];
  exact: ExactMemory;
}

export type FailedRequest = Omit<LiveArray, "logicalBytes" | "device" | "usage">;

export interface Failure {
  reason: "out-of-memory" | "over-limit" | "invalid" | "device-lost";
  device: string;
  /** The first request that failed, or null if no buffer or texture was to blame. */
  request: FailedRequest | null;
  /** How many failed together. */
  count: number;
  /** What WebGPU said. */
  message: string;
  liveBytes: number;
  pooledBytes: number;
  largest: LiveArray[];
  /** All of this, as the console shows it. */
  text: string;
}

/** Bytes on all devices, relative to the span's start. */
export interface SpanFigures {
  peakBytes: number;
  netBytes: number;
}

export interface Span {
  /** With an error, the span counts as a failure. Later calls return the same figures. */
  end(error?: unknown): SpanFigures;
}

export type SpanResult<T> = SpanFigures & { result: T };

/** One load of a model. Each method returns what `body` does, and awaits it if it is async. */
export interface Model {
  compile<T>(body: () => T): T;
  execute<T>(body: () => T): T;
  close(): void;
}

/** An event of the observer, with the fields that `memtally ship` sends. */
export interface ObserverEvent {
  kind: string;
  name: string;
  reason: string;
  success: boolean;
  [field: string]: unknown;
}

/** Arrays that share a line, a device and a type. */
export interface Leak extends Omit<LiveArray, "logicalBytes" | "label"> {
  count: number;
}

export interface Leaks<T> {
  result: T;
  bytes: number;
  count: number;
  /** The rise in `numTensors`, less those in `result`. It includes views, which hold no bytes. */
  tensors: number;
  /** Largest first. */
  leaks: Leak[];
  text: string;
}

/** The last copy that a page or a worker saved before it vanished. */
export interface PreviousRecord {
  /** A file for `memtally report`. */
  bytes: Uint8Array;
  savedAt: Date;
  /** True for a page. Null for a worker, which gets no notice even of a normal end. */
  crashed: true | null;
  /** Offers the file to the user. It needs a page. */
  download(): void;
  discard(): Promise<void>;
}
