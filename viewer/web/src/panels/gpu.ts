// What the GPUs did: their efficiency, their kernels, and each rank's share.

import type { GpuSummary } from "../data/report";
import type { Run } from "../data/run";
import { type Child, el } from "../dom";
import type { Hue } from "../theme";
import { beside, card } from "../widgets/card";
import { table } from "../widgets/table";
import { count, duration, percent, spaced } from "../words";
import { tree } from "./efficiency";
import { nameColumn, rankLink, spreadColumns } from "./links";

export function gpu(run: Run): Child[] {
  const { gpu, ranks } = run.content.report;
  if (!gpu) return [];
  const { efficiency, kernels, ranges } = gpu;
  const pairs = ranks.flatMap(({ rank, gpus }) => gpus.map((it) => ({ rank, ...it })));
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
    kernels.length > 0 &&
      card(
        "Kernels",
        "A row for each kernel in each of its shapes, with its time on a rank. NCCL's kernels spin while they wait.",
        table(kernels, [
          nameColumn(run, "Kernel", (it) => it.name),
          { title: "Launches", value: (it) => it.count, write: count },
          { title: "Share", value: (it) => it.share, write: percent },
          ...spreadColumns(run),
          { title: "Grid", value: (it) => shape(it.grid) },
          { title: "Block", value: (it) => shape(it.block) },
          { title: "Registers", value: (it) => it.registers, write: count },
          {
            title: "Occupancy",
            help: "The most that its shape allows",
            value: (it) => it.occupancy?.theoretical,
            write: percent,
            cell: ({ occupancy }) =>
              el(
                "span",
                { title: occupancy ? `Limited by ${spaced(occupancy.limited_by.join(", "))}` : "" },
                percent(occupancy?.theoretical),
              ),
          },
        ]),
      ),
    ranges.some((it) => it.name !== null) &&
      card(
        "GPU work by range",
        "Counted against the innermost range that launched it. Mean, least and most are of a rank's time.",
        table(
          ranges,
          [
            { title: "Range", value: (it) => it.name ?? "(outside any)" },
            { title: "Launches", value: (it) => it.launches, write: count },
            { title: "Compute", value: (it) => it.compute_ns, write: duration },
            { title: "NCCL", value: (it) => it.communication_ns, write: duration },
            ...spreadColumns(run),
          ],
          8,
        ),
      ),
    card(
      "Each rank's GPUs",
      "From its first work to its last. Streams that overlap count once.",
      table(
        pairs.sort((a, b) => b.compute_ns - a.compute_ns),
        [
          { title: "Rank", value: (it) => it.rank, cell: (it) => rankLink(run, it.rank) },
          { title: "GPU", value: (it) => it.name },
          { title: "Compute", value: (it) => it.compute_ns, write: duration, bar: "compute" },
          { title: "NCCL", value: (it) => it.communication_ns, write: duration, bar: "transfer" },
          { title: "Copies", value: (it) => it.memory_ns, write: duration, bar: "copy" },
          { title: "Idle", value: (it) => it.idle_ns, write: duration, bar: "useful" },
          { title: "NCCL hidden by compute", value: (it) => it.overlap, write: percent },
        ],
        8,
      ),
    ),
  ];
}

function time({ time }: GpuSummary): Child {
  const parts: [Hue, string, number][] = [
    ["compute", "Compute", time.compute_ns],
    ["transfer", "NCCL with no compute", time.exposed_communication_ns],
    ["copy", "Nothing but copies", time.exposed_memory_ns],
    ["useful", "Idle", time.idle_ns],
  ];
  const all = Math.max(
    1,
    parts.reduce((sum, [, , ns]) => sum + ns, 0),
  );
  const lines = parts.flatMap(([hue, name, ns]) => [
    el("div", "", name, el("small", "", duration(ns))),
    el(
      "div",
      "meter",
      el("i", { style: { width: `${(100 * ns) / all}%`, backgroundColor: `var(--${hue})` } }),
    ),
    el("b", "", percent(ns / all)),
  ]);
  return card("The mean GPU's time", "These add up to the measured window.", el("div", "tree", ...lines));
}
