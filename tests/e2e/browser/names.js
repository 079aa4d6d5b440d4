// names.js REPORT.html SHOWN EMPTY.html: a run whose kernel, range and node are all named like markup.
import assert from "node:assert/strict";
import { fileUrl, withPage } from "./harness.js";
import { settled, visitTabs } from "./timeline.js";

const shown = process.argv[3];

await withPage(
  async (page) => {
    await page.goto(fileUrl(process.argv[2]));
    const tabsWithIt = [];
    await visitTabs(page, async (tab) => {
      if ((await page.textContent("main")).includes(shown)) tabsWithIt.push(tab);
      assert.equal(await page.locator("main img, main script").count(), 0);
    });
    for (const tab of ["Summary", "Timeline", "GPU", "Data quality"]) assert(tabsWithIt.includes(tab), tab);

    await page.getByRole("link", { name: "Timeline" }).click();
    await page.getByRole("searchbox").fill("</script>");
    await page.locator(".suggestions button", { hasText: "kernel" }).click();
    await settled(page);
    assert.equal(await page.innerText(".details h3"), shown);

    // Tables sort, and the other theme is one click away.
    await page.getByRole("link", { name: "Summary" }).click();
    const ranks = page.getByRole("region", { name: "Each rank" });
    for (const expected of [["1", "0"], ["0", "1"]]) {
      await ranks.getByRole("button", { name: "Useful" }).click();
      assert.deepEqual(await ranks.locator("td:first-child").allInnerTexts(), expected);
    }
    const brightness = () => page.evaluate(() => Number(/\d+/.exec(getComputedStyle(document.body).backgroundColor)));
    assert((await brightness()) < 50);
    await page.getByTitle("Light or dark").click();
    assert((await brightness()) > 200);

    // Neither a mangled address nor a run with no rank may break the page.
    await page.goto(`${fileUrl(process.argv[2])}#timeline?from=9&to=x&ranks=7-,,1-99999999999&event=1_999_2&span=5_1&finding=9&top=-4`);
    await settled(page);
    await page.goto(fileUrl(process.argv[4]));
    assert.match(await page.innerText("main"), /No rank/);
    await visitTabs(page);
  },
  { colorScheme: "dark" },
);
