// opened.js ADDRESS: opens the address that `rankscope view HOST:DIR` gives a browser, which must work only once.
// Prints what the timeline has painted at the first finding.
import assert from "node:assert/strict";
import { withPage } from "./harness.js";
import { painted } from "./timeline.js";

await withPage(
  async (page) => {
    await page.goto(process.argv[2]);
    await page.locator(".findings a").first().click();
    console.log((await painted(page)).map((it) => it.text).join("\n"));
    assert.equal((await fetch(process.argv[2])).status, 410);
    assert.equal((await fetch(new URL("/names", process.argv[2]))).status, 403);
  },
  { offline: false },
);
