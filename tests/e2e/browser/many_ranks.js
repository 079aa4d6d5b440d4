// many_ranks.js PART.html ADDRESS SERVER-PID: 300 ranks, of which the last is late, in a file that has only some and from the server.
import assert from "node:assert/strict";
import { addressOf, withPage } from "./harness.js";
import { isInSight, open, rankLabels, settled } from "./timeline.js";

const [file, served] = process.argv.slice(2, 4).map(addressOf);

await withPage(
  async (page) => {
    const search = page.getByRole("searchbox");
    for (const address of [file, served]) {
      await open(page, `${address}#timeline`);
      await page.getByLabel("Critical path").check();
      assert((await rankLabels(page)).includes("rank 299 cause"));

      await open(page, `${address}#timeline`);
      await search.fill("solve");
      await page.locator(".suggestions button").first().click();
      await settled(page);
      assert.match(await page.innerText(".details"), /rank 299 on/);
      assert(await isInSight(page.locator(".label.lanes", { hasText: "stream 7" }).last()));
    }

    await open(page, `${file}#timeline`);
    const shown = (await rankLabels(page)).map((label) => parseInt(label.slice(5)));
    const absent = shown.findIndex((rank, nth) => rank !== nth);
    await search.fill(`${absent}`);
    assert.match(await page.innerText(".suggestions"), new RegExp(`Rank ${absent} is not in this file`));

    await open(page, `${served}#timeline`);
    process.kill(Number(process.argv[4]), "SIGKILL");
    await page.evaluate(() => (location.hash = "timeline?span=1_9000000_0-299&top=150"));
    await page.getByRole("alert").waitFor();
    await page.getByRole("button", { name: "Try again" }).waitFor();
    await settled(page);
    const said = await page.innerText("main");
    assert.equal(said.match(/does not answer/g).length, 1);
    assert.doesNotMatch(said, /Adding up|Loading/);
  },
  { offline: false, excused: /Failed to load resource/ },
);
