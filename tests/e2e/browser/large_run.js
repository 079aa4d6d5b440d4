// large_run.js REPORT.html ADDRESS EXPECTED: a run of benches/halo that is too large for its file,
// in the file and from `rankscope view`.
import assert from "node:assert/strict";
import { fileUrl, withPage } from "./harness.js";
import { assertSelected, hueAt, ns, open, pointAt, rankLabels, settled, view, zoomToAndClick } from "./timeline.js";

const [file, served] = [fileUrl(process.argv[2]), process.argv[3]];
const { straggler, nth, near, far, longest, sum, span, totals } = JSON.parse(process.argv[4]);

async function totalsShown(page) {
  await settled(page);
  const more = page.getByRole("button", { name: "Show more" });
  if (await more.count()) await more.click();
  const rows = await page.locator(".details tbody tr").allInnerTexts();
  return rows.map((row) => row.split("\t").map((cell) => cell.trim()));
}

/** The file has single events around the finding, and says that elsewhere it has not. */
async function checkFile(page) {
  await page.goto(file);
  assert.match(await page.innerText(".extent"), /too large for one file.*full detail around each finding/);
  await page.locator(".findings a").nth(nth).click();
  assert.equal((await rankLabels(page))[0], `rank ${straggler} late`);
  await zoomToAndClick(page, near);
  await assertSelected(page, near);

  // Every rank that a finding leads to is there in full, also those that are only shown for comparison.
  await page.goto(file);
  await page.locator(".findings a", { hasText: "slow GPU" }).click();
  assert((await rankLabels(page)).length > 1);
  assert.doesNotMatch(await page.innerText(".notice"), /folds/);

  await open(page, `${file}#timeline?from=${far.start_ns}&to=${far.end_ns}&span=${far.start_ns}_${far.end_ns}_${far.rank}`);
  assert.match(await page.innerText(".notice"), /This file folds events/);
  assert.match(await page.innerText(".details"), /only an overview/);
}

async function checkMoving(page) {
  await open(page, `${served}#timeline`);
  const box = await page.locator("canvas.slices").boundingBox();
  await page.mouse.move(box.x + box.width / 2, box.y + 100);
  const after = async (act) => {
    const before = await view(page);
    await act();
    const now = await view(page);
    const length = before.to - before.from;
    const [zoom, shift] = [(now.to - now.from) / length, (now.from + now.to - before.from - before.to) / 2 / length];
    return [zoom, shift].map((it) => Math.round(it * 8) / 8 + 0);
  };
  assert.deepEqual(await after(() => page.mouse.wheel(0, -400)), [1 / 4, 0]);
  for (const [key, expected] of [["w", [5 / 8, 0]], ["s", [3 / 2, 0]], ["a", [1, -1 / 8]], ["d", [1, 1 / 8]]]) {
    assert.deepEqual(await after(() => page.keyboard.press(key)), expected, key);
  }
  const drag = async () => {
    await page.mouse.down();
    await page.mouse.move(box.x + box.width / 4, box.y + 100);
    await page.mouse.up();
  };
  assert.deepEqual(await after(drag), [1, 1 / 4]);

  await page.keyboard.down("Shift");
  await page.mouse.down();
  await page.mouse.move(box.x + box.width / 2, box.y + 100);
  await page.mouse.up();
  await page.keyboard.up("Shift");
  assert((await totalsShown(page)).some(([name]) => name === "stencil<double>"));
}

async function checkEvents(page) {
  await open(page, `${served}#timeline?open=${far.rank}&top=${far.rank}`);
  await zoomToAndClick(page, far);
  await assertSelected(page, far);

  await page.getByRole("searchbox").fill("STENCIL");
  await page.locator(".suggestions button").first().click();
  await assertSelected(page, longest[1]);
  await page.getByRole("button", { name: "›" }).click();
  await assertSelected(page, longest[2]);
  for (const earlier of [1, 0]) {
    await page.getByRole("button", { name: "‹" }).click();
    await assertSelected(page, longest[earlier]);
  }
}

/** A sum over all ranks waits until the last one enters, and is transfer from there on. */
async function checkColours(page) {
  const address = `${served}#timeline?from=${sum.start_ns}&to=${sum.end_ns}&ranks=${sum.rank},${straggler}&open=&arrows=0`;
  const hue = async (time, rank, rise) => {
    const { x, y } = await pointAt(page, time, rank);
    return hueAt(page, { x, y: y - rise }, ["waiting", "transfer", "compute", "useful", "surface"]);
  };
  const [early, late] = [(3 * sum.start_ns + sum.last_enter_ns) / 4, (sum.last_enter_ns + sum.end_ns) / 2];
  await open(page, address);
  assert.deepEqual([await hue(early, sum.rank, 6), await hue(late, sum.rank, 6)], ["waiting", "transfer"]);
  assert.equal(await hue(early, straggler, -7), "compute");
  // The straggler's kernel is on the critical path and keeps its colour. The wait is not, and fades.
  await page.getByLabel("Critical path").check();
  assert.equal(await hue(early, straggler, -7), "compute");
  assert.notEqual(await hue(early, sum.rank, 6), "waiting");
}

await withPage(
  async (page) => {
    await checkFile(page);
    await checkMoving(page);
    await checkEvents(page);
    await checkColours(page);

    // The file and the server add a span up separately, and both must agree with SQL.
    const shown = [];
    for (const address of [file, served]) {
      await open(page, `${address}#timeline?span=${span}`);
      shown.push((await totalsShown(page)).sort());
    }
    assert.deepEqual(shown[0], shown[1]);
    const events = shown[0].filter(([, kind]) => kind !== "wait" && kind !== "function");
    assert.equal(events.length, totals.length);
    for (const { name, count, time_ns } of totals) {
      const [, , shownCount, time] = events.find(([it]) => it === name);
      assert(Number(shownCount) === count && Math.abs(ns(time) - time_ns) <= time_ns / 200, `${name}: ${shownCount}, ${time}`);
    }
  },
  { offline: false },
);
