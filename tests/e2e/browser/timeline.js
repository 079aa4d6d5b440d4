// The timeline as its user meets it: through labels, the pointer, the address and what is on the screen.
import assert from "node:assert/strict";

/** Waits until the timeline has drawn everything that was asked of it. */
export async function settled(page) {
  await page.evaluate(() => new Promise(requestAnimationFrame));
  await page.waitForSelector(".timeline[aria-busy=false]");
}

/** The time in view, from the address, which follows a change after a moment. */
export async function view(page) {
  await settled(page);
  await page.evaluate(() => new Promise((done) => setTimeout(done, 160)));
  const query = new URLSearchParams((await page.evaluate(() => location.hash)).split("?")[1]);
  return { from: Number(query.get("from")), to: Number(query.get("to")) };
}

/** The labels of the ranks on screen, such as `rank 2 late`. */
export async function rankLabels(page) {
  await settled(page);
  const labels = await page.locator(".label.rank").allInnerTexts();
  return labels.map((text) => text.replace(/CPU\s+GPU/, "").trim().replace(/\s+/g, " "));
}

/** Where on the page a time is, on a rank's own row or on the first below it whose label starts with `lane`. */
export async function pointAt(page, time, rank, lane = "") {
  const { from, to } = await view(page);
  const canvas = await page.locator("canvas.slices").boundingBox();
  const y = await page.evaluate(
    ([rank, lane]) => {
      const labels = [...document.querySelectorAll(".label")];
      const own = labels.findIndex((it) => it.firstChild.textContent === `rank ${rank}`);
      const { top, height } = labels.slice(own).find((it) => it.textContent.startsWith(lane)).getBoundingClientRect();
      return top + height / 2;
    },
    [rank, lane],
  );
  return { x: canvas.x + (canvas.width * (time - from)) / (to - from), y, nsPerPixel: (to - from) / canvas.width };
}

/** Turns the wheel over an event until it is wide, and clicks it. */
export async function zoomToAndClick(page, { start_ns, end_ns, rank, lane }) {
  for (let turns = 0; turns < 30; turns++) {
    const { x, y, nsPerPixel } = await pointAt(page, (start_ns + end_ns) / 2, rank, lane);
    await page.mouse.move(x, y);
    if (turns > 0 && (end_ns - start_ns) / nsPerPixel > 60) {
      await page.mouse.click(x, y);
      return settled(page);
    }
    await page.mouse.wheel(0, -400);
  }
  assert.fail("the wheel does not zoom");
}

/** Checks the selected event's name, start and duration, to the nanosecond. */
export async function assertSelected(page, { name, start_ns, end_ns }) {
  await settled(page);
  const ns = async (field) => {
    const text = await page.locator(`.details dt:text-is("${field}") + dd`).innerText();
    return Number(/([\d,]+) ns\)?$/.exec(text)[1].replaceAll(",", ""));
  };
  const shown = [await page.innerText(".details h3"), await ns("Start"), await ns("Duration")];
  assert.deepEqual(shown, [name, start_ns, end_ns - start_ns]);
}

/** The theme's colour that is nearest to the timeline's at a point, of those named. */
export function hueAt(page, { x, y }, hues) {
  return page.evaluate(
    ([x, y, hues]) => {
      const canvas = document.querySelector("canvas.slices");
      const { left, top } = canvas.getBoundingClientRect();
      const rgb = canvas.getContext("2d").getImageData(x - left, y - top, 1, 1).data;
      const distance = (hue) => {
        const hex = document.documentElement.style.getPropertyValue(`--${hue}`);
        return Math.hypot(...[0, 1, 2].map((nth) => rgb[nth] - parseInt(hex.substr(1 + 2 * nth, 2), 16)));
      };
      return hues.sort((a, b) => distance(a) - distance(b))[0];
    },
    [x, y, hues],
  );
}

/** Opens each tab, and returns the titles of all cards. None may be wider than the window. */
export async function visitTabs(page, each = async () => {}) {
  const titles = [];
  for (const tab of await page.locator("nav a").all()) {
    await tab.click();
    await tab.and(page.locator("[aria-current]")).waitFor();
    // Charts are drawn in the frame after the one that gives them their width.
    for (let frames = 0; frames < 3; frames++) await page.evaluate(() => new Promise(requestAnimationFrame));
    titles.push(...(await page.locator("h2").allInnerTexts()));
    assert(await page.evaluate(() => [document.body, document.querySelector("main")].every((it) => it.scrollWidth <= innerWidth)));
    assert.doesNotMatch(await page.innerText("body"), /\b(NaN|undefined|null|Infinity)\b/);
    await each(await tab.innerText());
  }
  return titles;
}

/** Loads an address afresh, even if only its part after `#` is new, and waits for its timeline. */
export async function open(page, address) {
  await page.goto("about:blank");
  await page.goto(address);
  await settled(page);
}

/** Goes to a tab, and waits until it is there. */
export async function openTab(page, name) {
  await page.locator("nav").getByRole("link", { name, exact: true }).click();
  await page.locator("nav [aria-current]", { hasText: name }).waitFor();
}

/** The rows of the first table within something, each by its columns' titles. */
export function rowsOf(within) {
  const read = (rows) => rows.map((row) => Object.fromEntries([...row.cells].map((it) => [it.dataset.title, it.innerText.trim()])));
  return within.locator("table").first().locator("tbody tr").evaluateAll(read);
}

export function card(page, name) {
  return page.getByRole("region", { name, exact: true });
}

/** `1.50 ms` as 1500000. */
export function ns(text) {
  const [number, unit] = text.split(/\s/);
  return number * { ns: 1, µs: 1e3, ms: 1e6, s: 1e9 }[unit];
}

/** Each text that the timeline paints in its next frame, with its middle's place on the page. */
export async function painted(page) {
  await settled(page);
  await page.evaluate(() => {
    const canvas = document.querySelector("canvas.slices");
    const context = canvas.getContext("2d");
    window.texts = [];
    context.fillText = (text, x, y, ...rest) => {
      const { left, top } = canvas.getBoundingClientRect();
      window.texts.push({ text, x: left + x + context.measureText(text).width / 2, y: top + y });
      CanvasRenderingContext2D.prototype.fillText.call(context, text, x, y, ...rest);
    };
    document.querySelector(".scroller").dispatchEvent(new Event("scroll"));
  });
  await settled(page);
  return page.evaluate(() => window.texts);
}

/** Whether all of an element is within the window, and within whatever scrolls or cuts it. */
export function isInSight(element) {
  const watch = (it) => new Promise((seen) => new IntersectionObserver(([entry]) => seen(entry.intersectionRatio > 0.99)).observe(it));
  return element.evaluate(watch);
}
