/** Node with Dawn. */
import assert from "node:assert/strict";
import { existsSync, readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { describe, it } from "node:test";

import { lineOf } from "./support/browser.js";
import { MEMTALLY, MIB, resultIn, sandbox } from "./support/programs.js";

const RUN = [MEMTALLY, "run", "--quiet", "--"];

const onGpu = (report) =>
  report.groups.filter(({ device, kind }) => device === "webgpu:0" && kind === "array");

describe("in Node", { timeout: 300_000 }, () => {
  it("counts, finds leaks and forgets what is collected", (test) => {
    const program = async () => {
      await memtally.start({ globals });
      const device = await openDevice();
      const kept = [];
      const { leaks, result } = await memtally.findLeaks(async () => {
        await pause(1);
        for (const size of [64, 64, 64]) kept.push(device.createBuffer({ size, usage: 8 }));
        return device.createBuffer({ size: 1024, usage: 8 });
      });
      kept.length = 0;
      await until(() => (gc(), memtally.getMemoryAllocated(device) === result.size));
      return { leaks };
    };
    const box = sandbox(test);
    const { leaks } = resultIn(box.succeed(box.node(program)));
    assert.deepEqual(
      leaks.map(({ bytes, count, file, line }) => [bytes, count, file, line]),
      [[192, 3, join(box.folder, "program.mjs"), lineOf(program, "kept.push")]],
    );
    assert.deepEqual(readdirSync(box.folder), ["program.mjs"]);
  });

  it("is loud when TensorFlow.js runs out of memory and says nothing", (test) => {
    const program = async () => {
      Object.assign(globalThis, globals);
      Object.defineProperty(globalThis, "navigator", { value: { gpu: globalThis.gpu } });
      const heard = [];
      await memtally.start({ onOutOfMemory: (failure) => heard.push(failure) });
      const tf = require("@tensorflow/tfjs-core");
      require("@tensorflow/tfjs-backend-webgpu");
      await tf.setBackend("webgpu");
      await tf.fill([1024, 1024], 1).data();
      const status = require("node:fs").readFileSync("/proc/self/status", "utf8");
      const limit = Number(/VmData:\s*(\d+)/.exec(status)[1]) * 1024 + 200 * MIB;
      require("node:child_process").execSync(`prlimit --pid ${process.pid} --data=${limit}`);
      tf.fill([100_000, 1024], 1);
      await until(() => heard.length > 0);
      return { heard, memory: memtally.memory() };
    };
    const box = sandbox(test);
    const { status, stdout, stderr } = box.execute([...RUN, ...box.node(program)]);
    assert.equal(status, 0, stderr);
    const { heard, memory } = resultIn(stdout);
    const [{ reason, request, largest }] = heard;
    assert.deepEqual(
      [reason, request.bytes, request.shape, request.line, largest[0].bytes],
      ["out-of-memory", 409_600_000, [100_000, 1024], lineOf(program, "100_000"), 4 * MIB],
    );
    assert.match(stderr, /out of memory\.\nFailed request: 391 MiB float32 \[100000, 1024\] at/);
    assert.deepEqual([memory.exact.peakBytes, memory.unreliable], [4 * MIB, true]);
    assert.ok(memory.numBytesInGPU > 409_600_000 && memory.exact.allocatedBytesInGPU < 9 * MIB);
    const [{ failure, devices }] = box.report().processes;
    assert.deepEqual([failure.bytes, devices["webgpu:0"].array_bytes], [409_600_000, 4 * MIB]);
  });

  it("joins the run as one process with the capture library", (test) => {
    const program = async () => {
      await memtally.start({ globals });
      const device = await openDevice();
      globalThis.kept = device.createBuffer({ size: 1024, usage: 8, label: "small and last" });
      globalThis.heap = Buffer.alloc(32 * MIB);
      return { pid: process.pid };
    };
    const box = sandbox(test);
    const { pid } = resultIn(box.succeed([...RUN, ...box.node(program)]));
    const report = box.report();
    assert.deepEqual([report.processes.map((process) => process.pid), report.gaps], [[pid], []]);
    assert.deepEqual(
      onGpu(report).map((group) => [group.pid, group.bytes, group.label, group.line]),
      [[pid, 1024, "small and last", lineOf(program, "kept =")]],
    );
    const files = readdirSync(report.run.path).filter((name) => name.endsWith(".record"));
    const modes = files.map((name) => statSync(join(report.run.path, name)).mode & 0o777);
    assert.deepEqual(modes, [0o600, 0o600]);
  });

  it("leaves a copy when it is killed in a loop that never yields", (test) => {
    const box = sandbox(test);
    const command = box.node(async () => {
      await memtally.start({ globals });
      const device = await openDevice();
      memtally.span("loading");
      Array.from({ length: 10 }, () => device.createBuffer({ size: 4 * MIB, usage: 8 }));
      process.kill(process.pid, "SIGKILL");
    });
    assert.equal(box.execute([...RUN, ...command]).signal, "SIGKILL");
    const report = box.report();
    assert.deepEqual([onGpu(report)[0].bytes, report.complete], [40 * MIB, false]);
    assert.equal(report.processes[0].open_spans[0].name, "loading");
  });

  it("leaves nothing that pruning would miss when it is killed while saving", (test) => {
    const box = sandbox(test);
    const command = box.node(async () => {
      require("node:fs").renameSync = () => process.kill(process.pid, "SIGKILL");
      require("node:module").syncBuiltinESMExports();
      await memtally.start({ globals });
      (await openDevice()).createBuffer({ size: 4 * MIB, usage: 8 });
    });
    assert.equal(box.execute([...RUN, ...command]).signal, "SIGKILL");
    const { path } = box.report().run;
    box.succeed([...RUN, "true"], { MEMTALLY_KEEP_RUNS: "0" });
    assert.equal(existsSync(path), false);
  });

  it("goes on, with one message, when the record cannot be saved", (test) => {
    const box = sandbox(test);
    const command = box.node(async () => {
      await memtally.start({ globals });
      const device = await openDevice();
      const kept = [1, 2, 4].map((size) => device.createBuffer({ size: size * MIB, usage: 8 }));
      return { live: memtally.getMemoryAllocated(), count: kept.length };
    });
    const { stdout, stderr } = box.execute(command, { MEMTALLY_RUN: join(box.folder, "gone") });
    assert.equal(resultIn(stdout).live, 7 * MIB);
    assert.equal(stderr.match(/memtally: The record cannot be saved/g).length, 1);
  });

  it("applies the observer's policy to models", (test) => {
    const box = sandbox(test);
    const command = box.node(async () => {
      await memtally.start({ globals });
      memtally.configure({ sampleExecutions: 5, pressure_bytes: 0 });
      const device = await openDevice();
      const model = memtally.openModel("net");
      globalThis.kept = await model.compile(async () =>
        device.createBuffer({ size: 64, usage: 8 }),
      );
      for (let step = 0; step < 10; step++) model.execute(() => step);
      const thrown = await model.execute(() => Promise.reject(new TypeError("no"))).catch(String);
      model.close();
      return { thrown, events: memtally.takeEvents(), again: memtally.takeEvents() };
    });
    const output = box.succeed(command, { MEMTALLY_OBSERVER_SAMPLE_LOADS: "1" });
    const { thrown, events, again } = resultIn(output);
    assert.deepEqual([thrown, again], ["TypeError: no", []]);
    assert.deepEqual(
      events.map(({ kind, reason, error_type }) => [kind, reason, error_type]),
      [
        ["compile", "sampled", null],
        ["execute", "sampled", null],
        ["execute", "sampled", null],
        ["execute", "failure", "TypeError"],
        ["unload", "final_count", null],
      ],
    );
    assert.equal(events[0].after.array_bytes, 64);
  });

  it("refuses bad arguments with a clear error", (test) => {
    const box = sandbox(test);
    const command = box.node(async () => {
      const attempt = async (call) => {
        try {
          return await call();
        } catch (error) {
          return error.message;
        }
      };
      const early = await attempt(() => memtally.memory());
      const option = await attempt(() => memtally.start({ stacks: true }));
      await memtally.start({ globals });
      const calls = [
        () => memtally.getMemoryAllocated("webgpu:7"),
        () => memtally.getMemoryAllocated(7),
        () => memtally.largestArrays(-1),
        () => memtally.configure({ sampleLoads: "often" }),
        () => memtally.span(""),
      ];
      return [early, option, ...(await Promise.all(calls.map(attempt)))];
    });
    const causes = ["start", "stacks", "device", "GPUDevice", "count", "sample_loads", "name"];
    const messages = resultIn(box.succeed(command));
    for (const cause of causes) assert.match(messages.shift(), new RegExp(`^memtally: .*${cause}`));
  });

  it("keeps the record the same size through churn with ever-new labels", (test) => {
    const box = sandbox(test);
    const command = box.node(async () => {
      await memtally.start({ globals, stacks: "off" });
      const device = await openDevice();
      const churn = (from) => {
        for (let step = from; step < from + 20_000; step++) {
          device.createBuffer({ size: 4, usage: 8, label: `step ${step}` }).destroy();
        }
        return memtally.saveRecord().length;
      };
      return [churn(100_000), churn(200_000), churn(300_000)];
    });
    const [, second, third] = resultIn(box.succeed(command));
    assert.equal(third, second);
  });
});
