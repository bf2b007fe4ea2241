/**
 * A view, a bind group or a render bundle keeps the memory of what it uses, but not the JavaScript
 * object. memtally adds that reference, so that a resource is collected only when its memory is.
 */
import { attachment } from "./attachment.js";
import { type Classes, after } from "./wrapping.js";

const kept = attachment<unknown>();
const keptByEncoder = new WeakMap<object, Set<unknown>>();

function keepBound(_: GPUDevice, group: object, descriptor: GPUBindGroupDescriptor): void {
  // Any other iterable may have been used up.
  if (!Array.isArray(descriptor.entries)) return;
  const entries = descriptor.entries as GPUBindGroupEntry[];
  kept.set(
    group,
    entries.map(({ resource }) => (resource as Partial<GPUBufferBinding>).buffer ?? resource),
  );
}

function keepEncoded(encoder: object, _: unknown, first: unknown, second: unknown): void {
  const used = keptByEncoder.get(encoder) ?? new Set();
  keptByEncoder.set(encoder, used.add(typeof first === "object" ? first : second));
}

export function keepWhatIsUsed(classes: Classes): void {
  after(classes.GPUTexture, "createView", (texture: GPUTexture, view: object) => {
    kept.set(view, texture);
  });
  after(classes.GPUDevice, "createBindGroup", keepBound);
  const encoders = classes.GPURenderBundleEncoder;
  const uses = ["setBindGroup", "setVertexBuffer", "setIndexBuffer", "drawIndirect"];
  for (const method of [...uses, "drawIndexedIndirect"]) after(encoders, method, keepEncoded);
  after(encoders, "finish", (encoder: object, bundle: object) => {
    kept.set(bundle, keptByEncoder.get(encoder));
  });
}
