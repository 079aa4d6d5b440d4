// The call tree of all ranks, as `rankscope hotspots --tree` has it.

import type { TreeRow } from "../data/content";
import type { Run } from "../data/run";
import { type Child, el, refill } from "../dom";
import { recall, remember } from "../memory";
import { card, choice } from "../widgets/card";
import { titled } from "../widgets/table";
import { duration, fitted, percent, sourcePlace } from "../words";
import { onRank } from "./links";

/** A function with this share of the whole starts with its callees shown. */
const OPEN_SHARE = 0.1;
const KEY = "call tree";
const FIGURES = ["Total", "Own", "Waiting", "Mean", "Least", "Most"];

export function callTree(run: Run): Child {
  const { tree } = run.content.cpu;
  const [body, flipped] = [el("tbody"), new Set(recall(KEY) as number[] | undefined)];
  let leastShare = 0;
  const flip = (nth: number) => {
    if (!flipped.delete(nth)) flipped.add(nth);
    remember(KEY, [...flipped]);
    draw();
  };
  const draw = () => {
    let closedAt = Infinity;
    const isListed = (it: TreeRow | undefined): it is TreeRow =>
      it !== undefined && it.total_share >= leastShare;
    const rows = tree.flatMap((it, nth) => {
      if (it.depth > closedAt || !isListed(it)) return [];
      const isOpen = it.total_share >= OPEN_SHARE !== flipped.has(nth);
      closedAt = isOpen ? Infinity : it.depth;
      const [name, title, widest] = [fitted(it.function, 60), it.function, tree[nth + 1]];
      const label =
        isListed(widest) && widest.depth > it.depth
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
  const listDownTo = (share: number) => {
    leastShare = share;
    draw();
  };
  const head = el("tr", "", el("th", "", "Function"), ...FIGURES.map((it) => el("th", "number", it)));
  return (
    tree.length > 0 &&
    card(
      "Call tree",
      "All threads' time on a CPU, on files and in MPI, over the whole run. Libraries are folded into the call to them. Waiting is the part of a total in MPI or for a GPU. Mean, least and most are of a rank's total.",
      choice([0.01, 0.001], (share) => `Down to ${100 * share}%`, listDownTo),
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
    ...figures.map((it, nth) => titled(el("td", "number", it), FIGURES[nth] ?? "")),
  );
}
