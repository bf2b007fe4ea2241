import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { it } from "node:test";

import { lineOf } from "../support/browser.js";
import { MEMTALLY, MIB, sandbox } from "../support/programs.js";

const allocate = async () => {
  await memtally.start();
  const device = await openDevice();
  globalThis.kept = device.createBuffer({ size: 4 * MIB, usage: 128, label: "before the crash" });
  // Waits for the copy to be stored. By now memtally has made its database.
  await memtally.previousRecords();
  await until(async () => {
    const opening = indexedDB.open("memtally");
    await new Promise((done) => (opening.onsuccess = done));
    const { result: database } = opening;
    const counting = database.transaction("records").objectStore("records").count();
    await new Promise((done) => (counting.onsuccess = done));
    database.close();
    return counting.result > 0;
  });
};

export default function (browser) {
  it("saves a record that `memtally report` reads", async (test) => {
    const program = async () => {
      await memtally.start();
      await tf.setBackend("webgpu");
      tf.fill([2048, 1024], 1).dispose();
      tf.fill([1024, 1024], 1, "int32");
      return { record: memtally.saveRecord() };
    };
    const { record } = await browser.run(program, { tfjs: true, query: "?token=secret" });
    const box = sandbox(test);
    const path = box.write("page.record", record);
    const report = box.report(path);
    const [{ devices, title }] = report.processes;
    const { array_bytes, peak_array_bytes, pool_bytes_in_use } = devices["webgpu:0"];
    assert.deepEqual(
      [array_bytes, peak_array_bytes, pool_bytes_in_use],
      [4 * MIB, 8 * MIB, 4 * MIB],
    );
    assert.deepEqual([title, report.complete], ["index.html", true]);
    const [{ dtype, shape, line }] = report.groups.filter(({ kind }) => kind === "array");
    assert.deepEqual([dtype, shape, line], ["int32", [1024, 1024], lineOf(program, "int32")]);
    const atPeak = box.report(path, "--at=peak").groups.find(({ kind }) => kind === "array");
    assert.deepEqual(atPeak.shape, [2048, 1024]);
    assert.match(box.succeed([MEMTALLY, "report", path]), /int32 \[1024, 1024\]/);
    assert.ok(!Buffer.from(record).includes("secret"));
  });

  it("offers the record of a crashed tab at the next load, once", async (test) => {
    const context = await browser.newContext();
    test.after(() => context.close());
    const doomed = await browser.openPage({ context });
    await doomed.run(allocate);

    const list = async () => {
      await memtally.start();
      return (await memtally.previousRecords()).map(({ crashed }) => crashed);
    };
    const neighbour = await browser.openPage({ context });
    assert.deepEqual(await neighbour.run(list), []);
    await neighbour.page.close();

    const crash = doomed.page.waitForEvent("crash");
    (await context.newCDPSession(doomed.page)).send("Page.crash").catch(() => {});
    await crash;

    const next = await browser.openPage({ context });
    assert.deepEqual(await next.run(list), [true]);
    assert.match(next.messages.join(), /A page of this site crashed/);
    const download = next.page.waitForEvent("download");
    await next.run(async () => (await memtally.previousRecords())[0].download());
    const box = sandbox(test);
    const report = box.report(
      box.write("crash.record", readFileSync(await (await download).path())),
    );
    assert.deepEqual([report.groups[0].label, report.end.how], ["before the crash", "vanished"]);
    assert.match(report.gaps.join(), /latest saved copy/);

    const last = await browser.openPage({ context });
    assert.deepEqual([await last.run(list), last.messages], [[true], []]);
    await last.run(async () => (await memtally.previousRecords())[0].discard());
    assert.deepEqual(await last.run(list), []);
  });

  it("does not take a reload for a crash", async () => {
    const { page, run, messages } = await browser.openPage();
    await run(allocate);
    await page.reload();
    const left = await run(async () => {
      await memtally.start();
      await until(async () => (await navigator.locks.query()).held.length === 1);
      return [(await memtally.previousRecords()).length, localStorage.length];
    });
    await page.close();
    assert.deepEqual([left, messages], [[0, 0], []]);
  });

  it("works in a worker, and keeps its record when it is ended", async () => {
    const worker = browser.serve(`
      import allocate from "${browser.serveFunction(allocate)}";
      import { largestArrays } from "/memtally/browser.js";
      await allocate();
      postMessage(largestArrays()[0]);`);
    const { array, crashed } = await browser.run(
      async (url) => {
        const worker = new Worker(url, { type: "module" });
        const { data: array } = await new Promise((done) => (worker.onmessage = done));
        worker.terminate();
        await memtally.start();
        await until(async () => (await memtally.previousRecords()).length > 0);
        return { array, crashed: (await memtally.previousRecords())[0].crashed };
      },
      { argument: worker },
    );
    assert.deepEqual(
      [array.bytes, array.line, crashed],
      [4 * MIB, lineOf(allocate, "kept ="), null],
    );
  });
}
