/** The tarball, as a user gets it. */
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { it } from "node:test";

import { buildSync } from "esbuild";

import { PACKAGE } from "./support/browser.js";
import { sandbox } from "./support/programs.js";

it("the tarball is small, and works and type-checks in a fresh project", (test) => {
  const box = sandbox(test);
  const offline = ["--offline", "--ignore-scripts", "--cache", join(box.folder, "cache")];
  const [packed] = JSON.parse(box.succeed(["npm", "pack", PACKAGE, "--json", ...offline]));
  assert.ok(packed.size < 60_000, `${packed.size} bytes`);
  const header = readFileSync(join(PACKAGE, "../../include/memtally.h"), "utf8");
  assert.ok(header.includes(`MEMTALLY_VERSION "${packed.version}"`));

  box.write("package.json", '{"type": "module"}');
  box.succeed(["npm", "install", `./${packed.filename}`, ...offline]);
  box.write(
    "app.ts",
    `import { findLeaks, largestArrays, memory, span, start } from "memtally";
     export async function check(): Promise<[number, boolean, string[], number | null, string]> {
       await start({ onOutOfMemory: ({ request }) => request?.bytes.toFixed() });
       const { numBytesInGPU, numBytesAllocatedInGPU, exact, unreliable, reasons } = memory();
       const { result } = await span("work", async () => (await findLeaks(() => "done")).result);
       const bytes = numBytesInGPU + numBytesAllocatedInGPU + exact.liveBytes;
       return [bytes, unreliable, reasons, largestArrays()[0]?.line ?? null, result];
     }`,
  );
  const compiler = join(PACKAGE, "node_modules/typescript/bin/tsc");
  const flags = ["--strict", "--module", "nodenext", "--target", "es2022", "--lib", "es2022"];
  box.succeed([process.execPath, compiler, ...flags, "app.ts"]);

  box.write(
    "main.js",
    `import { create, globals } from "${PACKAGE}/node_modules/webgpu/index.js";
     import { check } from "./app.js";
     Object.assign(globalThis, globals);
     await check();
     const gpu = create([]);
     const device = await (await gpu.requestAdapter()).requestDevice();
     globalThis.kept = [gpu, device.createBuffer({ size: 64, usage: 8 })];
     console.log(JSON.stringify(await check()));`,
  );
  const output = box.succeed([process.execPath, "main.js"]);
  assert.deepEqual(JSON.parse(output), [64, false, [], 7, "done"]);

  const entryPoints = [join(box.folder, "app.js")];
  const { outputFiles } = buildSync({ entryPoints, bundle: true, format: "esm", write: false });
  assert.doesNotMatch(outputFiles[0].text, /node:fs/);
});
