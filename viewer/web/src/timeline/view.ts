// What the timeline shows, and the address that says the same.

import type { Finding, FindingKind } from "../data/report";
import type { Position, Run } from "../data/run";
import { clamp, ranges } from "../words";
import { culprits } from "./finding";
import { type RowChoice, Rows, stackKey } from "./rows";

/** A run with no more ranks than this starts with all of them open. */
const FEW_RANKS = 4;
/** Of those that wait for a late rank. A file has the events of as many. */
const MAX_WAITING = 7;
/** The pixels that a small screen has for rows. */
const ROOM = 600;
const SHORTEST_NS = 50;
/** The top rank is this many pixels down, so that its node's name shows. */
const HEADROOM = 16;
/** The findings that counters bear on. */
const OF_COUNTERS: FindingKind[] = ["slow_gpu", "slow_link", "slow_node", "file_io", "memory_growth"];

export interface Span {
  from: number;
  to: number;
  ranks: number[];
}

export interface View extends RowChoice {
  from: number;
  to: number;
  /** The rank at the top of the screen. */
  top: number | null;
  /** How many pixels of it are above the screen. */
  above: number;
  selected: Position | null;
  span: Span | null;
  search: string;
  /** Counted from 1. */
  finding: number | null;
  path: boolean;
  arrows: boolean;
}

export function wholeRun({ content }: Run): View {
  const open = new Set(content.ranks.length <= FEW_RANKS ? content.ranks.map((it) => it.rank) : []);
  const [from, to] = [content.from, Math.max(content.to, content.from + SHORTEST_NS)];
  const nothingChosen = {
    only: null,
    top: null,
    above: -HEADROOM,
    flipped: new Set<string>(),
    selected: null,
    span: null,
    finding: null,
  };
  return { from, to, open, ...nothingChosen, search: "", path: false, arrows: true, counters: true };
}

/** A time of the given length where the run allows, as near to the given start as it allows. */
export function within({ content }: Run, from: number, to: number): { from: number; to: number } {
  const whole = Math.max(content.to - content.from, SHORTEST_NS);
  const length = Math.round(clamp(to - from, SHORTEST_NS, whole));
  const start = Math.round(clamp((from + to - length) / 2, content.from, content.from + whole - length));
  return { from: start, to: start + length };
}

/** A time with some room on either side. */
export function around(run: Run, start: number, end: number, room: number): { from: number; to: number } {
  const margin = (end > start ? end - start : 1000) * room;
  return within(run, start - margin, end + margin);
}

/** A finding's worst instance, with the late rank above those that wait for it. */
export function ofFinding(run: Run, finding: Finding): View {
  const { worst } = finding;
  const view = { ...wholeRun(run), finding: run.content.report.findings.indexOf(finding) + 1 };
  const blamed = culprits(run.content, finding);
  const wanted = worst
    ? [worst.rank, ...blamed.slice(0, FEW_RANKS), ...worst.waiting.slice(0, MAX_WAITING)]
    : finding.ranks.slice(0, FEW_RANKS);
  const only = [...new Set(wanted)].filter((rank) => run.rank(rank));
  if (only.length === 0) return view;
  if (only.slice(1).every((it) => blamed.includes(it)) || !worst) {
    // Whatever is wrong with a rank shows best beside one that is well.
    const taken = new Set([...finding.ranks, ...only]);
    only.push(
      ...run.content.ranks
        .map((it) => it.rank)
        .filter((it) => !taken.has(it))
        .slice(0, 3),
    );
  }
  if (run.content.ranks.length <= MAX_WAITING + 1 && run.content.extent !== "overview") {
    // So few all fit, and those that wait for a waiting rank are part of the picture.
    only.push(...run.content.ranks.map((it) => it.rank).filter((it) => !only.includes(it)));
  }
  // What made a rank late began before anybody had to wait for it.
  const length = worst ? Math.max(worst.end_ns - worst.start_ns, 1000) : 0;
  const lead = worst?.waiting.length ? 2.5 : 0.25;
  const time = worst && within(run, worst.start_ns - lead * length, worst.end_ns + 0.25 * length);
  const peer = only.slice(1).find((it) => !blamed.includes(it)) ?? only[1];
  const both = {
    ...view,
    ...time,
    only,
    open: new Set(only.filter((it, nth) => nth === 0 || it === peer)),
    counters: OF_COUNTERS.includes(finding.kind),
  };
  // Deep stacks or ranges would push the ranks that wait off the screen. A closed stack still has its top function.
  const first = { ...both, open: new Set(only.slice(0, 1)) };
  const flat = { ...first, flipped: new Set([stackKey(only[0] ?? 0, 0)]) };
  const isNextInSight = (it: View) => (new Rows(run, it).of(peer ?? -1)?.y ?? 0) < ROOM - 150;
  return new Rows(run, both).height <= ROOM ? both : isNextInSight(first) ? first : flat;
}

