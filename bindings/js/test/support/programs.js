/** Runs the built `memtally`, and Node programs on Dawn. */
import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

import { PACKAGE } from "./browser.js";
import { PRELUDE } from "./prelude.js";

export const MEMTALLY = join(PACKAGE, "../../build/bin/memtally");
export const MIB = 1 << 20;

/** Dawn rejects lavapipe, so it uses the software driver that comes with Chromium. */
const DRIVER = process.env.SWIFTSHADER_ICD ?? "/usr/lib/chromium/vk_swiftshader_icd.json";

const IMPORTS = [
  'import { createRequire } from "node:module";',
  `import * as memtally from "${PACKAGE}/dist/node.js";`,
  `import { create, globals } from "${PACKAGE}/node_modules/webgpu/index.js";`,
  `const require = createRequire("${PACKAGE}/");`,
  "globalThis.gpu = create([]);",
].join(" ");

/** A folder, with a directory of runs, that lasts for one test. */
export function sandbox(test) {
  const folder = mkdtempSync(join(tmpdir(), "memtally-"));
  test.after(() => rmSync(folder, { recursive: true }));
  const inherited = Object.entries(process.env).filter(([name]) => !/^(MEMTALLY|npm_)/.test(name));
  const env = {
    ...Object.fromEntries(inherited),
    MEMTALLY_DIR: join(folder, "runs"),
    VK_ICD_FILENAMES: DRIVER,
    XDG_RUNTIME_DIR: folder,
  };
  const execute = ([program, ...words], more = {}) =>
    spawnSync(program, words, { cwd: folder, env: { ...env, ...more }, encoding: "utf8" });

  function succeed(command, more) {
    const { status, stdout, stderr } = execute(command, more);
    assert.equal(status, 0, stdout + stderr);
    return stdout;
  }

  function write(name, content) {
    writeFileSync(join(folder, name), content);
    return join(folder, name);
  }

  return {
    folder,
    execute,
    succeed,
    write,
    report: (...words) => JSON.parse(succeed([MEMTALLY, "report", "--json", "--top=0", ...words])),
    /** The command that runs `body`, and prints its result as the last line. */
    node(body) {
      const call = `const result = await (${body})();`;
      const source = `${IMPORTS} ${PRELUDE} ${call} console.log("\\n" + JSON.stringify(result ?? {}));`;
      return [process.execPath, "--expose-gc", write("program.mjs", source)];
    },
  };
}

export function resultIn(output) {
  return JSON.parse(output.trimEnd().split("\n").at(-1));
}
