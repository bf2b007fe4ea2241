import assert from "node:assert/strict";
import { it } from "node:test";

import { lineOf } from "../support/browser.js";
import { matMulModel } from "../support/onnx.js";
import { MIB } from "../support/programs.js";

export default function (browser) {
  it("counts buffers per device, with label, usage, line and peak", async () => {
    const program = async () => {
      await memtally.start();
      const [first, second] = [await openDevice(), await openDevice()];
      const usage = GPUBufferUsage.STORAGE | GPUBufferUsage.COPY_DST;
      globalThis.kept = first.createBuffer({ size: 4 * MIB, usage, label: "Gewichte ü\x1b[2J" });
      const brief = first.createBuffer({ size: 8 * MIB, usage });
      brief.destroy();
      brief.destroy();
      globalThis.other = second.createBuffer({ size: 800, usage: GPUBufferUsage.UNIFORM });
      globalThis.other.label = "late";
      memtally.printLargestArrays(1);
      return {
        arrays: memtally.largestArrays(),
        stats: memtally.memoryStats(first),
        totals: [undefined, second, "webgpu:0"].map((d) => memtally.getMemoryAllocated(d)),
        gigabytes: memtally.getMemoryAllocatedGb("webgpu:1"),
        unreliable: memtally.memory().unreliable,
      };
    };
    const { arrays, stats, totals, gigabytes, unreliable, messages } = await browser.run(program);
    assert.deepEqual(totals, [4 * MIB + 800, 800, 4 * MIB]);
    assert.equal(gigabytes, 800 / 2 ** 30);
    assert.deepEqual([stats.peakBytesInUse, stats.liveCount, stats.poolBytes], [12 * MIB, 1, null]);
    assert.deepEqual(
      arrays.map(({ label, usage, device, line }) => [label, usage, device, line]),
      [
        ["Gewichte ü\x1b[2J", "buffer COPY_DST|STORAGE", "webgpu:0", lineOf(program, "kept =")],
        ["late", "buffer UNIFORM", "webgpu:1", lineOf(program, "other =")],
      ],
    );
    assert.match(arrays[0].file, /^http:.*\/program-\d+\.js$/);
    assert.match(messages[0], /the largest 1:\n.*4\.0 MiB.*Gewichte ü\\x1b\[2J$/);
    assert.equal(unreliable, false);
  });

  it("sizes textures by format, mip level, layer and sample", async () => {
    const { bytes } = await browser.run(async () => {
      await memtally.start();
      const device = await openDevice({ requiredFeatures: ["texture-compression-bc"] });
      const usage = GPUTextureUsage.TEXTURE_BINDING;
      globalThis.kept = [
        { label: "mips", format: "rgba16float", size: [64, 16, 3], mipLevelCount: 7 },
        { label: "volume", format: "r8unorm", size: [8, 8, 8], mipLevelCount: 4, dimension: "3d" },
        { label: "blocks", format: "bc1-rgba-unorm", size: [16, 16], mipLevelCount: 5 },
        { label: "line", format: "rg32float", size: { width: 100 }, dimension: "1d" },
        { label: "samples", format: "rgba8unorm", size: [32, 32], sampleCount: 4, usage: 16 },
      ].map((descriptor) => device.createTexture({ usage, ...descriptor }));
      await memtally.settle();
      return { bytes: memtally.largestArrays().map((array) => [array.label, array.bytes]) };
    });
    assert.deepEqual(Object.fromEntries(bytes), {
      mips: (1024 + 256 + 64 + 16 + 4 + 2 + 1) * 3 * 8,
      volume: 512 + 64 + 8 + 1,
      blocks: (16 + 4 + 1 + 1 + 1) * 8,
      line: 800,
      samples: 32 * 32 * 4 * 4,
    });
  });

  it("agrees with the device's own copy rules on every format that can be copied", async () => {
    const { checked, wrong } = await browser.run(async () => {
      await memtally.start({ stacks: "off" });
      const adapter = await navigator.gpu.requestAdapter();
      const device = await adapter.requestDevice({ requiredFeatures: [...adapter.features] });
      const types = await (await fetch("/types/index.d.ts")).text();
      const formats = /type GPUTextureFormat =([^;]*)/.exec(types)[1].match(/(?<=")[\w-]+(?=")/g);
      const wrong = [];
      let checked = 0;
      const accepts = async (write) => {
        device.pushErrorScope("validation");
        write();
        return !(await device.popErrorScope());
      };
      // The first cannot be written to, and the software device lacks the second.
      for (const format of formats.filter((name) => !/depth(24|32)|16[us]norm/.test(name))) {
        const isCompressed = /^(bc|etc|eac|astc)/.test(format);
        const size =
          /(\d+)x(\d+)/.exec(format)?.slice(1).map(Number) ?? (isCompressed ? [4, 4] : [1, 1]);
        const texture = device.createTexture({ format, size, usage: GPUTextureUsage.COPY_DST });
        const bytes = memtally.getMemoryAllocated();
        const fill = (length) => () =>
          device.queue.writeTexture({ texture }, new Uint8Array(length), {}, size);
        if (!(await accepts(fill(bytes))) || (await accepts(fill(bytes - 1)))) wrong.push(format);
        texture.destroy();
        checked++;
      }
      return { checked, wrong };
    });
    assert.deepEqual(wrong, []);
    assert.ok(checked >= 90, `${checked} formats`);
  });

  it("forgets what is collected, but not while a view, bind group or bundle has it", async () => {
    const { held } = await browser.run(async () => {
      await memtally.start();
      const device = await openDevice();
      const buffer = (label, usage) => device.createBuffer({ label, size: 256, usage });
      const fill = () => {
        buffer("dropped", GPUBufferUsage.STORAGE);
        const image = { label: "viewed", format: "r8unorm", size: [4, 4], usage: 4 };
        const layout = device.createBindGroupLayout({
          entries: [{ binding: 0, visibility: GPUShaderStage.COMPUTE, buffer: {} }],
        });
        const resource = { buffer: buffer("bound", GPUBufferUsage.UNIFORM) };
        const encoder = device.createRenderBundleEncoder({ colorFormats: ["r8unorm"] });
        encoder.setVertexBuffer(0, buffer("bundled", GPUBufferUsage.VERTEX));
        globalThis.users = [
          device.createTexture(image).createView(),
          device.createBindGroup({ layout, entries: [{ binding: 0, resource }] }),
          encoder.finish(),
        ];
      };
      const labels = async () => {
        await gc({ type: "major", execution: "async" });
        return memtally.largestArrays().map(({ label }) => label);
      };
      fill();
      await until(async () => !(await labels()).includes("dropped"));
      const held = await labels();
      globalThis.users = null;
      await until(async () => (await labels()).length === 0);
      return { held };
    });
    assert.deepEqual(held.sort(), ["bound", "bundled", "viewed"]);
  });

  it("forgets all that a destroyed device held", async () => {
    const { before, stats, messages } = await browser.run(async () => {
      await memtally.start();
      const device = await openDevice();
      const buffer = device.createBuffer({ size: MIB, usage: GPUBufferUsage.STORAGE });
      device.createTexture({ format: "r8unorm", size: [4, 4], usage: 4 });
      const before = memtally.getMemoryAllocated();
      device.destroy();
      buffer.destroy();
      device.createBuffer({ size: 2 * MIB, usage: GPUBufferUsage.STORAGE });
      await device.lost;
      return { before, stats: memtally.memoryStats() };
    });
    assert.deepEqual([before, stats.bytesInUse, stats.peakBytesInUse], [MIB + 16, 0, MIB + 16]);
    assert.deepEqual(messages, []);
  });

  it("outlasts more devices than there are ledgers", async () => {
    const { memory } = await browser.run(async () => {
      await memtally.start();
      const adapters = Array.from({ length: 210 }, () => navigator.gpu.requestAdapter());
      for (const adapter of adapters) (await (await adapter).requestDevice()).destroy();
      globalThis.kept = (await openDevice()).createBuffer({ size: 64, usage: 8 });
      return { memory: memtally.memory() };
    });
    assert.deepEqual([memory.exact.liveBytes, memory.reasons], [64, []]);
  });

  it("says so when a device is older than start()", async () => {
    const { memory } = await browser.run(async () => {
      const device = await openDevice();
      const early = device.createBuffer({ size: MIB, usage: GPUBufferUsage.STORAGE });
      await memtally.start();
      globalThis.late = device.createBuffer({ size: 64, usage: GPUBufferUsage.STORAGE });
      early.destroy();
      return { memory: memtally.memory() };
    });
    assert.deepEqual([memory.exact.liveBytes, memory.unreliable], [64, true]);
    assert.match(memory.reasons[0], /before start\(\)/);
  });

  it("agrees with webgpu-memory on ONNX Runtime Web", async () => {
    const program = async (model) => {
      const peer = await import("/peer/webgpu-memory.module.js");
      await memtally.start();
      const ort = await import("/ort/ort.webgpu.min.mjs");
      ort.env.wasm.numThreads = 1;
      const session = await ort.InferenceSession.create(model, { executionProviders: ["webgpu"] });
      const x = new ort.Tensor(new Float32Array(512).fill(1), [1, 512]);
      const { y } = await session.run({ x });
      const both = () => [memtally.getMemoryAllocated(), peer.getWebGPUMemoryUsage().memory.total];
      const running = both();
      const [largest] = memtally.largestArrays(1);
      await session.release();
      return { value: y.data[0], running, released: both(), largest, memory: memtally.memory() };
    };
    const { value, running, released, largest, memory } = await browser.run(program, {
      argument: browser.serve(matMulModel(512)),
    });
    assert.equal(value, 512);
    assert.ok(running[0] >= MIB && largest.bytes >= MIB);
    assert.deepEqual([running[0], released[0]], [running[1], released[1]]);
    assert.equal(memory.unreliable, false);
  });

  it("runs the program unharmed, with one message, where there is no WebGPU", async () => {
    const { sum, memory, netBytes, messages } = await browser.run(
      async () => {
        delete globalThis.GPUDevice;
        await memtally.start();
        await memtally.start();
        await tf.setBackend("cpu");
        const { result, netBytes } = memtally.span("sum", () => tf.sum([1, 2]).dataSync()[0]);
        return { sum: result, netBytes, memory: memtally.memory() };
      },
      { tfjs: true },
    );
    assert.deepEqual([sum, netBytes, memory.numTensors, memory.unreliable], [3, 0, 1, true]);
    assert.equal(messages.length, 1);
    assert.match(messages[0], /There is no WebGPU here/);
  });

  it("does the same where the page's policy forbids WebAssembly", async () => {
    const { result, memory, size, messages } = await browser.run(
      async () => {
        await memtally.start();
        const { size } = (await openDevice()).createBuffer({ size: 64, usage: 8 });
        const { result } = await memtally.span("work", async () => 7);
        memtally.printLargestArrays();
        return { result, size, memory: memtally.memory(), ...(await memtally.findLeaks(() => 7)) };
      },
      { query: "?csp=script-src 'self'" },
    );
    assert.deepEqual([result, size, memory.exact.liveBytes, memory.unreliable], [7, 64, NaN, true]);
    assert.equal(messages.filter((text) => text.startsWith("memtally")).length, 1);
  });
}
