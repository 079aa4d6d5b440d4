// endings.js WAITED-NS HUNG.html ADDRESS PARTIAL.html UNSAMPLED.html BOTH.html: a job of four ranks that hung on rank 2, in its file and
// from the server; the same without rank 1's data; a job that had no agent; and one that hung on ranks 2 and 3.
import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { addressOf, withPage } from "./harness.js";
import { card, isInSight, ns, openTab, painted, rankLabels, rowsOf, visitTabs } from "./timeline.js";

const [waited, file] = [Number(process.argv[2]), process.argv[3]];
const [hung, served, partial, unsampled, both] = process.argv.slice(3).map(addressOf);

async function assertOnFirstScreen(page, words) {
  assert(await isInSight(page.getByText(words).locator("visible=true").first()), String(words));
}

await withPage(
  async (page) => {
    for (const address of [hung, served]) {
      await page.goto(address);
      assert.match(await page.innerText("main > :first-child"), /held up by rank 2/);
      await visitTabs(page, () => assertOnFirstScreen(page, /held up by rank 2/));
      await openTab(page, "Causes");
      const [cause] = await rowsOf(card(page, "What made ranks wait"));
      assert.deepEqual([cause.Kind, cause["On ranks"]], ["hang", "2"]);
      assert(Math.abs(ns(cause["Waiting caused"]) / waited - 1) < 0.02, `${cause["Waiting caused"]} of ${waited}`);
      assert.equal(await card(page, "Critical path").count(), 0);

      await openTab(page, "Summary");
      await page.locator(".findings a").first().click();
      assert.deepEqual((await rankLabels(page)).slice(0, 2), ["rank 2 late", "rank 0 waits"]);
      assert((await painted(page)).some(({ text }) => text === "get_stuck"));
    }

    await page.goto(both);
    await page.locator(".findings a").first().click();
    assert.deepEqual(await rankLabels(page), ["rank 2 late", "rank 3 cause", "rank 0 waits", "rank 1 waits"]);

    await page.goto(partial);
    await assertOnFirstScreen(page, /Rank 1: no data/);
    await page.goto(unsampled);
    await assertOnFirstScreen(page, /No CPU samples: no agent ran/);

    // In its style, its data, its script, and that script's last line.
    const whole = readFileSync(file, "latin1");
    const cuts = [whole.indexOf("<style>") + 50, whole.indexOf("octet-stream") + 500, whole.lastIndexOf("<script>") + 500, whole.lastIndexOf("</script>") - 5];
    for (const length of cuts) {
      writeFileSync(`cut${length}.html`, whole.slice(0, length), "latin1");
      await page.goto(addressOf(`cut${length}.html`));
      await assertOnFirstScreen(page, /the file was cut short/);
    }
  },
  { offline: false },
);
