// viewer.mjs RANKSCOPE RUN: the browser's part of viewer.sh.
//
// A move is timed in the page, from its input event to the frame after the one in which every rank on
// screen is drawn from data of the right resolution. The picture itself moves sooner, on the old data.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { fileUrl, withPage } from "../tests/e2e/browser/harness.js";

const [FIRST_PAINT_MS, MOVE_MS] = [2000, 200];
const [rankscope, run] = process.argv.slice(2);

function report(what, times, target) {
  const sorted = times.toSorted((a, b) => a - b);
  const [median, worst] = [sorted[sorted.length >> 1], sorted.at(-1)].map(Math.round);
  const figures = times.length > 1 ? `median ${median} ms, worst ${worst} ms of ${times.length}` : `${worst} ms`;
  console.log(`${what}: ${figures}${worst > target ? `, which misses ${target} ms` : ""}`);
  if (worst > target) process.exitCode = 1;
}

/** Runs in the page before its own script. `drawn` gives the time at which it is next at rest. */
function watch() {
  const frame = () => new Promise(requestAnimationFrame);
  for (const type of ["wheel", "keydown"]) addEventListener(type, (event) => (window.began = event.timeStamp), true);
  window.drawn = async () => {
    do await frame();
    while (document.querySelector(".timeline")?.ariaBusy !== "false");
    return performance.now();
  };
  window.firstDrawn = window.drawn();
}

/** How long the page takes from its address to its first picture. */
async function open(page, address) {
  await page.goto(`${address}#timeline`);
  return page.evaluate(() => window.firstDrawn);
}

async function move(page, title) {
  const time = async (act) => {
    await page.evaluate(() => {
      const next = new Promise((seen) => ["wheel", "keydown"].map((it) => addEventListener(it, seen, { once: true })));
      window.took = next.then(window.drawn).then((now) => now - window.began);
    });
    await act();
    return page.evaluate(() => window.took);
  };
  for (const ranks of ["Close all", "Open all"]) {
    await page.getByRole("button", { name: ranks }).click();
    await page.mouse.move(700, 400);
    await page.evaluate(() => window.drawn());
    const times = [];
    // From the whole run down to single events, with a pan and a screen of new ranks at each level, and out again.
    for (let level = 0; level < 16; level++) {
      times.push(await time(() => page.mouse.wheel(0, -200)));
      times.push(await time(() => page.mouse.wheel(level % 2 ? 700 : -700, 0)));
      await page.mouse.move(90, 400);
      times.push(await time(() => page.mouse.wheel(0, level % 8 < 6 ? 600 : -1500)));
      await page.mouse.move(700, 400);
    }
    for (let level = 0; level < 8; level++) times.push(await time(() => page.mouse.wheel(0, 400)));
    report(`${title}, pan or zoom with ranks ${ranks === "Open all" ? "open" : "closed"}`, times, MOVE_MS);
  }
}

await withPage(
  async (page) => {
    await page.addInitScript(watch);
    await page.goto("about:blank");
    report("report.html, first paint", [await open(page, fileUrl(`${run}/report.html`))], FIRST_PAINT_MS);
    await move(page, "report.html");

    await page.goto("about:blank");
    const began = performance.now();
    const server = spawn(rankscope, ["view", run], { stdio: ["ignore", "pipe", "pipe"] });
    let notes = "";
    server.stderr.on("data", (text) => (notes += text));
    try {
      const [address] = /http:\S+/.exec(await Promise.race([once(server.stdout, "data"), once(server, "close")])) ?? [];
      if (!address) throw new Error(notes);
      const started = performance.now() - began;
      report("rankscope view, from the command to first paint", [started + (await open(page, address))], FIRST_PAINT_MS);
      // Until then, a rank that comes on screen is read first, which takes longer than a move may.
      while (/indexing/.test(notes) && !/are indexed|cannot be shown/.test(notes)) await once(server.stderr, "data");
      if (/indexing/.test(notes)) console.log(`rankscope view, all ranks indexed: ${Math.round(performance.now() - began)} ms`);
      await move(page, "rankscope view");
    } finally {
      server.kill();
    }
  },
  { offline: false },
);
