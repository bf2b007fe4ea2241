/** Everything that needs Chromium shares one, and runs one test at a time. */
import { after, before, describe } from "node:test";

import failures from "./browser/failures.js";
import records from "./browser/records.js";
import resources from "./browser/resources.js";
import tfjs from "./browser/tfjs.js";
import { openBrowser } from "./support/browser.js";

describe("in Chromium", { timeout: 300_000 }, () => {
  const browser = {};
  before(async () => Object.assign(browser, await openBrowser()));
  after(() => browser.close());
  for (const addTests of [resources, failures, tfjs, records]) addTests(browser);
});
