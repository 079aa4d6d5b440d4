// How far the data can be trusted: what is missing, and how well the clocks agree.

import type { Run } from "../data/run";
import { type Child, el } from "../dom";
import { card } from "../widgets/card";
import { bars } from "../widgets/chart";
import { table } from "../widgets/table";
import { count, duration, tick } from "../words";
import { extent } from "./summary";

const METHODS: Partial<Record<string, string>> = {
  reference: "it is the reference",
  ping: "pings and the job's messages",
  causality: "the job's messages",
  wall: "its wall clock, which has no bound",
};
/** With fewer nodes, the table says it all. */
const MANY_NODES = 8;

export function quality(run: Run): Child[] {
  const { trust, nodes, steps, step, sampling_notes } = run.content.report;
  const figure = (name: string, value: string) => el("div", "", el("b", "", value), name);
  const chart = () =>
    bars({
      across: "node",
      height: 160,
      label: (nth) => nodes[nth]?.name.slice(0, 16) ?? "",
      write: tick,
      series: [{ hue: "transfer", values: nodes.map((it) => it.clock.bound_ns) }],
      tip: (nth) => [nodes[nth]?.name ?? "", `within ${duration(nodes[nth]?.clock.bound_ns)}`],
    });
  const loosestFirst = [...nodes].sort((a, b) => (b.clock.bound_ns ?? 1e18) - (a.clock.bound_ns ?? 1e18));
  return [
    card(
      "Completeness",
      "",
      el(
        "div",
        "figures",
        figure("ranks captured", `${count(trust.ranks_captured)} of ${count(trust.ranks_expected)}`),
        figure("events lost", trust.events_lost === null ? "some" : count(trust.events_lost)),
        figure("messages that run backward", count(trust.causality_violations)),
        figure(
          "worst clock error",
          trust.clock_bound_ns === null ? "unknown" : `≤ ${duration(trust.clock_bound_ns)}`,
        ),
      ),
      ...[...trust.warnings, ...sampling_notes].map((it) => el("p", "warning", it)),
    ),
    nodes.length > 0 &&
      card(
        "Clocks",
        "The most that each node's times can be wrong by. A smaller difference between two nodes means nothing.",
        nodes.length > MANY_NODES && chart(),
        table(
          loosestFirst,
          [
            { title: "Node", value: (it) => it.name },
            { title: "Aligned by", value: (it) => METHODS[it.clock.method] ?? it.clock.method },
            { title: "Wrong by at most", value: (it) => it.clock.bound_ns, write: duration, bar: "transfer" },
            { title: "Offset", value: (it) => it.clock.offset_ns, write: duration },
            { title: "Drift", value: (it) => it.clock.drift_ppm, write: (it) => `${it.toFixed(2)} ppm` },
          ],
          { firstRows: 8 },
        ),
      ),
    steps.length > 1 &&
      card(
        "Steps",
        `This page is about step ${count(step)}. “rankscope view --step N” shows another.`,
        table(steps, [
          { title: "Step", value: (it) => it.step, write: count },
          { title: "Command", value: (it) => it.command },
          { title: "Ranks", value: (it) => it.ranks, write: count },
          { title: "Start", value: (it) => it.start_ns, write: duration },
          { title: "Length", value: (it) => it.duration_ns, write: duration, bar: "useful" },
        ]),
      ),
    extent(run),
    el("p", "about", `Written by rankscope ${run.content.version}.`),
  ];
}