export function toAddress(run: Run, view: View): string {
  const { from, to, only, open, flipped, top, above, selected, span, search, finding } = view;
  const plain = wholeRun(run);
  const sorted = (ranks: Set<number>) => ranges([...ranks].sort((a, b) => a - b));
  const flag = (name: "path" | "arrows" | "counters") =>
    view[name] === plain[name] ? null : Number(view[name]);
  const fields = {
    from,
    to,
    ranks: only && ranges(only),
    open: sorted(open) === sorted(plain.open) ? null : sorted(open),
    stacks: flipped.size > 0 ? [...flipped].join() : null,
    top,
    above: top === null || above === plain.above ? null : above,
    event: selected && `${selected.rank}_${selected.lane}_${selected.start}`,
    span: span && `${span.from}_${span.to}_${ranges(span.ranks)}`,
    find: search || null,
    finding,
    path: flag("path"),
    arrows: flag("arrows"),
    counters: flag("counters"),
  };
  const given = Object.entries(fields).flatMap(([name, value]) =>
    value === null ? [] : [[name, String(value)]],
  );
  return `#timeline?${new URLSearchParams(given).toString().replaceAll("%2C", ",")}`;
}

/** Whatever is missing or makes no sense is as in the whole run. */
export function fromAddress(run: Run, query: URLSearchParams): View {
  const view = wholeRun(run);
  const number = (text: string | null | undefined) =>
    text && /^-?\d{1,16}$/.test(text) ? Number(text) : null;
  const ranks = (text: string) => {
    const bounds = text.split(",").map((part) => part.split("-").map(number));
    const chosen = bounds.flatMap(([first, last = first]) =>
      run.content.ranks.filter(({ rank }) => first != null && last != null && rank >= first && rank <= last),
    );
    return [...new Set(chosen.map((it) => it.rank))];
  };
  const flag = (name: "path" | "arrows" | "counters") =>
    query.has(name) ? query.get(name) === "1" : view[name];
  const [from, to] = [number(query.get("from")) ?? view.from, number(query.get("to")) ?? view.to];
  const [only, open] = [ranks(query.get("ranks") ?? ""), query.get("open")];
  const [rank, lane, start] = (query.get("event") ?? "").split("_").map(number);
  const [first, last, list = ""] = (query.get("span") ?? "").split("_");
  const [spanFrom, spanTo] = [number(first), number(last)];
  return {
    ...(from < to ? within(run, from, to) : view),
    only: only.length > 0 ? only : null,
    open: open === null ? view.open : new Set(ranks(open)),
    flipped: new Set(query.get("stacks")?.split(",")),
    top: number(query.get("top")),
    above: number(query.get("above")) ?? view.above,
    selected: rank != null && lane != null && start != null ? { rank, lane, start } : null,
    span:
      spanFrom !== null && spanTo !== null && spanFrom < spanTo
        ? { from: spanFrom, to: spanTo, ranks: ranks(list) }
        : null,
    search: query.get("find") ?? "",
    finding: number(query.get("finding")),
    path: flag("path"),
    arrows: flag("arrows"),
    counters: flag("counters"),
  };
}
