// Ways from the report into the timeline.

import type { OverRanks } from "../data/report";
import type { Run } from "../data/run";
import { type Child, el } from "../dom";
import { type View, toAddress, wholeRun, within } from "../timeline/view";
import type { Column } from "../widgets/table";
import { duration, unscoped } from "../words";

/** About what fits in a table beside its figures. */
const NAME_LETTERS = 40;

/** The whole run or a time of it, with a rank open at the top. */
export function viewOf(run: Run, rank: number | null, time?: [number, number]): View {
  const view = { ...wholeRun(run), ...(time && within(run, ...time)) };
  const nearest = rank === null ? undefined : run.content.ranks.find((it) => it.rank >= rank)?.rank;
  return nearest === undefined ? view : { ...view, top: nearest, open: new Set([...view.open, nearest]) };
}

export function go(run: Run, view: View): void {
  location.hash = toAddress(run, view);
}

export function rankLink(run: Run, rank: number, text = `${rank}`): Child {
  return run.rank(rank) ? el("a", { href: toAddress(run, viewOf(run, rank)) }, text) : text;
}

/** A column of names, each of which leads to its events on the rank that has most of them. */
export function nameColumn<Item extends OverRanks>(
  run: Run,
  title: string,
  name: (item: Item) => string,
): Column<Item> {
  const cell = (item: Item) => {
    const href = toAddress(run, { ...viewOf(run, item.max_rank), search: name(item).slice(0, 200) });
    return el("a", { href, className: "name", title: name(item) }, unscoped(name(item), NAME_LETTERS));
  };
  return { title, value: name, cell };
}

/** The least, the mean and the most time on any rank. */
export function spreadColumns(run: Run): Column<OverRanks>[] {
  const on = (ns: number, rank: number) =>
    el("span", "", duration(ns), el("small", "", " on ", rankLink(run, rank, `rank ${rank}`)));
  return [
    { title: "Mean", value: (it) => it.mean_ns, write: duration, bar: "useful" },
    { title: "Least", value: (it) => it.min_ns, write: duration, cell: (it) => on(it.min_ns, it.min_rank) },
    { title: "Most", value: (it) => it.max_ns, write: duration, cell: (it) => on(it.max_ns, it.max_rank) },
  ];
}
