// How long each iteration took, and who was late in it.

import type { Run } from "../data/run";
import type { Child } from "../dom";
import type { Hue } from "../theme";
import { card } from "../widgets/card";
import { bars } from "../widgets/chart";
import { legend } from "../widgets/legend";
import { count, counted, duration, tick } from "../words";
import { go, viewOf } from "./links";

export function iterations(run: Run): Child {
  if (!run.content.report.iterations) return null;
  const { name, each, stride, warmup, median_ns } = run.content.report.iterations;
  const unit = stride > 1 ? `Each bar is ${count(stride)} of them, and the` : "The";
  // A first iteration that compiles or loads would flatten all the others.
  const [longest, steady] = [0, warmup].map((first) =>
    Math.max(0, ...each.slice(first).map((it) => it.duration_ns)),
  );
  const most = steady && longest && longest > 2 * steady ? 1.5 * steady : undefined;
  const cut = most ? ` Warm-up, of up to ${duration(longest)}, is cut off.` : "";
  const chart = bars({
    ...(most && { most }),
    across: "iteration",
    label: (nth) => `${nth * stride + 1}`,
    write: tick,
    series: [
      { hue: "launch", values: each.map((it, nth) => (nth < warmup ? it.duration_ns : null)) },
      { hue: "useful", values: each.map((it, nth) => (nth < warmup ? null : it.duration_ns)) },
      { hue: "waiting", values: each.map((it) => it.late_ns) },
    ],
    tip: (nth) => {
      const { duration_ns, late_rank, late_ns } = each[nth] ?? {};
      const late =
        late_rank == null ? [] : [`rank ${late_rank} made each other rank wait ${duration(late_ns)}`];
      return [
        `iteration ${nth * stride + 1}${nth < warmup ? " (warm-up)" : ""}`,
        duration(duration_ns),
        ...late,
      ];
    },
    onClick: (nth) => {
      const { start_ns = 0, duration_ns = 0, late_rank = null } = each[nth] ?? {};
      go(run, viewOf(run, late_rank, [start_ns - duration_ns / 10, start_ns + duration_ns * 1.1]));
    },
  });
  return card(
    "Iterations",
    `${counted(each.length * stride, "iteration")} of ${name}${warmup ? `, ${count(warmup * stride)} of them warm-up` : ""}. ${unit} median is ${duration(median_ns)}.${cut} Drag to zoom, and click one to see it.`,
    chart,
    legend([
      ...(warmup > 0 ? [["launch", "warm-up"] as [Hue, string]] : []),
      ["useful", "its length"],
      ["waiting", "waiting for its latest rank"],
    ]),
  );
}
