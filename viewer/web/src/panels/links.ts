// Ways from the report into the timeline.

import type { OverRanks } from "../data/report";
import type { Run } from "../data/run";
import { type Child, el } from "../dom";
import { type View, toAddress, wholeRun, within } from "../timeline/view";
import type { Column } from "../widgets/table";
import { duration, toldApart } from "../words";

/** About what fits on two lines of a table, beside its figures. */
const NAME_LETTERS = 72;

/** A name that is much longer is cut on the page, and would match nothing. */
const SEARCHED_LETTERS = 1500;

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
export function nameColumn<Item extends OverRanks & { name: string }>(
  run: Run,
  title: string,
  items: Item[],
): Column<Item> {
  const short = toldApart(
    items.map((it) => it.name),
    NAME_LETTERS,
  );
  const cell = ({ name, max_rank }: Item) => {
    const href = toAddress(run, { ...viewOf(run, max_rank), search: name.slice(0, SEARCHED_LETTERS) });
    return el("a", { href, className: name.length > 24 ? "lines whole" : "", title: name }, short.get(name));
  };
  return { title, value: (it) => it.name, cell };
}

/** A time, and the rank that has it. */
export function onRank(run: Run, ns: number, rank: number): HTMLElement {
  return el("span", "", duration(ns), el("small", "", " on ", rankLink(run, rank, `rank ${rank}`)));
}

/** The least, the mean and the most time on any rank. */
export function spreadColumns(run: Run): Column<OverRanks>[] {
  return [
    { title: "Mean", value: (it) => it.mean_ns, write: duration, bar: "useful" },
    {
      title: "Least",
      value: (it) => it.min_ns,
      write: duration,
      cell: (it) => onRank(run, it.min_ns, it.min_rank),
    },
    {
      title: "Most",
      value: (it) => it.max_ns,
      write: duration,
      cell: (it) => onRank(run, it.max_ns, it.max_rank),
    },
  ];
}
