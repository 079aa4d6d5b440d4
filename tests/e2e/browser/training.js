// training.js EXPECTED PLACE...: finding one's way in the traces of four ranks of DDP, of which rank 2 is late.
import assert from "node:assert/strict";
import { addressOf, withPage } from "./harness.js";
import { assertSelected, card, isInSight, ns, open, openTab, painted, rankLabels, rowsOf, settled, view } from "./timeline.js";

const { transfer_ns, kernel_names, broadcasts, queued, launch, long, nccl } = JSON.parse(process.argv[2]);
const search = (page) => page.getByRole("searchbox");

/** Goes to an event by its name, with nothing else of that name before it in view. */
async function select(page, address, { name, start_ns, end_ns }) {
  await open(page, `${address}#timeline?from=${start_ns}&to=${end_ns}`);
  await search(page).fill(name.slice(0, 200));
  await search(page).press("Enter");
  await assertSelected(page, { name, start_ns, end_ns });
}

const checks = {
  async aTransferBlamesNobody(page, address) {
    await page.goto(address);
    await page.locator(".findings a").nth(1).click();
    await page.getByRole("button", { name: "Close all" }).click();
    assert.deepEqual((await rankLabels(page)).sort(), ["rank 0", "rank 1", "rank 2", "rank 3"]);
    const [, length] = (await painted(page)).map(({ text }) => /^longest transfer: (.*)/.exec(text)).find(Boolean);
    assert(Math.abs(ns(length) / transfer_ns - 1) < 0.01, `${length} for ${transfer_ns}`);
  },

  async theLongestIsCutToTheSpan(page, address) {
    const from = long.start_ns + 1000;
    await open(page, `${address}#timeline?span=${from}_${from + 11_500_000}_${long.rank}`);
    const longest = (await rowsOf(page.locator(".details"))).map((row) => ns(row["Longest within it"]));
    assert.equal(Math.max(...longest), 11_500_000);
  },

  async kernelsAreToldApart(page, address) {
    await page.goto(`${address}#gpu`);
    const kernels = card(page, "Kernels");
    assert.match(await kernels.innerText(), /Only launches in the measured window/);
    await kernels.getByRole("button", { name: "Show more" }).click();
    assert.equal(new Set((await rowsOf(kernels)).map((row) => row.Kernel)).size, kernel_names);
    assert(await kernels.locator("td:first-child a").evaluateAll((all) => all.every((it) => it.scrollHeight <= it.clientHeight + 1)));
  },

  async detailsAreWords(page, address) {
    await select(page, address, nccl);
    const details = await page.innerText(".details dl");
    assert.match(details, /Grid\s+\d+ × 1 × 1.*NCCL\s+AllReduce/s);
    assert.doesNotMatch(details, /[[\]{}"]/);
  },

  async aKernelLeadsToItsLaunchAndBack(page, address) {
    await select(page, address, queued);
    await page.getByRole("button", { name: `Launched by ${launch.name}` }).click();
    await assertSelected(page, launch);
    await page.getByRole("button", { name: "Launches" }).click();
    await assertSelected(page, queued);
    await page.goBack();
    await page.locator(".details h3", { hasText: launch.name }).waitFor();
    await assertSelected(page, launch);
  },

  async theSameViewComesBack(page, address) {
    await select(page, address, queued);
    // From so far out, the server folds the kernel with its neighbours.
    await page.locator("canvas.slices").press("0");
    await page.locator(".scroller").evaluate((it) => it.scrollBy(0, 37));
    const state = async () => {
      await assertSelected(page, queued);
      return [await view(page), await page.locator(".scroller").evaluate((it) => it.scrollTop)];
    };
    const [before, shared] = [await state(), await page.evaluate(() => location.href)];
    assert(before[1] > 400);
    await page.reload();
    assert.deepEqual(await state(), before);
    await openTab(page, "GPU");
    await page.goBack();
    assert.deepEqual(await state(), before);
    await open(page, shared);
    assert.deepEqual(await state(), before);
  },

  async enterVisitsEveryMatchInOrder(page, address) {
    await open(page, `${address}#timeline`);
    await search(page).fill("ncclDevKernel_Broadcast_RING ");
    for (const match of [...broadcasts, broadcasts[0]]) {
      await search(page).press("Enter");
      await assertSelected(page, match);
    }
    assert.match(await page.innerText(".notice"), /Back at the first match/);
    for (let presses = 0; presses < 3; presses++) await search(page).press("Shift+Enter");
    await assertSelected(page, broadcasts.at(-3));
  },

  async aNumberIsARank(page, address) {
    await open(page, `${address}#timeline`);
    await search(page).fill("2");
    await search(page).press("Enter");
    await settled(page);
    assert(await isInSight(page.locator(".label.rank", { hasText: "rank 2" })));
    assert.equal(await page.innerText(".details"), "");
  },

  async theViewGoesToTheCriticalPath(page, address) {
    await open(page, `${address}#timeline`);
    assert(!(await rankLabels(page)).includes("rank 2 cause"));
    await page.getByLabel("Critical path").check();
    assert((await rankLabels(page)).includes("rank 2 cause"));
    assert(await page.locator(".legend", { hasText: "critical path" }).isVisible());
  },

  async choicesAreKept(page, address) {
    await page.goto("about:blank");
    await page.goto(address);
    await page.getByTitle("Light or dark").click();
    await card(page, "Ranks").getByRole("button", { name: "Waiting caused" }).click();
    const ranks = card(page, "Each rank");
    await ranks.getByRole("button", { name: "Rank", exact: true }).click();
    const state = async () => [
      (await rowsOf(ranks)).map((row) => row.Rank),
      await page.locator(".choice [aria-pressed=true]").allInnerTexts(),
      await page.evaluate(() => [scrollY, document.documentElement.style.colorScheme]),
    ];
    await ranks.getByRole("link", { name: "3" }).hover();
    await page.evaluate(() => new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done))));
    const before = await state();
    assert(before[0].join() === "0,1,2,3" && before[1].includes("Waiting caused") && before[2][0] > 300 && before[2][1] === "dark");
    await ranks.getByRole("link", { name: "3" }).click();
    await settled(page);
    await page.goBack();
    await ranks.waitFor();
    assert.deepEqual(await state(), before);
    await page.reload();
    await ranks.waitFor();
    assert.deepEqual(await state(), before);
  },
};

await withPage(
  async (page) => {
    for (const address of process.argv.slice(3).map(addressOf)) {
      for (const [name, check] of Object.entries(checks)) {
        console.log(name, address);
        await check(page, address);
      }
    }
  },
  { offline: false },
);
