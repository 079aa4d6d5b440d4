// What the GPUs did: their efficiency, their kernels, and each rank's share.

import type { DeviceTime, GpuSummary } from "../data/report";
import type { Run } from "../data/run";
import { type Child, el } from "../dom";
import type { Hue } from "../theme";
import { beside, card } from "../widgets/card";
import { legend } from "../widgets/legend";
import { type Column, table } from "../widgets/table";
import { count, duration, percent, spaced } from "../words";
import { tree } from "./efficiency";
import { nameColumn, rankLink, spreadColumns } from "./links";

const PARTS: [Hue, string, (time: DeviceTime) => number][] = [
  ["compute", "Compute", (it) => it.compute_ns],
  ["transfer", "NCCL with no compute", (it) => it.exposed_communication_ns],
  ["copy", "Nothing but copies", (it) => it.exposed_memory_ns],
  ["useful", "Idle", (it) => it.idle_ns],
];

function shareOf(time: DeviceTime, part: (time: DeviceTime) => number): number {
  return (
    part(time) /
    Math.max(
      1,
      PARTS.reduce((sum, [, , each]) => sum + each(time), 0),
    )
  );
}

export function gpu(run: Run): Child[] {
  const { report, most_rows } = run.content;
  const { gpu } = report;
  if (!gpu) return [];
  const { efficiency, kernels, ranges } = gpu;
  const listed = kernels.reduce((sum, it) => sum + it.share, 0);
  const covered =
    kernels.length < most_rows.gpu ? "" : ` These have ${percent(listed)} of all kernels' time.`;
  const shape = (sizes: number[] | null) => sizes?.join("×").replace(/(×1)+$/, "");
  return [
    beside(
      card(
        "GPU efficiency",
        "The first is the product of the others.",
        tree([
          [0, "Computing", efficiency.parallel, "the share of time in kernels, without NCCL's"],
          [1, "Load balance", efficiency.load_balance, "100% if work is even"],
          [1, "Communication", efficiency.communication, "100% if compute hides copies and NCCL"],
          [1, "Orchestration", efficiency.orchestration, "100% if the busiest GPU is never idle"],
        ]),
      ),
      time(gpu),
    ),
    each(run),
    kernels.length > 0 &&
      card(
        "Kernels",
        `A row for each kernel in each of its shapes, with its time on a rank. Only launches in the measured window count, so the timeline and SQL may have more, from start-up and warm-up. NCCL's kernels spin while they wait.${covered}`,
        table(
          kernels,
          [
            nameColumn(run, "Kernel", kernels),
            { title: "Launches", value: (it) => it.count, write: count },
            { title: "Share", value: (it) => it.share, write: percent },
            ...spreadColumns(run),
            { title: "Grid", value: (it) => shape(it.grid) },
            { title: "Block", value: (it) => shape(it.block) },
            { title: "Registers", value: (it) => it.registers, write: count },
            {
              title: "Occupancy",
              help: "The most that its shape allows",
              lacking:
                "Occupancy needs a kernel's shape and its GPU's limits, which were not always recorded.",
              value: (it) => it.occupancy?.theoretical,
              write: percent,
              cell: ({ occupancy }) =>
                el(
                  "span",
                  { title: occupancy ? `Limited by ${spaced(occupancy.limited_by.join(", "))}` : "" },
                  percent(occupancy?.theoretical),
                ),
            },
          ],
          { mostRows: most_rows.gpu },
        ),
      ),
    ranges.some((it) => it.name !== null) &&
      card(
        "GPU work by range",
        "Counted against the innermost range that launched it, within the measured window. Mean, least and most are of a rank's time.",
        table(
          ranges,
          [
            { title: "Range", value: (it) => it.name ?? "(outside any)" },
            { title: "Launches", value: (it) => it.launches, write: count },
            { title: "Compute", value: (it) => it.compute_ns, write: duration },
            { title: "NCCL", value: (it) => it.communication_ns, write: duration },
            ...spreadColumns(run),
          ],
          { firstRows: 8, mostRows: most_rows.gpu },
        ),
      ),
  ];
}

function each(run: Run): Child {
  const pairs = run.content.report.ranks.flatMap(({ rank, node, gpus }) =>
    gpus.map((it) => ({ rank, node, ...it })),
  );
  type Pair = (typeof pairs)[number];
  const share = ({ in_window }: Pair, part: (time: DeviceTime) => number) =>
    in_window && shareOf(in_window, part);
  const stack = (pair: Pair) => {
    const piece = ([hue, , part]: (typeof PARTS)[number]) =>
      el("i", { style: { width: `${100 * (share(pair, part) ?? 0)}%`, backgroundColor: `var(--${hue})` } });
    return el("div", "meter stacked", ...PARTS.map(piece));
  };
  const columns: Column<Pair>[] = [
    { title: "Rank", value: (it) => it.rank, cell: (it) => rankLink(run, it.rank) },
    { title: "Node", value: (it) => it.node },
    { title: "Device", value: (it) => `GPU ${it.device}${it.name && `, ${it.name}`}` },
    {
      title: "The window",
      value: (it) => it.in_window?.compute_ns,
      cell: stack,
      lacking: "A GPU with no figures had no work in the window.",
    },
    ...PARTS.map(([, title, part]) => ({ title, value: (it: Pair) => share(it, part), write: percent })),
  ];
  pairs.sort((a, b) => (b.in_window?.compute_ns ?? 0) - (a.in_window?.compute_ns ?? 0));
  return card(
    "Each rank's GPUs",
    "Shares of the measured window, whose means are above. Streams that overlap count once.",
    table(pairs, columns, { firstRows: 8 }),
    legend(PARTS.map(([hue, name]) => [hue, name])),
  );
}

function time({ time }: GpuSummary): Child {
  const lines = PARTS.flatMap(([hue, name, part]) => [
    el("div", "", name, el("small", "", duration(part(time)))),
    el(
      "div",
      "meter",
      el("i", { style: { width: `${100 * shareOf(time, part)}%`, backgroundColor: `var(--${hue})` } }),
    ),
    el("b", "", percent(shareOf(time, part))),
  ]);
  return card("The mean GPU's time", "These add up to the measured window.", el("div", "tree", ...lines));
}
