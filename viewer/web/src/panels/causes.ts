// What made ranks wait, where they waited, and what the run's length depends on.

import type { Run } from "../data/run";
import { type Child, el } from "../dom";
import { toAddress, wholeRun } from "../timeline/view";
import { card } from "../widgets/card";
import { table } from "../widgets/table";
import { count, duration, percent, ranges, spaced } from "../words";

/** A list that is too long to read says how long it is. */
function someRanks(ranks: number[]): string {
  const list = ranges(ranks);
  return list.length <= 24 ? list : `${list.split(",", 3).join()},… (${count(ranks.length)} in all)`;
}

export function causes(run: Run): Child[] {
  const { report, most_rows } = run.content;
  const { causes, critical_path, waits } = report;
  const holder = [...report.ranks].sort((a, b) => (b.critical_path_ns ?? 0) - (a.critical_path_ns ?? 0))[0];
  const lit = toAddress(run, { ...wholeRun(run), path: true, top: holder?.rank ?? null });
  const unknown = waits.unexplained_ns
    ? ` ${duration(waits.unexplained_ns)} of waiting has no known cause.`
    : "";
  return [
    causes.length > 0 &&
      card(
        "What made ranks wait",
        `Each wait in the measured window is followed back, through other ranks' waits, to the work that was late.${unknown}`,
        table(
          causes,
          [
            { title: "Activity", value: (it) => it.name },
            { title: "Kind", value: (it) => spaced(it.kind) },
            { title: "Mostly in", value: (it) => stateNamed(it.functions[0]?.function) },
            { title: "On ranks", value: (it) => someRanks(it.ranks) },
            { title: "Waiting caused", value: (it) => it.caused_ns, write: duration, bar: "caused" },
          ],
          { firstRows: 8, mostRows: most_rows.causes },
        ),
      ),
    waits.sites.length > 0 &&
      card(
        "Where they waited",
        "Summed over all ranks, within the measured window.",
        table(
          waits.sites,
          [
            { title: "Call", value: (it) => it.call },
            { title: "Called from", value: (it) => it.site?.replace(/^in /, "") },
            { title: "Kind of wait", value: (it) => spaced(it.kind) },
            { title: "Waits", value: (it) => it.count, write: count },
            { title: "Time", value: (it) => it.waited_ns, write: duration, bar: "waiting" },
          ],
          { firstRows: 8, mostRows: most_rows.wait_sites },
        ),
      ),
    critical_path &&
      card(
        "Critical path",
        "The chain of work that the run's length depends on. Its excess is what the path takes beyond the mean rank.",
        table(
          critical_path.activities,
          [
            { title: "Activity", value: (it) => it.name },
            { title: "Kind", value: (it) => spaced(it.kind) },
            { title: "On the path", value: (it) => it.time_ns, write: duration, bar: "useful" },
            { title: "Share", value: (it) => it.share, write: percent },
            {
              title: "Excess",
              help: "How much more it takes on the path than on the mean rank",
              value: (it) => it.imbalance_ns,
              write: duration,
              bar: "caused",
            },
          ],
          { firstRows: 8, mostRows: most_rows.critical_path },
        ),
        el("p", "", el("a", { href: lit }, "Light it up in the timeline →")),
      ),
  ];
}

/** The report names a state as SQL does, and the other tabs in words. */
function stateNamed(name: string | undefined): string | undefined {
  return name === "[runnable]" ? "[no core]" : name === "[io]" ? "[waiting for files]" : name;
}
