// Ranks by what they do: a row for each stage of a pipeline, or for each kind of code.

import type { RankReport } from "../data/report";
import type { Run } from "../data/run";
import { type Child, el, fill } from "../dom";
import { card, choice } from "../widgets/card";
import { grid, stride } from "../widgets/grid";
import { clamp, duration } from "../words";
import { go, viewOf } from "./links";

const MEASURES = [
  { title: "Made others wait", of: (it: RankReport) => it.caused_ns, hue: "caused" },
  { title: "Useful", of: (it: RankReport) => it.useful_ns, hue: "compute" },
  { title: "Waited", of: (it: RankReport) => it.waited_ns, hue: "waiting" },
] as const;

export function roles(run: Run): Child {
  const { ranks, parallelism } = run.content.report;
  const { stages = 1, data = null, tensor = null } = parallelism ?? {};
  // Without a pipeline, the ranks that share a model make a row.
  const isByTensor = parallelism !== null && stages === 1;
  const rows: RankReport[][] = [];
  for (const rank of ranks) {
    const { stage = rank.role, data = null, tensor: part = null } = rank.parallel ?? {};
    const row = (rows[isByTensor ? (part ?? 0) : stage] ??= []);
    row[data === null ? row.length : isByTensor ? data : data * (tensor ?? 1) + (part ?? 0)] = rank;
  }
  const measures = MEASURES.filter(({ of }) => ranks.some(of));
  if (rows.length < 2 || measures.length === 0) return null;

  const columns = rows.reduce((most, row) => Math.max(most, row.length), 0);
  const group = isByTensor ? 1 : (tensor ?? 1);
  const titles = {
    rows: !parallelism ? "role" : isByTensor ? "tensor" : "stage",
    columns:
      data === null
        ? "its ranks"
        : `data-parallel rank${group > 1 ? `, each with ${group} tensor-parallel ones` : ""}`,
  };
  const body = el("div");
  const show = ({ of, hue }: (typeof MEASURES)[number]) => {
    const most = ranks.reduce((most, it) => Math.max(most, of(it) ?? 0), 0);
    const at = (row: number, column: number) => rows[row]?.[column];
    const picture = grid({
      rows: rows.length,
      columns,
      value: (row, column) => ([at(row, column) ?? []].flat().map(of)[0] ?? 0) / most,
      text: (row, column) => `${at(row, column)?.rank ?? ""}`,
      hue,
      scale: ["0", duration(most)],
      size: (room) => [
        Math.min(room, 90 * columns),
        rows.length * clamp(Math.floor(400 / rows.length), 3, 28),
      ],
      rowLabel: (row) => `${row}`,
      columnLabels: (width) => {
        const every = stride(columns / group, width, 36);
        const labels = data === null ? 0 : Math.ceil(columns / group / every);
        return Array.from({ length: labels }, (_, nth) => [
          ((nth * every + 0.5) * group) / columns,
          `${nth * every}`,
        ]);
      },
      titles,
      tip: (row, column) => {
        const rank = at(row, column);
        if (!rank) return [];
        const figures = MEASURES.map(({ title, of }) => `${title.toLowerCase()} ${duration(of(rank))}`);
        return [`rank ${rank.rank} on ${rank.node}, ${titles.rows} ${row}`, ...figures];
      },
      onClick: (row, column) => go(run, viewOf(run, at(row, column)?.rank ?? null)),
    });
    fill(body, picture);
  };
  const what = parallelism
    ? "A whole row that stands out has more to do, and a single cell is a slow rank."
    : "The ranks of a row run like code.";
  return card(
    "Roles",
    `A cell for each rank. ${what}`,
    choice(measures, (it) => it.title, show),
    body,
  );
}
