// The page: a header with tabs, and the panel that the address names.

import type { Content } from "./data/content";
import { EmbeddedRun } from "./data/embedded";
import { fromBase64, readPacket } from "./data/packet";
import type { Run } from "./data/run";
import { ServedRun } from "./data/served";
import { type Child, button, el, fill } from "./dom";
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
import { counted, duration } from "./words";

interface Tab {
  name: string;
  title: string;
  /** The timeline has none. */
  panel?: (run: Run) => Child[];
}

/** Those that have something to show. */
function tabsOf({ report, flames }: Content): Tab[] {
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

function title({ report }: Content): HTMLElement {
  const { name, outcome, exit_code } = report.job;
  const step = report.steps.find((it) => it.step === report.step);
  const facts = [
    ...(step && report.steps.length > 1 ? [`step ${step.step}`] : []),
    ...(step ? [counted(step.ranks, "rank"), duration(step.duration_ns)] : []),
    exit_code ? `${outcome} (exit code ${exit_code})` : outcome,
  ];
  return el("h1", "", el("b", { title: name }, name || "rankscope"), el("span", "", facts.join(" · ")));
}

function start(): void {
  const packet = readPacket(fromBase64(document.getElementById("packet")?.textContent ?? ""));
  const run =
    (packet.content as Content).extent === "served" ? new ServedRun(packet) : new EmbeddedRun(packet);
  const [tabs, place] = [tabsOf(run.content), el("div", "place")];
  const links = tabs.map((tab) => el("a", { href: `#${tab.name}` }, tab.title));
  let timeline: Timeline | undefined;

  const route = () => {
    const [name, query] = location.hash.slice(1).split("?");
    const chosen = Math.max(
      0,
      tabs.findIndex((it) => it.name === name),
    );
    const panel = tabs[chosen]?.panel;
    for (const [nth, link] of links.entries()) link.ariaCurrent = nth === chosen ? "page" : null;
    hideTip();
    if (panel) return fill(place, el("main", "report", el("div", "", ...panel(run))));
    timeline ??= new Timeline(run);
    fill(place, timeline.element);
    // The tab's own link goes back to whatever was last in view.
    timeline.show(
      fromAddress(run, new URLSearchParams(query ?? toAddress(run, timeline.view).split("?")[1])),
    );
  };
  const flipTheme = followTheme(() => (timeline?.element.isConnected ? timeline.redraw() : route()));
  document.title = `${run.content.report.job.name} · rankscope`;
  document.body.append(
    el("header", "", title(run.content), el("nav", "", ...links), button("◐", flipTheme, "Light or dark")),
    place,
  );
  addEventListener("hashchange", route);
  route();
}

try {
  start();
} catch (error) {
  fill(
    document.body,
    el("p", "", `This report cannot be shown: ${String(error)}. If the file was cut short, copy it again.`),
  );
  throw error;
}
