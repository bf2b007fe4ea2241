/** What the programs under test can use. It is one line, so that a function keeps its line numbers. */
export const PRELUDE = `
  const MIB = 1 << 20;
  const pause = (ms) => new Promise((done) => setTimeout(done, ms));
  const until = async (test) => {
    for (const limit = Date.now() + 30_000; !(await test()); await pause(20)) {
      if (Date.now() > limit) throw new Error("still false: " + test);
    }
  };
  const openDevice = async (wanted) =>
    (await (globalThis.gpu ?? navigator.gpu).requestAdapter()).requestDevice(wanted);
`.replaceAll("\n", "");
