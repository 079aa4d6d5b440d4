// screenshots.js REPORT.html|ADDRESS PREFIX [light|dark] [WIDTH]: a picture of each panel, and of the first
// finding in the timeline, to look at after a change.
import { addressOf, withPage } from "./harness.js";
import { settled, visitTabs } from "./timeline.js";

const [place, prefix, colorScheme = "light", width = "1280"] = process.argv.slice(2);

await withPage(
  async (page) => {
    await page.goto(addressOf(place));
    const shoot = async (name) => {
      if (await page.locator(".timeline").count()) await settled(page);
      await page.screenshot({ path: `${prefix}-${name.toLowerCase().replace(" ", "-")}.png`, fullPage: true });
    };
    await visitTabs(page, shoot);
    await page.getByRole("link", { name: "Summary", exact: true }).click();
    await page.waitForSelector(".verdict");
    for (const finding of (await page.locator(".findings a[href]").all()).slice(0, 1)) {
      await finding.click();
      await settled(page);
      await shoot("finding");
    }
  },
  { offline: false, colorScheme, viewport: { width: Number(width), height: 720 } },
);
