// comparison.js PAGE.html: a run whose rank 1 spends 30 ms in `<b>relax</b>`, against one in which that took 10 ms.
import assert from "node:assert/strict";
import { fileUrl, withPage } from "./harness.js";

await withPage(async (page) => {
  await page.goto(fileUrl(process.argv[2]));
  assert.match(await page.innerText(".headline"), /slower: <b>relax<\/b> \+200% on rank 1/);
  const row = (table) => page.getByRole("table", { name: table }).locator("tbody tr").first();
  assert.deepEqual((await row("The ranks that changed most").locator("td").allInnerTexts()).slice(0, 5), ["rank 1", "n0", "10.0 ms", "30.0 ms", "+20.0 ms"]);
  const bars = row("The functions").locator("i");
  const [before, after] = [await bars.first().boundingBox(), await bars.last().boundingBox()];
  assert(Math.abs(after.width / before.width - 3) < 0.05);
  await page.setViewportSize({ width: 390, height: 700 });
  assert(await page.locator("td").evaluateAll((all) => all.every((it) => it.getBoundingClientRect().right <= innerWidth)));
});
