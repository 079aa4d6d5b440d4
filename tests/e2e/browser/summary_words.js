// summary_words.js REPORT.html: prints all that the panel with the verdict says.
import { fileUrl, withPage } from "./harness.js";

await withPage(async (page) => {
  await page.goto(fileUrl(process.argv[2]));
  console.log(await page.locator(":has(> .verdict)").innerText());
});
