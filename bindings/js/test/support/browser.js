/** Runs functions in headless Chromium, as modules of a page that is served on loopback. */
import { existsSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import { delimiter, extname, join } from "node:path";
import { fileURLToPath } from "node:url";

import { chromium } from "playwright-core";

import { PRELUDE } from "./prelude.js";

export const PACKAGE = fileURLToPath(new URL("../..", import.meta.url));

/** With any fewer of the first four, reading a tensor gives zeros. */
const FLAGS = `
  --enable-unsafe-webgpu --enable-features=Vulkan --use-vulkan=swiftshader --use-angle=swiftshader
  --js-flags=--expose-gc --disable-quic --no-first-run --disable-background-networking
  --disable-component-update --disable-sync`;

const TYPES = { ".js": "text/javascript", ".mjs": "text/javascript", ".wasm": "application/wasm" };
/** Libraries are served without "node_modules" in their URLs, as they are in production. */
const FOLDERS = {
  memtally: "dist",
  core: "node_modules/@tensorflow/tfjs-core/dist",
  layers: "node_modules/@tensorflow/tfjs-layers/dist",
  webgpu: "node_modules/@tensorflow/tfjs-backend-webgpu/dist",
  cpu: "node_modules/@tensorflow/tfjs-backend-cpu/dist",
  ort: "node_modules/onnxruntime-web/dist",
  peer: "node_modules/webgpu-memory/dist/1.x",
  types: "node_modules/@webgpu/types/dist",
};
const TFJS = [
  "/core/tf-core.min.js",
  "/layers/tf-layers.min.js",
  "/cpu/tf-backend-cpu.min.js",
  "/webgpu/tf-backend-webgpu.min.js",
];

/** The number of the line of a function that contains `text`. */
export function lineOf(body, text) {
  return (
    String(body)
      .split("\n")
      .findIndex((line) => line.includes(text)) + 1
  );
}

function findChromium() {
  const places = process.env.PATH.split(delimiter).map((folder) => join(folder, "chromium"));
  return process.env.CHROMIUM ?? places.find(existsSync) ?? "chromium";
}

export async function openBrowser() {
  const files = new Map();
  const server = createServer(async (request, response) => {
    const { pathname, searchParams } = new URL(request.url, "http://localhost");
    const [, folder, name] = pathname.split("/");
    // Isolation gives a finer clock.
    response.setHeader("cross-origin-opener-policy", "same-origin");
    response.setHeader("cross-origin-embedder-policy", "require-corp");
    response.setHeader("content-type", TYPES[extname(pathname)] ?? "text/html");
    if (searchParams.has("csp")) {
      response.setHeader("content-security-policy", searchParams.get("csp"));
    }
    if (files.has(pathname) || !name) {
      response.end(files.get(pathname) ?? "<!doctype html><link rel=icon href=data:,>");
    } else {
      response.end(await readFile(join(PACKAGE, FOLDERS[folder], name)));
    }
  });
  await new Promise((listening) => server.listen(0, "127.0.0.1", listening));
  const origin = `http://127.0.0.1:${server.address().port}`;
  const browser = await chromium.launch({
    executablePath: findChromium(),
    args: FLAGS.trim().split(/\s+/),
  });

  function serve(source) {
    const path = `/program-${files.size}.js`;
    files.set(path, source);
    return path;
  }

  const serveFunction = (body) =>
    serve(`import * as memtally from "/memtally/browser.js"; ${PRELUDE} export default ${body}`);

  /** Pages of one `context` share their storage. */
  async function openPage({ tfjs = false, query = "", context } = {}) {
    const page = await (context ?? browser).newPage();
    const messages = [];
    page.on("console", (message) => {
      const text = message.text().replace(/^%s /, "");
      if (message.type() !== "warning" || text.startsWith("memtally")) messages.push(text);
    });
    page.on("pageerror", (error) => messages.push(`uncaught: ${error.message}`));
    await page.goto(`${origin}/index.html${query}`);
    for (const url of tfjs ? TFJS : []) await page.addScriptTag({ url });
    const runModule = (path, argument) =>
      page.evaluate(async ([url, given]) => (await import(url)).default(given), [path, argument]);
    const run = (body, argument) => runModule(serveFunction(body), argument);
    return { page, messages, run, runModule };
  }

  return {
    origin,
    serve,
    serveFunction,
    openPage,
    newContext: () => browser.newContext(),
    /** Runs `body` in a page of its own. Returns its result's fields, and the console's lines. */
    async run(body, options = {}) {
      const { page, messages, run } = await openPage(options);
      try {
        return { ...(await run(body, options.argument)), messages };
      } finally {
        await page.close();
      }
    },
    async close() {
      await browser.close();
      server.closeAllConnections();
      server.close();
    },
  };
}
