// Chromium, or with BROWSER=firefox Firefox, for the tests. A test is a script that tests/e2e runs with `Lab::browse`.
//
//   import { withPage } from "./harness.js";
//   await withPage(async (page) => { await page.goto(fileUrl("run0/report.html")); ... });
import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { createRequire } from "node:module";
import { delimiter, join, resolve } from "node:path";
import { pathToFileURL } from "node:url";

// tests/install.sh puts Playwright there.
const { chromium, firefox } = createRequire(new URL("../../../target/tools/browser/", import.meta.url))("playwright-core");

/** Only a test that has gone wrong waits this long. */
const PATIENCE_MS = Number(process.env.PATIENCE_MS ?? 90_000);

export function fileUrl(path) {
  return pathToFileURL(resolve(path)).href;
}

const IS_FIREFOX = process.env.BROWSER === "firefox";

/** A file's path as an address. A server's stays as it is. */
export function addressOf(place) {
  return place.startsWith("http:") ? place : fileUrl(place);
}

/** The program in a variable, or else the first of some that is on the path. */
function executable(variable, names) {
  const paths = process.env.PATH.split(delimiter).flatMap((folder) => names.map((name) => join(folder, name)));
  const found = process.env[variable] ?? paths.find(existsSync);
  assert(found, `no ${names[0]} is on the path. Install it, or name one in $${variable}`);
  return found;
}

function launch() {
  // This channel drives an ordinary Firefox, through WebDriver BiDi. Playwright 1.66 needs a later one than Debian has.
  if (IS_FIREFOX) return firefox.launch({ channel: "moz-firefox", executablePath: executable("FIREFOX", ["firefox", "firefox-esr"]) });
  const executablePath = executable("CHROMIUM", ["chromium", "chromium-browser", "google-chrome"]);
  return chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
}

/**
 * Runs `test` on a page 1280 pixels wide with the network off, unless `options` for Playwright's
 * context say otherwise. It fails at once if the page logs an error that is not `excused`, opens a dialog, or
 * asks for anything that is neither a file nor on localhost.
 */
export async function withPage(test, { excused, ...options } = {}) {
  const browser = await launch();
  try {
    const context = await browser.newContext({ viewport: { width: 1280, height: 720 }, offline: true, ...options });
    const page = await context.newPage();
    page.setDefaultTimeout(PATIENCE_MS);
    const complaint = new Promise((_, reject) => {
      const complain = (text) => excused?.test(text) || reject(new Error(text));
      page.on("console", (message) => message.type() === "error" && complain(message.text()));
      page.on("pageerror", (error) => complain(error.stack));
      page.on("dialog", (dialog) => complain(`a dialog: ${dialog.message()}`));
      page.on("request", (it) => /^(file:|data:|http:\/\/localhost:)/.test(it.url()) || complain(`a request: ${it.url()}`));
    });
    await Promise.race([test(page), complaint]);
  } finally {
    await browser.close();
  }
}
