// The efficiency tree, in which each figure is the product of those below it.

import type { Report } from "../data/report";
import { type Child, el } from "../dom";
import { card } from "../widgets/card";
import { duration, percent } from "../words";

/** Below this, the POP model takes a factor to be worth looking into. */
const GOOD = 0.8;

type Branch = [depth: number, name: string, value: number | null, meaning: string];

export function tree(branches: Branch[]): HTMLElement {
  const line = ([depth, name, value, meaning]: Branch) => {
    const backgroundColor = (value ?? 1) < GOOD ? "var(--waiting)" : "var(--compute)";
    return [
      el(
        "div",
        { className: depth ? "branch" : "root", style: { marginLeft: `${Math.max(0, depth * 18 - 12)}px` } },
        name,
        el("small", "", meaning),
      ),
      el("div", "meter", el("i", { style: { width: `${100 * (value ?? 0)}%`, backgroundColor } })),
      el("b", { title: value === null ? "Not measured" : "" }, percent(value)),
    ];
  };
  return el("div", "tree", ...branches.flatMap(line));
}

export function efficiency(report: Report): Child {
  const { efficiency: it, window_ns, startup_ns, warmup_ns, not_recorded_ns, shutdown_ns } = report;
  if (it.parallel === null) return null;
  const warmup = warmup_ns ? `, warm-up (${duration(warmup_ns)})` : "";
  const unrecorded = not_recorded_ns ? `, what was not recorded (${duration(not_recorded_ns)})` : "";
  const ofRanks: Branch[] = [
    [0, "Parallel efficiency", it.parallel, "the share of time that is useful work"],
    [1, "Load balance", it.load_balance, "100% if work is even"],
    [1, "Communication", it.communication, "the busiest rank's useful share"],
    [2, "Serialisation", it.serialisation, "100% if ranks never take turns"],
    [2, "Transfer", it.transfer, "100% on an instant network"],
  ];
  const hybrid: Branch[] = [
    [0, "Hybrid efficiency", it.hybrid, "the share of time that the average thread works"],
    ...ofRanks.map(([depth, ...rest]): Branch => [depth + 1, ...rest]),
    [1, "Thread efficiency", it.threads, "the same within the ranks' useful time"],
    [2, "Serial code", it.thread_serial, "100% if all work is in OpenMP regions"],
    [2, "Thread balance", it.thread_balance, "100% if no thread waits in a region"],
  ];
  return card(
    "Efficiency",
    `Each is the product of those below it, and under 80% is orange. Measured over ${duration(window_ns)}, without start-up (${duration(startup_ns)})${warmup}${unrecorded} and shut-down (${duration(shutdown_ns)}).`,
    tree(it.hybrid === null ? ofRanks : hybrid),
  );
}
