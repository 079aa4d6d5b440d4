// reading.js PLACE...: a job with CPU samples and messages on a phone, by the keyboard alone, and on paper.
import assert from "node:assert/strict";
import { inflateSync } from "node:zlib";
import { addressOf, withPage } from "./harness.js";
import { card, isInSight, open, openTab, settled, view, visitTabs } from "./timeline.js";

const focused = (page) => page.evaluate(() => document.activeElement.innerText || document.activeElement.ariaLabel);

/** The texts of headings and controls that lie over each other, or outside the window. */
function clashes() {
  const all = [...document.querySelectorAll("h1 > *, h2, nav a, header button, .choice button, .toolbar > :is(button, label), td")];
  const boxes = all.map((it) => [it.innerText, it.getBoundingClientRect(), it.tagName === "TD"]);
  const overlap = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1 && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 1;
  const outside = boxes.filter(([, box]) => box.right > innerWidth);
  const controls = boxes.filter(([, , isCell]) => !isCell);
  const covered = controls.filter(([, a], nth) => controls.slice(nth + 1).some(([, b]) => overlap(a, b)));
  return [...outside, ...covered].map(([text]) => text);
}

const checks = {
  async narrowScreens(page, address) {
    for (const width of [390, 768]) {
      await page.setViewportSize({ width, height: 800 });
      await page.goto(address);
      await visitTabs(page, async (tab) => assert.deepEqual(await page.evaluate(clashes), [], `${tab} at ${width}`));
    }
  },

  async aTapShowsFiguresAndASecondOpensThem(page, address) {
    await page.setViewportSize({ width: 390, height: 800 });
    await page.goto(address);
    const bars = card(page, "Ranks").getByRole("application");
    await bars.tap({ position: { x: 20, y: 50 } });
    assert.match(await page.innerText(".tooltip"), /^rank 0 on .*useful/s);
    assert(await isInSight(page.locator(".tooltip")));
    await bars.tap({ position: { x: 20, y: 50 } });
    const before = await view(page);
    await page.getByTitle("Zoom in").tap();
    const after = await view(page);
    assert(Math.abs((before.to - before.from) / (after.to - after.from) - 2) < 0.01);
    await page.setViewportSize({ width: 1280, height: 720 });
  },

  async keysScrollAndReachThePictures(page, address) {
    for (const key of ["PageDown", "Space"]) {
      await page.goto("about:blank");
      await page.goto(address);
      await page.keyboard.press(key);
      await page.waitForFunction(() => scrollY > 300);
    }
    const reached = new Set();
    for (const tab of ["Summary", "CPU"]) {
      await openTab(page, tab);
      for (let presses = 0; presses < 24; presses++) {
        await page.keyboard.press("Tab");
        const [title, isPicture] = await page.evaluate(() => [document.activeElement.closest(".card")?.ariaLabel, document.activeElement.role === "application"]);
        if (isPicture && (await page.locator(".tooltip").count())) reached.add(title);
      }
    }
    for (const title of ["Ranks", "Waiting over time", "Differential flame graph"]) assert(reached.has(title), title);

    const hottest = card(page, "Hottest functions");
    await hottest.getByRole("button", { name: "Show more" }).press("Enter");
    assert.equal(await focused(page), await hottest.locator("tbody tr").nth(12).innerText());
  },

  async keysWorkTheTimeline(page, address) {
    await page.setViewportSize({ width: 1280, height: 400 });
    await open(page, `${address}#timeline`);
    await page.keyboard.press("PageDown");
    await page.waitForFunction(() => document.querySelector(".scroller").scrollTop > 50);
    await page.keyboard.press("Home");
    await page.setViewportSize({ width: 1280, height: 720 });
    await page.getByRole("button", { name: "rank 1" }).press("Enter");
    await settled(page);
    assert.match(await focused(page), /^rank 1/);

    await page.keyboard.press("/");
    await page.keyboard.type("MPI_Send ");
    await page.keyboard.press("ArrowDown");
    assert.match(await focused(page), /^MPI_Send/);
    await page.keyboard.press("Enter");
    await settled(page);
    assert.match(await page.innerText(".details h3"), /^MPI_Send/);
  },

  async aFindingsTextCanBeSelected(page, address) {
    await page.goto(address);
    const { x, y } = await page.locator(".findings p").first().boundingBox();
    await page.mouse.move(x + 1, y + 8);
    await page.mouse.down();
    await page.mouse.move(x + 300, y + 8, { steps: 3 });
    await page.mouse.up();
    assert.match(await page.evaluate(() => String(getSelection())), /^Rank 0 spends/);
  },

  async paperGetsAllOfItInColour(page, address) {
    await page.goto(address);
    const pdf = (await page.pdf({ format: "A4" })).toString("latin1");
    assert(pdf.match(/\/Type \/Page\b/g).length >= 2);
    const streams = [...pdf.matchAll(/FlateDecode[^>]*>>\s*stream\n(.*?)\nendstream/gs)];
    const drawing = streams.map(([, bytes]) => inflateSync(Buffer.from(bytes, "latin1")).toString("latin1")).join();
    // The orange of the account's bar for waiting, which is a background.
    assert.match(drawing, /\.902 \.6235 0 rg/);
    await page.emulateMedia({ media: "print" });
    await page.setViewportSize({ width: 700, height: 1000 });
    const cut = () => [...document.querySelectorAll("td, canvas")].filter((it) => it.getBoundingClientRect().right > innerWidth).length;
    assert.equal(await page.evaluate(cut), 0);
    await page.emulateMedia({ media: null });
  },
};

await withPage(
  async (page) => {
    for (const address of process.argv.slice(2).map(addressOf)) {
      for (const [name, check] of Object.entries(checks)) {
        console.log(name, address);
        await check(page, address);
      }
    }
  },
  { offline: false, hasTouch: true },
);
