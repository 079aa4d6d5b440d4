// panels.js REPORT.html LATE RANKS: one rank runs app::physics::solve for 20 ms and the others for 2 ms,
// before a barrier.
import assert from "node:assert/strict";
import { fileUrl, withPage } from "./harness.js";
import { rankLabels } from "./timeline.js";

const [late, ranks] = process.argv.slice(3).map(Number);

async function tipAt(page, x, y) {
  await page.mouse.move(x, y);
  return (await page.locator(".tooltip").allInnerTexts()).join();
}

/** A canvas's place on the screen, once it has been drawn. */
async function boxOf(card) {
  const canvas = card.locator("canvas[width]");
  await canvas.scrollIntoViewIfNeeded();
  return canvas.boundingBox();
}

await withPage(async (page) => {
  await page.goto(fileUrl(process.argv[2]));

  // A drag zooms a chart without leaving the page, and a button leads back.
  const bars = page.getByRole("region", { name: "Ranks", exact: true });
  const chart = await boxOf(bars);
  const [x, y] = [chart.x + chart.width * 0.8, chart.y + 80];
  const before = await tipAt(page, x, y);
  await page.mouse.move(chart.x + 100, y);
  await page.mouse.down();
  await page.mouse.move(chart.x + 200, y, { steps: 3 });
  await page.mouse.up();
  await bars.getByRole("button", { name: "Show all" }).click();
  await bars.getByRole("button", { name: "Show all" }).waitFor({ state: "hidden" });
  assert.equal(await tipAt(page, x, y), before);

  // Ranks share the heat map's lines, and the one that does not wait must not be hidden by its neighbours.
  const heat = await boxOf(page.getByRole("region", { name: "Waiting over time" }));
  const line = heat.y + 18 + ((heat.height - 52) * (late + 0.5)) / ranks;
  assert.match(await tipAt(page, heat.x + heat.width / 2, line), new RegExp(`^rank ${late} at .*\\s0% waiting$`, "s"));

  await page.getByRole("link", { name: "CPU" }).click();
  await page.getByRole("region", { name: "Flame graph", exact: true }).getByRole("button", { name: `Rank ${late}`, exact: true }).click();
  const flame = await boxOf(page.getByRole("region", { name: "Flame graph", exact: true }));
  assert.match(await tipAt(page, flame.x + 300, flame.y + flame.height - 8), /^app::physics::solve.*20.0 ms of CPU time \(100%\)$/s);

  await page.goto(`${fileUrl(process.argv[2])}#timeline?top=${late - 1}`);
  const marked = (await rankLabels(page)).filter((label) => label.endsWith("cause"));
  assert.deepEqual(marked, [`rank ${late} cause`]);
});
