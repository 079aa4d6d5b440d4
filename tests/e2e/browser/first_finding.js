// first_finding.js REPORT.html EXPECTED: from a report's first finding to one event of the late rank.
// Prints the titles of the report's cards.
import assert from "node:assert/strict";
import { fileUrl, withPage } from "./harness.js";
import { assertSelected, rankLabels, view, visitTabs, zoomToAndClick } from "./timeline.js";

const { nth = 0, blamed = [], worst, event } = JSON.parse(process.argv[3]);

await withPage(async (page) => {
  await page.goto(fileUrl(process.argv[2]));
  await page.locator(".findings a").nth(nth).click();
  const labels = await rankLabels(page);
  const others = labels.filter((label) => !(label.endsWith(" cause") && blamed.includes(parseInt(label.slice(5)))));
  assert.equal(others[0], `rank ${worst.rank} late`);
  const victim = worst.waiting.find((rank) => !blamed.includes(rank));
  if (victim !== undefined) assert.equal(others[1], `rank ${victim} waits`);
  const { from, to } = await view(page);
  assert(from <= worst.start_ns && worst.end_ns <= to && to - from < 4 * (worst.end_ns - worst.start_ns), `${from} to ${to}`);

  await zoomToAndClick(page, event);
  await assertSelected(page, event);
  // The address alone brings the same view back.
  const before = await view(page);
  await page.reload();
  await assertSelected(page, event);
  assert.deepEqual(await view(page), before);
  console.log((await visitTabs(page)).join("\n"));
});
