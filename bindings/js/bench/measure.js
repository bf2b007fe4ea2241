/** Prints samples as JSON, for bench/figures/webgpu.py. Contenders take turns in one Chromium. */
import { openBrowser } from "../test/support/browser.js";

const TURNS = Number(process.env.TURNS ?? 20);

/** Microseconds for each. One page holds all three sets of methods, so they share a device. */
async function besideThePeer(turns) {
  const methods = () => [GPUDevice.prototype.createBuffer, GPUBuffer.prototype.destroy];
  const plain = methods();
  const { getWebGPUMemoryUsage } = await import("/peer/webgpu-memory.module.js");
  const peer = methods();
  [GPUDevice.prototype.createBuffer, GPUBuffer.prototype.destroy] = plain;
  await memtally.start({ stacks: "off" });
  const contenders = Object.entries({ plain, peer, ours: methods() });
  const device = await openDevice();
  const samples = {};

  async function time(name, count, work) {
    const start = performance.now();
    await work(count);
    (samples[name] ??= []).push(((performance.now() - start) * 1000) / count);
    await device.queue.onSubmittedWorkDone();
  }

  const descriptor = { size: 16, usage: GPUBufferUsage.STORAGE };
  const fill = (create, length) => Array.from({ length }, () => create.call(device, descriptor));
  globalThis.kept = contenders.map(([, [create]]) => fill(create, 10_000));
  const repeat = (query) => (count) => {
    for (let step = 0; step < count; step++) query();
  };
  for (let turn = 0; turn < turns * 3; turn++) {
    await time("query peer", 5, repeat(getWebGPUMemoryUsage));
    await time("query ours", 20_000, repeat(memtally.getMemoryAllocated));
    await time("memory ours", 2000, repeat(memtally.memory));
    contenders.push(contenders.shift());
    for (const [name, [create, destroy]] of contenders) {
      await time(`brief ${name}`, 2000, (count) => {
        for (let step = 0; step < count; step++) destroy.call(create.call(device, descriptor));
      });
      await time(`lasting ${name}`, 2000, async (count) => {
        const buffers = fill(create, count);
        await Promise.resolve();
        for (const buffer of buffers) destroy.call(buffer);
      });
    }
  }
  return samples;
}

async function loadModel(isWatched) {
  if (isWatched) await memtally.start();
  await tf.setBackend("webgpu");
  const { conv2d, dense, globalAveragePooling2d, maxPooling2d } = tf.layers;
  const block = (filters, inputShape) => [
    conv2d({ filters, kernelSize: 3, activation: "relu", inputShape }),
    maxPooling2d({ poolSize: 2 }),
  ];
  const head = [globalAveragePooling2d({}), dense({ units: 10, activation: "softmax" })];
  const layers = [...block(8, [32, 32, 3]), ...block(16), ...block(32), ...head];
  globalThis.model = tf.sequential({ layers });
}

/** Milliseconds for one inference: in all, and on the main thread before it waits for the GPU. */
async function infer(count) {
  const pixels = new Float32Array(32 * 32 * 3);
  const [whole, script] = [[], []];
  for (let step = 0; step < count; step++) {
    const start = performance.now();
    const output = tf.tidy(() => globalThis.model.predict(tf.tensor(pixels, [1, 32, 32, 3])));
    script.push(performance.now() - start);
    await output.data();
    output.dispose();
    whole.push(performance.now() - start);
  }
  const median = (times) => times.sort((one, other) => one - other)[count >> 1];
  return { whole: median(whole), script: median(script) };
}

const browser = await openBrowser();
const samples = await browser.run(besideThePeer, { argument: TURNS });
const pages = [];
for (const name of ["plain", "ours", "again"]) {
  const { run, runModule } = await browser.openPage({ tfjs: true });
  await run(loadModel, name === "ours");
  const path = browser.serveFunction(infer);
  await runModule(path, 200);
  pages.push([name, () => runModule(path, 21)]);
}
for (let turn = 0; turn < TURNS; turn++) {
  pages.push(pages.shift());
  for (const [name, measure] of pages) {
    for (const [part, time] of Object.entries(await measure())) {
      (samples[`${part} ${name}`] ??= []).push(time);
    }
  }
}
await browser.close();
console.log(JSON.stringify(samples));
