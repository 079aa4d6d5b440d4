// troubled_trends.js FIRST SECOND: the trend page of two points over two nights at the commit FIRST. In the second night one
// point regressed and the other failed. After that, the build of the commit SECOND failed.
import assert from "node:assert/strict";
import { fileUrl, withPage } from "./harness.js";
import { isInSight } from "./timeline.js";

const [first, second] = process.argv.slice(2);

await withPage(async (page) => {
  await page.goto(fileUrl("history/trends.html"));
  assert.match(await page.innerText(".alarm"), new RegExp(`^On \\d{4}-\\d\\d-\\d\\d at ${second}, sweep.build failed`));

  const regressed = page.locator("figure.trend", { hasText: /^regressed.*rate/ });
  assert.equal(await regressed.locator("line.failed").count(), 1);
  assert.match(await regressed.locator("line.change + text").textContent(), /^\d{4}-\d\d-\d\d$/);

  for (const width of [390, 1280]) {
    await page.setViewportSize({ width, height: 3000 });
    for (const verdict of await page.locator("table.verdicts td > span").all()) assert(await isInSight(verdict));
  }

  // The point that failed keeps its past, and each mark leads to a report that says which run it is.
  const failed = page.locator("figure.trend", { hasText: /^failed.*rate/ });
  for (const [mark, night] of [["a circle", 1], ["a text.failed", 2]]) {
    await failed.locator(mark).first().click();
    const title = await page.getByRole("heading", { name: "troubled" }).filter({ hasText: "rank" }).innerText();
    assert.match(title, new RegExp(`\\d{4}-\\d\\d-\\d\\d \\d\\d:\\d\\d.*night ${night}.*commit ${first}`, "s"));
    await page.goBack();
  }
});
