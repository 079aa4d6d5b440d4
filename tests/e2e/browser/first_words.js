// first_words.js REPORT.html: prints what stands first in the panel that holds the verdict.
import { fileUrl, withPage } from "./harness.js";

await withPage(async (page) => {
  await page.goto(fileUrl(process.argv[2]));
  console.log(await page.locator(":has(> .verdict) > :first-child").textContent());
});
