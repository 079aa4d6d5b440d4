// late_line.js LINE PLACE...: the CPU tab of tests/programs/late_line.c, in which rank 2 of 4 has 3.4 times the work.
import assert from "node:assert/strict";
import { addressOf, withPage } from "./harness.js";
import { card, ns, rowsOf } from "./timeline.js";

await withPage(
  async (page) => {
    for (const address of process.argv.slice(3).map(addressOf)) {
      await page.goto(`${address}#cpu`);
      assert.equal(await page.locator("h2").first().innerText(), "What the blamed ranks do differently");
      const listings = card(page, "What the blamed ranks do differently").locator(".table");
      const force = (await rowsOf(listings.nth(0))).find((row) => row["Function, and its callers"].startsWith("force"));
      const [line] = await rowsOf(listings.nth(1));
      const [late, others] = [force["Rank 2"], force["Mean of ranks 0-1,3"]].map(ns);
      assert(late / others > 2.4 && late / others < 4.8 && Math.abs(parseFloat(force.Ratio) - late / others) < 0.1, JSON.stringify(force));
      assert.deepEqual([line.Line, line["Mean of ranks 0-1,3"]], [`late_line.c:${process.argv[2]}`, "0 ns"]);
      assert.match(line.Source, /only the late rank/);
      assert((await rowsOf(card(page, "Hottest lines"))).some((row) => row.Source.includes("every rank")));

      // Both flame graphs give the others' mean, and not their sum.
      const tipOn = async (title, name) => {
        const canvas = card(page, title).locator("canvas");
        const { width } = await canvas.boundingBox();
        await canvas.hover({ position: { x: name ? width - 5 : 5, y: name ? 2.5 * 19 : 5 } });
        return page.innerText(".tooltip");
      };
      // Callees are in the order of their names, so it is the last.
      const [, shown] = /^force.*\n(.*) on ranks 0-1,3$/s.exec(await tipOn("Differential flame graph", "force"));
      assert(Math.abs(ns(shown) / others - 1) < 0.01, shown);
      await card(page, "Flame graph").getByRole("button", { name: "The others" }).click();
      const whole = ns(/(.*) of CPU time/.exec(await tipOn("Flame graph"))[1]);
      const most = Math.max(...(await rowsOf(card(page, "Call tree"))).map((row) => ns(row.Most)));
      assert(whole >= 0.9 * others && whole <= 1.1 * most, `${whole} beside ${others} and ${most}`);

      const tree = card(page, "Call tree");
      assert.match((await tree.locator("tr", { hasText: "force" }).locator("[data-title=Most]").innerText()), /on rank 2$/);
      await tree.getByRole("button", { name: "main" }).click();
      assert.equal(await tree.locator("tr", { hasText: "force" }).count(), 0);
    }
  },
  { offline: false },
);
