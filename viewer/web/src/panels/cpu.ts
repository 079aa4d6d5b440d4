// Where the CPU time went: what sets the blamed ranks apart, and then the whole.

import type { Flame } from "../data/content";
import type { Run } from "../data/run";
import { type Child, el, fill } from "../dom";
import { mix, pixel, shade } from "../theme";
import { card, choice } from "../widgets/card";
import { type Frame, flameGraph } from "../widgets/flame";
import { legend } from "../widgets/legend";
import { table } from "../widgets/table";
import { capitalised, count, duration, fitted, percent, sourcePlace } from "../words";
import { callTree } from "./call-tree";
import { contrasts, source } from "./contrast";
import { spreadColumns } from "./links";

/** How much of its hue a frame has. Names must be easy to read on hundreds of them. */
const STRENGTH = 0.5;
const LIBRARY = /^(lib)?(mpi|open-(pal|rte)|pmix|mca_|fabric|uc[pst]|nccl)/;

export function cpu(run: Run): Child[] {
  const { cpu, report, most_rows } = run.content;
  const lines = report.hot_lines.filter((it) => it.self_ns > 0);
  const extent = { mostRows: most_rows.hotspots };
  return [
    ...contrasts(run),
    callTree(run),
    lines.length > 0 &&
      card(
        "Hottest lines",
        "Each with the runtime functions that it calls, over the whole run. Mean, least and most are of a rank's time.",
        table(
          lines.map((it) => ({ ...it, ...it.self_by_rank })),
          [
            { title: "Line", value: sourcePlace },
            source(),
            { title: "Function", value: (it) => it.function },
            { title: "Share", value: (it) => it.self_share, write: percent },
            ...spreadColumns(run),
          ],
          { firstRows: 8, ...extent },
        ),
      ),
    report.hotspots.length > 0 &&
      card(
        "Hottest functions",
        "Shares of all ranks' work over the whole run, without the time that they spin in MPI.",
        table(
          report.hotspots,
          [
            { title: "Function", value: (it) => it.function },
            { title: "Where", value: sourcePlace },
            { title: "Own time", value: (it) => it.self_ns, write: duration, bar: "useful" },
            { title: "Own share", value: (it) => it.self_share, write: percent },
            { title: "With its callees", value: (it) => it.total_share, write: percent },
            { title: "Calls", value: (it) => it.calls, write: count },
          ],
          extent,
        ),
        ...report.sampling_notes.map((it) => el("p", "about", it)),
      ),
    cpu.flames.length > 0 && flames(cpu.flames),
  ];
}

function flames(all: [string, Flame][]): Child {
  const body = el("div");
  const isCommunication = ({ name, place, caller }: Frame): boolean =>
    /^P?MPI_|^nccl/.test(name) || LIBRARY.test(place) || (caller !== undefined && isCommunication(caller));
  const colour = (frame: Frame) => {
    const hue = frame.depth === 0 ? "useful" : isCommunication(frame) ? "transfer" : "compute";
    return mix(pixel("surface"), shade(pixel(hue), frame.name), STRENGTH);
  };
  const show = ([ranks, flame]: [string, Flame]) => {
    const whole = flame[0]?.[3][0] ?? 1;
    const title = `${capitalised(ranks)}: ${duration(whole)} on the CPU${ranks.startsWith("rank ") ? "" : ", for the mean rank"}`;
    const figures = ({ times: [ns] }: Frame) => [`${duration(ns)} of CPU time (${percent(ns / whole)})`];
    fill(body, flameGraph(flame, { title, side: 0, colour, figures }));
  };
  return card(
    "Flame graph",
    "Whole stacks, with libraries. Width is the mean rank's CPU time. Click a frame to zoom in and see deeper, and one above it to go back.",
    choice(all, ([ranks]) => fitted(capitalised(ranks), 30), show),
    body,
    legend([
      ["compute", "the program and its libraries"],
      ["transfer", "within MPI or NCCL, which spin while they wait"],
    ]),
  );
}
