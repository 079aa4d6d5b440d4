// stacks.js EXPECTED PLACE...: from the first finding of a job on CPUs to the function that its late rank was in.
// `span` is a time and that rank, and `sampled_ns` the weight of the function's samples there.
import assert from "node:assert/strict";
import { addressOf, withPage } from "./harness.js";
import { card, isInSight, ns, open, openTab, painted, rankLabels, rowsOf, settled } from "./timeline.js";

const { rank, name, text, span, sampled_ns } = JSON.parse(process.argv[2]);
const isIt = (it) => it.text.length >= 8 && name.includes(it.text.replace(/^mostly |…$/g, ""));

/** The middle of the function's name, as it is painted on the late rank. */
async function written(page) {
  const labels = page.locator(".label.rank");
  const [own, next] = [await labels.nth(0).boundingBox(), await labels.nth(1).boundingBox()];
  const texts = (await painted(page)).filter(({ y }) => y > own.y && y < next.y);
  assert(texts.some(isIt), `no ${name} among ${texts.map((it) => it.text)}`);
  return texts.findLast(isIt);
}

async function readFinding(page, address) {
  await page.goto(address);
  await page.locator(".findings a").first().click();
  assert.equal((await rankLabels(page))[0], `rank ${rank} late`);
  const banner = page.locator(".banner p");
  assert.equal(await banner.innerText(), `Finding 1. ${text}`);
  assert(await banner.evaluate((it) => it.scrollHeight <= it.clientHeight), "the finding is cut");

  const { x, y } = await written(page);
  await page.mouse.move(x, y);
  assert.equal(await page.innerText(".tooltip .title"), name);
  await page.mouse.click(x, y);
  await settled(page);
  assert.equal(await page.innerText(".details h3"), name);
  assert.match(await page.innerText(".details"), /Called from\s+\S/);

  await page.keyboard.down("Shift");
  await page.mouse.down();
  await page.mouse.move(x + 12, y, { steps: 2 });
  await page.mouse.up();
  await page.keyboard.up("Shift");
  await page.locator(".details table").waitFor();
  await showAll(page);
  assert((await rowsOf(page.locator(".details"))).some((row) => row.Name === name));
}

async function showAll(page) {
  const more = page.locator(".details").getByRole("button", { name: "Show more" });
  if (await more.count()) await more.click();
}

async function search(page, address) {
  await open(page, `${address}#timeline?open=`);
  await page.getByRole("searchbox").fill(name.slice(-12));
  await page.locator(".suggestions button", { hasText: name }).first().click();
  await settled(page);
  assert.equal(await page.innerText(".details h3"), name);
  assert.match(await page.innerText(".details"), new RegExp(`rank ${rank} on`));
}

async function addUp(page, address) {
  await open(page, `${address}#timeline?span=${span}`);
  await showAll(page);
  const row = (await rowsOf(page.locator(".details"))).find((it) => it.Name === name);
  assert(Math.abs(ns(row["Time within the span"]) / sampled_ns - 1) < 0.03, `${JSON.stringify(row)} for ${sampled_ns}`);

  // A closed rank has its top function.
  await open(page, `${address}#timeline?open=&ranks=${rank},${1 - rank}`);
  await written(page);
}

await withPage(
  async (page) => {
    for (const address of process.argv.slice(3).map(addressOf)) {
      await readFinding(page, address);
      await search(page, address);
      if (span) await addUp(page, address);

      await openTab(page, "CPU");
      const differences = card(page, "What the blamed ranks do differently");
      assert(await isInSight(differences.locator("h2")));
      assert(name.endsWith((await rowsOf(differences))[0]["Function, and its callers"].split("\n")[0]));
      await openTab(page, "Summary");
      await card(page, "Where the time goes").getByRole("link", { name: "Waiting for another rank" }).click();
      assert.equal((await rankLabels(page))[0], `rank ${rank} late`);
    }
  },
  { offline: false },
);
