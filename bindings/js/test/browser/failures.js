import assert from "node:assert/strict";
import { it } from "node:test";

import { lineOf } from "../support/browser.js";
import { MIB, sandbox } from "../support/programs.js";

export default function (browser) {
  it("reports a buffer over the device's limit, and never counts it", async () => {
    const program = async () => {
      const heard = [];
      await memtally.start({ onOutOfMemory: (failure) => heard.push(failure) });
      const device = await openDevice();
      globalThis.kept = device.createBuffer({ size: MIB, usage: 128, label: "holder" });
      device.createBuffer({ size: 2 ** 40, usage: 128, label: "huge" });
      const stats = memtally.memoryStats();
      await memtally.settle();
      return { heard, stats };
    };
    const { heard, stats, messages } = await browser.run(program);
    assert.deepEqual([stats.bytesInUse, stats.peakBytesInUse], [MIB, MIB]);
    const [{ reason, request, largest, text }] = heard;
    assert.deepEqual(
      [heard.length, reason, request.bytes, request.line, largest[0].label],
      [1, "over-limit", 2 ** 40, lineOf(program, "huge"), "holder"],
    );
    assert.deepEqual(messages, [text]);
    assert.match(text, /Failed request: 1\.0 TiB "huge" at .*\n.*\n.*holder/);
  });

  it("takes a real GPUOutOfMemoryError out of the totals and the peak", async (test) => {
    const { heard, seen, stats, record, messages } = await browser.run(async () => {
      const heard = [];
      const seen = [];
      await memtally.start({ onOutOfMemory: (failure) => heard.push(failure) });
      const device = await openDevice();
      device.onuncapturederror = ({ error }) => seen.push(error.constructor.name);
      device.createBuffer({ size: 8 * MIB, usage: 128 }).destroy();
      globalThis.kept = [
        device.createTexture({ format: "rgba32float", size: [8192, 8192, 64], usage: 4 }),
        device.createBuffer({ size: MIB, usage: 128 }),
      ];
      await until(() => heard.length > 0);
      await memtally.settle();
      return { heard, seen, stats: memtally.memoryStats(), record: memtally.saveRecord() };
    });
    assert.deepEqual(seen, ["GPUOutOfMemoryError"]);
    assert.deepEqual([stats.bytesInUse, stats.peakBytesInUse], [MIB, 8 * MIB]);
    assert.deepEqual(
      heard.map(({ reason, request }) => [reason, request.bytes, request.dtype, request.shape]),
      [["out-of-memory", 2 ** 36, "rgba32float", [64, 8192, 8192]]],
    );
    assert.match(messages.join(), /webgpu:0 is out of memory/);

    const box = sandbox(test);
    const path = box.write("failed.record", record);
    const [{ devices, failure }] = box.report(path).processes;
    assert.deepEqual([devices["webgpu:0"].peak_array_bytes, failure.bytes], [8 * MIB, 2 ** 36]);
    // The list of that earlier peak was given up when the failed request seemed to pass it.
    assert.match(box.report(path, "--at=peak").gaps.join(), /is partial/);
  });

  it("leaves the program's error scopes as they would be without it", async () => {
    const program = async (isWatched) => {
      if (isWatched) await memtally.start();
      const device = await openDevice();
      const seen = [];
      device.addEventListener("uncapturederror", ({ error }) => seen.push(error.message));
      const invalid = GPUBufferUsage.MAP_READ | GPUBufferUsage.STORAGE;
      device.pushErrorScope("validation");
      device.pushErrorScope("out-of-memory");
      const kept = [device.createBuffer({ size: 256, usage: invalid, label: "scoped" })];
      const huge = device.createTexture({ format: "r32float", size: [8192, 8192, 256], usage: 4 });
      huge.destroy();
      for (const usage of [1, 2, 4, 8, 16, 32, 64, 128, 256, 512]) {
        kept.push(device.createBuffer({ size: 4, usage, label: "this is invalid buffer" }));
      }
      device.pushErrorScope("validation");
      const popped = [];
      for (let scope = 0; scope < 4; scope++) {
        popped.push(await device.popErrorScope().then((error) => error?.message ?? null, String));
      }
      const stats = isWatched && memtally.memoryStats();
      device.createBuffer({ size: 256, usage: invalid, label: "uncaptured" });
      device.queue.submit([]);
      await until(() => seen.length > 0);
      await device.queue.onSubmittedWorkDone();
      return { popped, seen, stats, count: kept.length };
    };
    const plain = await browser.run(program, { argument: false });
    const watched = await browser.run(program, { argument: true });
    assert.deepEqual([watched.popped, watched.seen], [plain.popped, plain.seen]);
    assert.deepEqual(plain.popped.map(Boolean), [false, true, true, true]);
    assert.deepEqual([watched.stats.bytesInUse, watched.stats.peakBytesInUse], [40, 40]);
  });

  it("reports an invalid request, but not as a lack of memory", async () => {
    const { heard, failures, live } = await browser.run(async () => {
      const heard = [];
      await memtally.start({ onOutOfMemory: (failure) => heard.push(failure) });
      const device = await openDevice();
      globalThis.kept = device.createBuffer({ size: 256, usage: 0, label: "useless" });
      await until(() => memtally.failures().length > 0);
      return { heard, failures: memtally.failures(), live: memtally.getMemoryAllocated() };
    });
    assert.deepEqual([heard, live, failures[0].reason], [[], 0, "invalid"]);
    assert.equal(failures[0].request.label, "useless");
    assert.match(failures[0].message, /usage/);
  });

  it("gives the true peak after any mix of failed and valid requests", async () => {
    const { wrong } = await browser.run(async () => {
      await memtally.start({ stacks: "off" });
      let seed = 1;
      const random = (below) => (seed = (seed * 48271) % 2147483647) % below;
      const wrong = [];
      for (let trial = 0; trial < 20; trial++) {
        const device = await openDevice();
        const [valid, invalid] = [[], []];
        let peak = 0;
        for (let step = 0; step < 40; step++) {
          const size = 4 * (1 + random(1000));
          const action = random(5);
          if (action === 0) invalid.push(device.createBuffer({ size, usage: 0 }));
          else if (action < 3) valid.push(device.createBuffer({ size, usage: 8 }));
          else valid.splice(random(valid.length + 1), 1)[0]?.destroy();
          peak = Math.max(
            peak,
            valid.reduce((sum, buffer) => sum + buffer.size, 0),
          );
        }
        await memtally.settle();
        const found = memtally.memoryStats(device).peakBytesInUse;
        if (found !== peak) wrong.push({ trial, found, peak, invalid: invalid.length });
        device.destroy();
      }
      return { wrong };
    });
    assert.deepEqual(wrong, []);
  });

  it("forgets and reports a device that is lost", async () => {
    const { page, run } = await browser.openPage();
    await run(async () => {
      await memtally.start();
      globalThis.device = await openDevice();
      globalThis.kept = globalThis.device.createBuffer({ size: MIB, usage: 128 });
      await globalThis.device.queue.onSubmittedWorkDone();
    });
    const session = await page.context().browser().newBrowserCDPSession();
    await session.send("Browser.crashGpuProcess");
    const { live, failure } = await run(async () => {
      await until(() => memtally.failures().length > 0);
      // The tests that follow need the GPU process back.
      await until(() => navigator.gpu.requestAdapter());
      return { live: memtally.getMemoryAllocated(), failure: memtally.failures()[0] };
    });
    await page.close();
    assert.deepEqual([live, failure.reason, failure.liveBytes], [0, "device-lost", MIB]);
  });
}
