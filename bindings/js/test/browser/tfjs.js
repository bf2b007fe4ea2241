import assert from "node:assert/strict";
import { it } from "node:test";

import { build } from "esbuild";

import { PACKAGE, lineOf } from "../support/browser.js";
import { MIB } from "../support/programs.js";

export default function (browser) {
  /** Starts memtally, then the WebGPU back end, and runs `body`. */
  async function run(body, options) {
    const { page, messages, run } = await browser.openPage({ tfjs: true });
    await run(async (given) => {
      await memtally.start(given);
      await tf.setBackend("webgpu");
    }, options);
    const result = await run(body).finally(() => page.close());
    return { ...result, messages };
  }

  it("counts a tensor once, however many views and clones it has", async () => {
    const { memory, theirs, arrays } = await run(async () => {
      const tensor = tf.fill([1024, 1024], 1);
      tf.reshape(tensor, [-1]);
      tf.clone(tensor);
      return { memory: memtally.memory(), theirs: tf.memory(), arrays: memtally.largestArrays() };
    });
    const { exact, reasons, ...fields } = memory;
    assert.deepEqual([fields, reasons], [theirs, []]);
    assert.deepEqual([fields.numBytes, exact.liveBytes, exact.liveCount], [12 * MIB, 4 * MIB, 1]);
    assert.deepEqual(
      arrays.map(({ device, dtype, shape }) => [device, dtype, shape]),
      [["webgpu:0", "float32", [1024, 1024]]],
    );
  });

  it("gives storage the shape of its oldest tensor, and not that of its kernel", async () => {
    const { seen } = await run(async () => {
      const shapes = () => memtally.largestArrays().map(({ shape }) => shape);
      const product = tf.tidy(() => tf.matMul(tf.ones([500, 40]), tf.ones([40, 300])));
      tf.tidy(() => tf.sum(tf.ones([50, 40, 30]), 2));
      tf.reshape(product, [150, 1000]);
      const both = shapes();
      product.dispose();
      return { seen: [both, shapes()] };
    });
    assert.equal(JSON.stringify(seen), "[[[500,300],[50,40]],[[150,1000],[50,40]]]");
  });

  it("keeps pooled bytes apart from live ones", async () => {
    const { memory, stats } = await run(async () => {
      for (let step = 1; step <= 100; step++) tf.fill([step * 2700], 1).dispose();
      tf.backend().endComputePassEncoder();
      tf.backend().ensureCommandEncoderReady();
      tf.backend().submitQueue();
      return { memory: memtally.memory(), stats: memtally.memoryStats("webgpu:0") };
    });
    const { exact, numBytesInGPU, numBytesAllocatedInGPU } = memory;
    assert.deepEqual([exact.liveBytes, numBytesInGPU, exact.pooledSizeClasses], [0, 0, 100]);
    assert.equal(exact.pooledBytes, numBytesAllocatedInGPU);
    const uniformBytes = exact.pooledBytes - 5050 * 2700 * 4;
    assert.ok(uniformBytes > 0 && uniformBytes < 1000, `${uniformBytes} bytes of uniforms`);
    assert.deepEqual([stats.peakBytesInUse, stats.poolBytes], [1_080_000, exact.pooledBytes]);
  });

  it("finds the line that leaks in an async function", async () => {
    const program = async () => {
      const weights = tf.ones([256, 256]);
      const found = await memtally.findLeaks(async () => {
        for (let step = 0; step < 100; step++) {
          const input = tf.ones([256]);
          const forgotten = tf.dot(input, weights);
          await forgotten.data();
          input.dispose();
        }
        return { wanted: [tf.complex([1], [2])] };
      });
      return { ...found, result: null };
    };
    const { bytes, count, tensors, leaks, text } = await run(program);
    assert.deepEqual([count, tensors, bytes, leaks.length], [100, 100, 102_400, 1]);
    assert.deepEqual([leaks[0].dtype, leaks[0].line], ["float32", lineOf(program, "forgotten =")]);
    assert.match(text, /^100 KiB left behind in 100 arrays\n.*100 x float32 .* at http.*\.js:6$/);
  });

  it("gives each dtype its bytes, before and after it reaches the GPU", async () => {
    const { figures } = await run(async () => {
      const size = 262_144;
      const makers = {
        float32: () => tf.ones([size]),
        int32: () => tf.ones([size], "int32"),
        bool: () => tf.ones([size], "bool"),
        complex64: () => tf.tidy(() => tf.complex(tf.ones([size]), tf.ones([size]))),
        string: () => tf.tensor(["ab", "ü€"]),
      };
      const figures = {};
      for (const [dtype, make] of Object.entries(makers)) {
        const tensor = make();
        const before = memtally.getMemoryAllocated("cpu");
        if (dtype === "complex64") tf.abs(tensor).dispose();
        else if (dtype !== "string") tf.equal(tensor, tensor).dispose();
        const { liveBytesInGPU, logicalBytes } = memtally.memory().exact;
        tensor.dispose();
        figures[dtype] = [before, liveBytesInGPU, logicalBytes, memtally.getMemoryAllocated()];
      }
      return { figures };
    });
    assert.deepEqual(figures, {
      float32: [MIB, MIB, MIB, 0],
      int32: [MIB, MIB, MIB, 0],
      bool: [MIB / 4, MIB, MIB / 4, 0],
      complex64: [2 * MIB, 2 * MIB, 2 * MIB, 0],
      string: [7, 0, 7, 0],
    });
  });

  it("follows tidy, spans, variables and the copy that reading leaves", async () => {
    const program = async () => {
      const { result, peakBytes, netBytes } = memtally.span("sum", () =>
        tf.tidy(() => {
          const a = tf.fill([1024, 1024], 1);
          return tf.add(a, tf.add(a, a));
        }),
      );
      const weights = tf.variable(result, true, "weights");
      result.dispose();
      const [value] = await weights.data();
      const [array] = memtally.largestArrays();
      const copied = memtally.getMemoryAllocated("host");
      weights.dispose();
      const left = [memtally.getMemoryAllocated(), memtally.getMemoryAllocated("host")];
      return { peakBytes, netBytes, value, array, copied, left };
    };
    const { peakBytes, netBytes, value, array, copied, left } = await run(program);
    assert.deepEqual([peakBytes, netBytes, value], [12_582_912, 4_194_304, 3]);
    assert.deepEqual([array.label, array.line], ["weights", lineOf(program, "return tf.add")]);
    assert.deepEqual([copied, left], [4 * MIB, [0, 0]]);
  });

  it("gives a small tensor its tidy's line, or its own, or none, as asked", async () => {
    const program = async () => {
      tf.tidy(() => {
        return tf.fill([4], 1);
      });
      return memtally.largestArrays()[0];
    };
    const lines = [];
    for (const stacks of ["auto", "all", "off"]) lines.push((await run(program, { stacks })).line);
    assert.deepEqual(lines, [2, 3, null]);
  });

  it("stays equal to the back end's own books while a model trains", async () => {
    const program = async () => {
      const model = tf.sequential({
        layers: [tf.layers.dense({ units: 64, inputShape: [32] }), tf.layers.dense({ units: 1 })],
      });
      model.compile({ optimizer: "adam", loss: "meanSquaredError" });
      await model.fit(tf.ones([64, 32]), tf.ones([64, 1]), { epochs: 2, verbose: 0 });
      const output = model.predict(tf.ones([63, 32]));
      const pixels = tf.browser.fromPixels(await createImageBitmap(new ImageData(8, 8)));
      await Promise.all([output.data(), pixels.data()]);
      const arrays = memtally.largestArrays(Infinity);
      return { memory: memtally.memory(), arrays, storages: tf.backend().numDataIds() };
    };
    const { memory, arrays, storages } = await run(program);
    assert.equal(memory.exact.liveBytesInGPU, memory.numBytesInGPU);
    // Its books leave out the texture that fromPixels made.
    assert.equal(memory.exact.allocatedBytesInGPU, memory.numBytesAllocatedInGPU + 8 * 8 * 4);
    assert.equal(memory.exact.liveCount, storages);
    const output = arrays.find(({ shape }) => String(shape) === "63,1");
    assert.equal(output.line, lineOf(program, "predict"));
    assert.ok(arrays.some(({ label }) => label === "dense_Dense1/kernel"));
  });

  it("counts a buffer that the program lends to a tensor once", async () => {
    const { lent, after } = await run(async () => {
      const usage = GPUBufferUsage.STORAGE | GPUBufferUsage.COPY_SRC;
      const buffer = tf.backend().device.createBuffer({ size: 1024, usage });
      const tensor = tf.tensor({ buffer, zeroCopy: true }, [16, 16], "float32");
      const lent = memtally.largestArrays();
      tensor.dispose();
      return { lent, after: [memtally.getMemoryAllocated(), buffer.size] };
    });
    assert.deepEqual([lent.length, lent[0].shape, after], [1, [16, 16], [1024, 1024]]);
  });

  it("names the tensor that did not fit, and stops trusting the back end's count", async () => {
    const { failure, memory } = await run(async () => {
      const rows = tf.backend().device.limits.maxBufferSize / 4096 + 1;
      tf.fill([rows, 1024], 1);
      await memtally.settle();
      return { failure: memtally.failures()[0], memory: memtally.memory() };
    });
    assert.deepEqual([failure.request.dtype, failure.request.shape[1]], ["float32", 1024]);
    assert.deepEqual([memory.exact.peakBytes, memory.unreliable], [0, true]);
    assert.match(memory.reasons.join(), /buffers that failed/);
  });

  it("takes up tensors from before start(), and says what it lacks", async () => {
    const { early, later } = await browser.run(
      async () => {
        await tf.setBackend("webgpu");
        tf.tidy(() => tf.variable(tf.fill([256], 1)).size);
        const tensor = tf.fill([512], 1);
        await memtally.start();
        const early = memtally.memory();
        await tensor.data();
        return { early, later: memtally.memory() };
      },
      { tfjs: true },
    );
    assert.deepEqual([early.exact.liveBytes, later.exact.liveBytes], [1024, 3072]);
    assert.match(early.reasons.join(), /1 tensors from before start/);
    assert.doesNotMatch(later.reasons.join(), /tensors from before start/);
    assert.equal(later.exact.allocatedBytesInGPU, later.numBytesAllocatedInGPU);
  });

  it("lets go of everything when the back end is removed", async () => {
    const { exact } = await run(async () => {
      tf.fill([256], 1);
      tf.ones([256]);
      tf.removeBackend("webgpu");
      return memtally.memory();
    });
    assert.deepEqual([exact.liveBytes, exact.allocatedBytesInGPU], [0, 0]);
  });

  it("leaves an unknown version unharmed, with one message", async () => {
    const { value, memory, messages } = await browser.run(
      async () => {
        // The real back end, with one private field renamed as a later version might.
        const { prototype } = tf.WebGPUBackend;
        const { uploadToGPU } = prototype;
        prototype.uploadToGPU = function (id) {
          return uploadToGPU.call(this, id);
        };
        await memtally.start();
        await tf.setBackend("webgpu");
        const [value] = await tf.sum(tf.fill([2048], 1)).data();
        return { value, memory: memtally.memory() };
      },
      { tfjs: true },
    );
    assert.deepEqual([value, memory.numTensors, memory.unreliable], [2048, 2, true]);
    assert.equal(memory.exact.liveBytesInGPU, memory.numBytesAllocatedInGPU);
    assert.equal(messages.length, 1);
    assert.match(messages[0], /version of TensorFlow\.js is not known/);
  });

  it("finds the program's line when it shares a bundle with TensorFlow.js", async () => {
    const contents = `
      import * as tf from "@tensorflow/tfjs-core";
      import "@tensorflow/tfjs-backend-webgpu";
      import { largestArrays, start } from "./dist/browser.js";
      export default async function () {
        await start();
        await tf.ready();
        const first = tf.tensor1d(new Float32Array(4096));
        const second = tf.concat([first, first]);
        return largestArrays().map(({ line }) => line).concat(second.size);
      }`;
    const { outputFiles } = await build({
      stdin: { contents, resolveDir: PACKAGE },
      bundle: true,
      format: "esm",
      write: false,
    });
    const { text } = outputFiles[0];
    const { page, runModule } = await browser.openPage();
    const lines = await runModule(browser.serve(text)).finally(() => page.close());
    const wanted = ["concat([first, first])", "new Float32Array(4096)"];
    assert.deepEqual(lines, [...wanted.map((code) => lineOf(text, code)), 8192]);
  });
}
