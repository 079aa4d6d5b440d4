// screenshots.js REPORT.html|ADDRESS PREFIX [light|dark]: a picture of each panel, and of the first
// finding in the timeline, to look at after a change.
import { fileUrl, withPage } from "./harness.js";
import { settled, visitTabs } from "./timeline.js";

const [place, prefix, colorScheme = "light"] = process.argv.slice(2);

await withPage(
  async (page) => {
    await page.goto(place.startsWith("http:") ? place : fileUrl(place));
    const shoot = async (name) => {
      if (await page.locator(".timeline").count()) await settled(page);
      const height = await page.evaluate(() => document.querySelector(".report > div")?.offsetHeight + 42 || 720);
      await page.setViewportSize({ width: 1280, height });
      await page.screenshot({ path: `${prefix}-${name.toLowerCase().replace(" ", "-")}.png` });
      await page.setViewportSize({ width: 1280, height: 720 });
    };
    await visitTabs(page, shoot);
    await page.getByRole("link", { name: "Summary" }).click();
    await page.waitForSelector(".verdict");
    for (const finding of (await page.locator(".findings a").all()).slice(0, 1)) {
      await finding.click();
      await settled(page);
      await shoot("finding");
    }
  },
  { offline: false, colorScheme },
);
