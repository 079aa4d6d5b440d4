// The trend page of a history with two sweeps: LAMMPS's scaling, and `rates`, which regressed on its second night.
import assert from "node:assert/strict";
import { fileUrl, withPage } from "./harness.js";

await withPage(async (page) => {
  await page.goto(fileUrl("history/trends.html"));
  const [rates, lammps] = await page.locator("section").all();

  assert.match(await rates.locator(".headline").innerText(), /^1 of 2 points regressed/);
  const remark = await rates.locator(".remarks li").first().innerText();
  assert.match(remark, /^tag="<img src=x onerror=alert\(1\)>" regressed: rate 99% lower since night 2/);
  assert.equal(await page.locator("img, script").count(), 0);

  // The worst point comes first. Its second night lies lower than its first, beyond the mark of the change.
  const chart = rates.locator("figure.trend", { hasText: "rate" }).first();
  const box = async (selector) => await chart.locator(selector).first().boundingBox();
  const [before, mark, after] = [await box("circle.run"), await box("line.change"), await box("circle.regressed")];
  assert(before.x < mark.x && mark.x < after.x && before.y < after.y);

  assert.match(await lammps.locator(".scaling h2").innerText(), /^Strong scaling/);
  assert.deepEqual(await lammps.locator("table.sizes tbody td:first-child").allInnerTexts(), ["1", "2", "4"]);
  const corners = await lammps.locator(".scaling polyline").evaluateAll((lines) => lines.map((it) => it.points.length));
  assert.deepEqual(corners, [3, 3, 3, 3, 3, 3]);

  await page.setViewportSize({ width: 375, height: 700 });
  assert(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), "a phone scrolls sideways");

  // Each dot leads to the report of its own run.
  await page.setViewportSize({ width: 1280, height: 720 });
  await lammps.locator("figure.trend", { hasText: "ranks=2 · timesteps/s" }).locator("a circle").click();
  assert.match(await page.getByRole("heading", { name: "slab-scaling ranks=2" }).innerText(), /job \d+.*night 1/s);
  await page.goBack();

  // The regression leads to both runs side by side, and that to each one's report.
  await rates.getByRole("link", { name: "Compare side by side" }).click();
  assert.match(await page.innerText(".aside"), /Over all of the sweep's runs: rate 99% lower since night 2/);
  assert.match(await page.getByRole("region", { name: "after" }).innerText(), /Night\s+2/);
  await page.getByRole("region", { name: "before" }).getByRole("link", { name: "Its report" }).click();
  assert.match(await page.getByRole("heading", { name: "rates tag=" }).innerText(), /night 1$/);
  assert.match(page.url(), /\/nights\/rates\/0001\/runs\/p2-r[12]\.1\/report\.html/);
});
