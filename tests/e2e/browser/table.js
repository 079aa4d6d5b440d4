// table.js REPORT.html TAB CARD: prints a card's table, with `|` between its cells.
import { fileUrl, withPage } from "./harness.js";

const [file, tab, card] = process.argv.slice(2);

await withPage(async (page) => {
  await page.goto(fileUrl(file));
  await page.getByRole("link", { name: tab, exact: true }).click();
  const table = page.getByRole("region", { name: card }).locator("table");
  await table.waitFor();
  for (const row of await table.locator("tr").all()) {
    console.log((await row.locator("th, td").allTextContents()).join("|"));
  }
});
