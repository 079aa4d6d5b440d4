// Ranks against time: where the waiting is, and where it comes from.

import { fromBase64 } from "../data/packet";
import type { Run } from "../data/run";
import { type Child, el, fill } from "../dom";
import { stepOf, ticks } from "../timeline/axis";
import { card, choice } from "../widgets/card";
import { grid } from "../widgets/grid";
import { clamp, duration, percent, rankRange, tick } from "../words";
import { go, viewOf } from "./links";

const asRanks = (ranks: number) => `${Number(ranks.toPrecision(3))} ranks kept waiting`;
const LAYERS = [
  { name: "waiting", title: "Waiting", hue: "waiting", write: (it: number) => `${percent(it)} waiting` },
  { name: "caused", title: "Being waited for", hue: "caused", write: asRanks },
  {
    name: "communication",
    title: "In MPI or NCCL",
    hue: "transfer",
    write: (it: number) => `${percent(it)} of the time`,
  },
] as const;

export function heatMap(run: Run): Child {
  const { heat } = run.content;
  const { rows, columns, from, column_ns } = heat;
  const length = columns * column_ns;
  const layers = LAYERS.map((it) => ({
    ...it,
    most: heat[it.name].most,
    cells: fromBase64(heat[it.name].cells),
  }));
  const filled = layers.filter(({ cells }) => cells.some((it) => it > 0));
  const body = el("div");
  const show = ({ cells, most, hue, write }: (typeof layers)[number]) => {
    // The scale ends at the highest cell, or a run that waits a tenth of its time would be all pale.
    const highest = cells.reduce((a, b) => Math.max(a, b));
    const top = (most * highest) / 255;
    const value = (row: number, column: number) => (cells[row * columns + column] ?? 0) / highest;
    const picture = grid({
      rows: rows.length,
      columns,
      value,
      hue,
      scale: ["0", write(top)],
      size: (room) => [
        room,
        rows.length > 86 ? 342 : rows.length * clamp(Math.floor(342 / rows.length), 3, 24),
      ],
      rowLabel: (row) => `${rows[row]?.[0] ?? ""}`,
      columnLabels: (width) =>
        ticks(from, from + length, width).map((it, _, all) => [
          (it - from) / length,
          tick(it, from + length, stepOf(all)),
        ]),
      titles: { rows: "rank", columns: "time since the run began" },
      tip: (row, column) => [
        `${rankRange(...(rows[row] ?? [0, 0]))} at ${duration(from + column * column_ns)}`,
        write(value(row, column) * top),
      ],
      onClick: (row, column) =>
        go(
          run,
          viewOf(run, rows[row]?.[0] ?? null, [
            from + (column - 2) * column_ns,
            from + (column + 3) * column_ns,
          ]),
        ),
    });
    fill(body, picture);
  };
  const shared = rows.length > 114 ? " Of ranks that share a line, the one least like all others shows." : "";
  const about = `Click to open the timeline there. A rank that is waited for may itself be waiting.${shared}`;
  return (
    filled.length > 0 &&
    card(
      filled[0]?.name === "communication" ? "In MPI or NCCL over time" : "Waiting over time",
      about,
      choice(filled, (it) => it.title, show),
      body,
    )
  );
}
