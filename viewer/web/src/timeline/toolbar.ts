// What stands above the timeline: its controls, its legend, and the finding that it shows.

import { eventLanes, isMessagePassing } from "../data/lanes";
import { button, el, fill } from "../dom";
import type { Hue } from "../theme";
import { legend } from "../widgets/legend";
import type { Controls } from "./controls";
import { countersOf } from "./counters";
import { hueOf } from "./raster";
import { Search } from "./search";
import { wholeRun } from "./view";

const MEANINGS: [Hue, string][] = [
  ["code", "function"],
  ["compute", "compute"],
  ["waiting", "waiting"],
  ["transfer", "transfer"],
  ["copy", "copy"],
  ["launch", "CUDA call"],
  ["range", "range"],
];

type Switch = "path" | "arrows" | "counters";

export class Toolbar {
  readonly element: HTMLElement;
  readonly banner = el("div", "banner");
  private readonly search: Search;
  private readonly switches = new Map<Switch, HTMLInputElement>();
  private readonly pathLegend = legend([["path", "critical path; all else is faded"]]);
  /** What the banner was last made from. */
  private made = "";

  constructor(private readonly timeline: Controls) {
    const { run } = timeline;
    const { ranks, report } = run.content;
    const hues = new Set<Hue>(["useful", "waiting", ...ranks.flatMap((rank) => eventLanes(rank).map(hueOf))]);
    const hasMpi = ranks.some(({ tracks }) => tracks.some(([kind]) => isMessagePassing(kind)));
    const meanings: [Hue, string][] = [["useful", hasMpi ? "outside MPI" : "on the host"], ...MEANINGS];
    this.search = new Search(timeline);
    this.element = el(
      "div",
      "toolbar",
      this.search.element,
      button("−", () => timeline.zoom(2), "Zoom out (S)"),
      button("+", () => timeline.zoom(1 / 2), "Zoom in (W)"),
      button("Open all", () =>
        timeline.change({ open: new Set(timeline.view.only ?? ranks.map((it) => it.rank)) }),
      ),
      button("Close all", () => timeline.change({ open: new Set() })),
      report.critical_path && this.switch("path", "Critical path"),
      this.switch("arrows", "Arrows"),
      ranks.some((rank) => countersOf(run, rank).length > 0) && this.switch("counters", "Counters"),
      el("div", "legends", this.pathLegend, legend(meanings.filter(([hue]) => hues.has(hue)))),
    );
  }

  update(): void {
    const { run, view } = this.timeline;
    const { only, finding } = view;
    this.search.show(view.search);
    for (const [name, input] of this.switches) input.checked = view[name];
    this.pathLegend.hidden = !view.path;
    if (this.made === (this.made = `${finding ?? ""} ${only?.length ?? ""}`)) return;
    const text = run.content.report.findings[(finding ?? 0) - 1]?.text;
    const showAll = () => {
      this.timeline.change({ only: null });
      if (only?.[0] !== undefined) this.timeline.reveal(only[0]);
    };
    fill(
      this.banner,
      text !== undefined && el("p", "", el("b", "", `Finding ${finding ?? 0}. `), text),
      only && button(only.length < run.content.ranks.length ? "Show all ranks" : "Order by node", showAll),
    );
  }

  private switch(name: Switch, label: string): HTMLElement {
    const onchange = () => {
      this.timeline.change({ [name]: input.checked });
      if (name === "path" && input.checked) this.timeline.during(this.goToPath());
    };
    const input = el("input", { type: "checkbox", onchange });
    this.switches.set(name, input);
    return el("label", "", input, label);
  }

  /** To the rank that has most of it in view. Where none has any, as in start-up, it zooms out. */
  private async goToPath(): Promise<void> {
    const { timeline } = this;
    for (const { from, to } of [timeline.view, wholeRun(timeline.run)]) {
      const rank = await timeline.run.holderOfPath(from, to);
      if (rank === null) continue;
      timeline.change({ from, to });
      timeline.scrollTo(rank);
      return timeline.say(`Most of the critical path in view is on rank ${rank}.`);
    }
    timeline.say("The critical path is on ranks that are not in this file.");
  }
}
