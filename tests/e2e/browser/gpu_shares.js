// gpu_shares.js IDLE PLACE...: the GPUs and the collectives of a trace of eight ranks whose NCCL calls were not seen.
// IDLE has each rank's idle share of the window.
import assert from "node:assert/strict";
import { addressOf, withPage } from "./harness.js";
import { card, openTab, rowsOf } from "./timeline.js";

const idle = JSON.parse(process.argv[2]);

await withPage(
  async (page) => {
    for (const address of process.argv.slice(3).map(addressOf)) {
      await page.goto(`${address}#gpu`);
      const each = card(page, "Each rank's GPUs");
      const rows = await rowsOf(each);
      const bars = await each.locator(".stacked").evaluateAll((all) => all.map((it) => [it.clientWidth, it.lastChild.clientWidth]));
      assert.equal(rows.length, 8);
      for (const [nth, row] of rows.entries()) {
        assert(Math.abs(parseInt(row.Idle) / 100 - idle[row.Rank]) <= 0.005, JSON.stringify(row));
        assert(bars[nth][0] === bars[0][0] && Math.abs(bars[nth][1] / bars[nth][0] - idle[row.Rank]) < 0.01);
        assert.match(`${row.Node} ${row.Device}`, /^\S+ GPU \d, Tesla V100/);
      }
      const mean = parseInt(await card(page, "The mean GPU's time").locator("b").last().innerText()) / 100;
      assert(Math.abs(mean - idle.reduce((a, b) => a + b) / 8) <= 0.005);
      assert.match(await card(page, "Kernels").innerText(), /keeps only the 100 with the most time/);

      await openTab(page, "Communication");
      assert((await rowsOf(card(page, "NCCL collectives"))).every((row) => row.Operation.endsWith("(inferred)")));
      assert.match(await card(page, "NCCL collectives").innerText(), /no bandwidth without a size/);
    }
  },
  { offline: false },
);
