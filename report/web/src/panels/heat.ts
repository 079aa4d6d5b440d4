// Ranks against time: where the waiting is, and where it comes from.

import { fromBase64 } from "../data/packet";
import type { Run } from "../data/run";
import { type Child, el, fill } from "../dom";
import { ticks } from "../timeline/axis";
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
  // Among so many, one rank that does not wait is too thin to see. One that is waited for stands out.
  if (rows.length > 256) filled.sort((a, b) => Number(b.name === "caused") - Number(a.name === "caused"));
  const body = el("div");
  const show = ({ cells, most, hue, write }: (typeof layers)[number]) => {
    const value = (row: number, column: number) => (cells[row * columns + column] ?? 0) / 255;
    const picture = grid({
      rows: rows.length,
      columns,
      value,
      hue,
      scale: ["0", write(most)],
      size: (room) => [
        room,
        rows.length > 256 ? 342 : rows.length * clamp(Math.floor(260 / rows.length), 1, 24),
      ],
      rowLabel: (row) => `${rows[row]?.[0] ?? ""}`,
      columnLabels: (width) =>
        ticks(from, from + length, width).map((it) => [(it - from) / length, tick(it, from + length)]),
      titles: { rows: "rank", columns: "time since the run began" },
      tip: (row, column) => [
        `${rankRange(...(rows[row] ?? [0, 0]))} at ${duration(from + column * column_ns)}`,
        write(value(row, column) * most),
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
  const about =
    "Click to open the timeline there. A wait counts against the rank that is waited for, which may itself be waiting.";
  return (
    filled.length > 0 &&
    card(
      "Waiting over time",
      about,
      choice(filled, (it) => it.title, show),
      body,
    )
  );
}
