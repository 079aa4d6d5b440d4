// The call tree of all ranks, as `rankscope hotspots --tree` has it.

import type { TreeRow } from "../data/content";
import type { Run } from "../data/run";
import { type Child, el, refill } from "../dom";
import { recall, remember } from "../memory";
import { card } from "../widgets/card";
import { duration, fitted, percent, sourcePlace } from "../words";
import { onRank } from "./links";

/** A function with this share of the whole starts with its callees shown. */
const OPEN_SHARE = 0.1;
const KEY = "call tree";
const FIGURES = ["Total", "Own", "Waiting", "Mean", "Least", "Most"];

export function callTree(run: Run): Child {
  const { tree } = run.content.cpu;
  const [body, flipped] = [el("tbody"), new Set(recall(KEY) as number[] | undefined)];
  const flip = (nth: number) => {
    if (!flipped.delete(nth)) flipped.add(nth);
    remember(KEY, [...flipped]);
    draw();
  };
  const draw = () => {
    let closedAt = Infinity;
    const rows = tree.flatMap((it, nth) => {
      if (it.depth > closedAt) return [];
      const isOpen = it.total_share >= OPEN_SHARE !== flipped.has(nth);
      closedAt = isOpen ? Infinity : it.depth;
      const [name, title] = [fitted(it.function, 60), it.function];
      const label =
        (tree[nth + 1]?.depth ?? 0) > it.depth
          ? el(
              "button",
              {
                className: "opens",
                name: `${nth}`,
                title,
                ariaExpanded: String(isOpen),
                onclick: () => flip(nth),
              },
              name,
            )
          : el("span", { className: "leaf", title }, name);
      return row(run, it, label);
    });
    refill(body, ...rows);
  };
  draw();
  const head = el("tr", "", el("th", "", "Function"), ...FIGURES.map((it) => el("th", "number", it)));
  return (
    tree.length > 0 &&
    card(
      "Call tree",
      "All threads' time on a CPU, on files and in MPI, over the whole run. Libraries are folded into the call to them, and what is under 0.1% is left out. Waiting is the part of a total in MPI or for a GPU. Mean, least and most are of a rank's total.",
      el("div", "table", el("table", "calls", el("thead", "", head), body)),
    )
  );
}

function row(run: Run, it: TreeRow, label: HTMLElement): HTMLElement {
  const figures = [
    ...[it.total_share, it.self_share, it.waiting_share].map(percent),
    duration(it.mean_ns),
    onRank(run, it.min_ns, it.min_rank),
    onRank(run, it.max_ns, it.max_rank),
  ];
  const style = { paddingLeft: `calc(var(--indent) * ${it.depth})` };
  return el(
    "tr",
    "",
    el("td", { style }, label, " ", el("small", "", sourcePlace(it))),
    ...figures.map((it) => el("td", "number", it)),
  );
}
