// counters.js REPORT.html RANK: prints each of a rank's rows of counters, with the range that is painted on it.
import { fileUrl, withPage } from "./harness.js";
import { open, painted } from "./timeline.js";

await withPage(async (page) => {
  await open(page, `${fileUrl(process.argv[2])}#timeline?ranks=${process.argv[3]}&stacks=${process.argv[3]}_0`);
  const texts = await painted(page);
  for (const label of await page.locator(".label.counter").all()) {
    const { y, height } = await label.boundingBox();
    console.log(`${await label.innerText()}: ${texts.find((it) => it.y > y && it.y < y + height)?.text}`);
  }
});
