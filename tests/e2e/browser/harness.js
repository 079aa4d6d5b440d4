// Chromium for the tests. A test is a script that tests/e2e runs with `Lab::browse`.
//
//   import { withPage } from "./harness.js";
//   await withPage(async (page) => { await page.goto(fileUrl("run0/report.html")); ... });
import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { createRequire } from "node:module";
import { delimiter, join, resolve } from "node:path";
import { pathToFileURL } from "node:url";

// tests/install.sh puts Playwright there.
const { chromium } = createRequire(new URL("../../../target/tools/browser/", import.meta.url))("playwright-core");

/** Only a test that has gone wrong waits this long. */
const PATIENCE_MS = 90_000;

export function fileUrl(path) {
  return pathToFileURL(resolve(path)).href;
}

/** $CHROMIUM, or else the first that is on the path. */
function executable() {
  const names = ["chromium", "chromium-browser", "google-chrome"];
  const paths = process.env.PATH.split(delimiter).flatMap((folder) => names.map((name) => join(folder, name)));
  const found = process.env.CHROMIUM ?? paths.find(existsSync);
  assert(found, "no Chromium is on the path. Install it, or name one in $CHROMIUM");
  return found;
}

/**
 * Runs `test` on a page 1280 pixels wide with the network off, unless `options` for Playwright's
 * context say otherwise. It fails if the page logs an error, opens a dialog, or asks for anything that
 * is neither a file nor on localhost.
 */
export async function withPage(test, options = {}) {
  const browser = await chromium.launch({ executablePath: executable(), args: ["--disable-gpu", "--disable-quic"] });
  const complaints = [];
  try {
    const context = await browser.newContext({ viewport: { width: 1280, height: 720 }, offline: true, ...options });
    const page = await context.newPage();
    page.setDefaultTimeout(PATIENCE_MS);
    page.on("console", (message) => message.type() === "error" && complaints.push(message.text()));
    page.on("pageerror", (error) => complaints.push(error.stack));
    page.on("dialog", (dialog) => dialog.dismiss(complaints.push(`a dialog: ${dialog.message()}`)));
    page.on("request", (request) => {
      if (!/^(file:|data:|http:\/\/localhost:)/.test(request.url())) complaints.push(`a request: ${request.url()}`);
    });
    await test(page);
  } finally {
    for (const complaint of complaints) console.error(complaint);
    await browser.close();
  }
  assert.deepEqual(complaints, []);
}
