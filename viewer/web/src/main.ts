// The page: a header with tabs, and the panel that the address names.

import type { Content } from "./data/content";
import { EmbeddedRun } from "./data/embedded";
import { fromBase64, readPacket } from "./data/packet";
import type { Run } from "./data/run";
import { ServedRun } from "./data/served";
import { type Child, button, drawNow, el, fill } from "./dom";
import { alarm, title } from "./header";
import { recall, remember, save } from "./memory";
import { causes } from "./panels/causes";
import { communication } from "./panels/communication";
import { cpu } from "./panels/cpu";
import { gpu } from "./panels/gpu";
import { openacc } from "./panels/openacc";
import { quality } from "./panels/quality";
import { summary } from "./panels/summary";
import { followTheme } from "./theme";
import { Timeline } from "./timeline/timeline";
import { fromAddress, toAddress } from "./timeline/view";
import { hideTip } from "./widgets/tooltip";

interface Tab {
  name: string;
  title: string;
  /** The timeline has none. */
  panel?: (run: Run) => Child[];
}

/** Those that have something to show. */
function tabsOf({ report, cpu: { flames } }: Content): Tab[] {
  const tabs: [Tab, boolean][] = [
    [{ name: "summary", title: "Summary", panel: summary }, true],
    [{ name: "timeline", title: "Timeline" }, true],
    [
      { name: "causes", title: "Causes", panel: causes },
      report.waits.sites.length > 0 || report.critical_path !== null,
    ],
    [
      { name: "communication", title: "Communication", panel: communication },
      report.mpi_calls.length + report.nccl.length > 0,
    ],
    [{ name: "gpu", title: "GPU", panel: gpu }, report.gpu !== null],
    [{ name: "openacc", title: "OpenACC", panel: openacc }, report.openacc.length > 0],
    [{ name: "cpu", title: "CPU", panel: cpu }, flames.length + report.hotspots.length > 0],
    [{ name: "quality", title: "Data quality", panel: quality }, true],
  ];
  return tabs.filter(([, isShown]) => isShown).map(([tab]) => tab);
}

function start(): void {
  const packet = readPacket(fromBase64(document.getElementById("packet")?.textContent ?? ""));
  const run =
    (packet.content as Content).extent === "served" ? new ServedRun(packet) : new EmbeddedRun(packet);
  const [tabs, place] = [tabsOf(run.content), el("div", "place")];
  const links = tabs.map((tab) => el("a", { href: `#${tab.name}` }, tab.title));
  const headline = alarm(run.content);
  let timeline: Timeline | undefined;
  let shown: Tab | undefined;

  const route = () => {
    const [name, query] = location.hash.slice(1).split("?");
    shown = tabs.find((it) => it.name === name) ?? tabs[0];
    for (const [nth, link] of links.entries()) link.ariaCurrent = tabs[nth] === shown ? "page" : null;
    if (headline) headline.hidden = shown === tabs[0];
    document.body.className = shown?.panel ? "" : "fills-window";
    hideTip();
    save();
    if (shown?.panel) {
      const scroll = Number(recall(`scroll ${shown.name}`) ?? 0);
      fill(place, el("main", "report", ...shown.panel(run)));
      drawNow();
      return scrollTo(0, scroll);
    }
    timeline ??= new Timeline(run);
    fill(place, timeline.element);
    // The tab's own link goes back to whatever was last in view.
    timeline.show(
      fromAddress(run, new URLSearchParams(query ?? toAddress(run, timeline.view).split("?")[1])),
    );
  };
  const flipTheme = followTheme(() => (timeline?.element.isConnected ? timeline.draw() : route()));
  document.title = `${run.content.report.job.name} · rankscope`;
  document
    .getElementById("unready")
    ?.replaceWith(
      el("header", "", title(run.content), button("◐", flipTheme, "Light or dark"), el("nav", "", ...links)),
      headline ?? "",
      place,
    );
  history.scrollRestoration = "manual";
  addEventListener("scroll", () => remember(`scroll ${shown?.name ?? ""}`, scrollY));
  addEventListener("hashchange", route);
  route();
}

try {
  start();
} catch (error) {
  fill(
    document.body,
    el("p", "", `This report cannot be shown: ${String(error)}. If the file was damaged, copy it again.`),
  );
  throw error;
}
