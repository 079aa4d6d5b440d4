// What is said about the event under the pointer, the selected one, and a selected span.

import type { NameTotal } from "../data/content";
import { isSampled, kindName } from "../data/lanes";
import type { Run } from "../data/run";
import { type Child, el } from "../dom";
import { table } from "../widgets/table";
import { bytes, capitalised, count, counted, duration, exactly, percent, ranges, spaced } from "../words";
import { readings } from "./counters";
import { laneLabel } from "./rows";
import type { Hit, Scene } from "./scene";
import type { Span } from "./view";

/** The lines of a tooltip. */
export function hint(scene: Scene, x: number, y: number): string[] {
  const row = scene.rowAt(y);
  if (row?.type === "counter") {
    const value = readings(scene, row)
      .filter(([time]) => time <= scene.time(x))
      .at(-1)?.[1];
    return value == null ? [] : [row.label, row.counter.write(value)];
  }
  const hit = scene.hit(x, y);
  if (!hit) return [];
  const { name, start, end, folded, share, calls, site } = hit.slice;
  if (folded > 0) {
    const which = hit.lane.stack ? "Short stays in functions" : `${count(folded + 1)} events`;
    return [`${which}, such as ${scene.run.string(name)}`, `${percent(share)} of ${duration(end - start)}`];
  }
  const figures = hit.lane.stack
    ? [scene.run.string(site), `about ${duration(end - start)}, from ${counted(calls, "sample")}`]
    : [duration(end - start), ...waits(scene, hit).map((it) => `waiting ${it.words}`)];
  return [scene.run.string(name), ...figures.filter(Boolean)];
}

function waits(scene: Scene, hit: Hit): { ns: number; words: string }[] {
  return scene.waitsIn(hit).map(({ start, end, name, peer }) => {
    const ns = Math.min(end, hit.slice.end) - Math.max(start, hit.slice.start);
    const cause = peer === null ? "" : ` for rank ${peer}`;
    return { ns, words: `${duration(ns)}${cause} (${scene.run.content.span_names[name] ?? ""})` };
  });
}

type Field = [name: string, value: string | null | undefined];

export function describeEvent(scene: Scene, hit: Hit): Child[] {
  const [{ rank, lane, slice }, { run }] = [hit, scene];
  const length = slice.end - slice.start;
  const own = waits(scene, hit);
  const ofFunction: Field[] = [
    ["Samples", `${count(slice.calls)}. Each end is known to within one, and it may be several calls.`],
    ["Mostly at", run.string(slice.site)],
    ["Called from", lane.stack && scene.callersOf(hit).join(" > ")],
  ];
  const ofEvent: Field[] = [
    ...own.slice(0, 4).map((it): Field => ["Waiting", it.words]),
    [
      "Transfer",
      own.length > 0 && !slice.isUnfinished
        ? duration(length - own.reduce((sum, it) => sum + it.ns, 0))
        : null,
    ],
    ["Calls", slice.calls > 1 ? `${count(slice.calls)} polls` : null],
    ["Size", slice.bytes === null ? null : bytes(slice.bytes)],
    ["Peer", slice.peer === null ? null : `rank ${slice.peer}`],
    ["Tag", slice.tag?.toString()],
    ["Called from", run.string(slice.site)],
    ["GPU", run.gpu(lane.device)?.name],
    ...extras(run.detailsOf(slice.details)),
  ];
  const fields: Field[] = [
    ["Duration", exactly(length) + (slice.isUnfinished ? ", and still going when the data ends" : "")],
    ["Start", exactly(slice.start)],
    ["Where", `rank ${rank.rank} on ${rank.node}, ${laneLabel(rank, lane)}`],
    ["Kind", kindName(lane.kind, run.string(slice.name))],
    ...(lane.stack ? ofFunction : ofEvent),
  ];
  const given = fields.filter(([, value]) => value);
  const list = el(
    "dl",
    "",
    ...given.map(([name, value]) => el("div", "", el("dt", "", name), el("dd", "", value))),
  );
  return [el("h3", "name", run.string(slice.name)), list];
}

/** An event's details, whatever fields they have. */
function extras(fields: object): Field[] {
  const label = (name: string) => spaced(name.replace(/_(bytes|ns)$/, "")).replace("nccl", "NCCL");
  const write = (name: string, value: unknown): string => {
    if (typeof value === "number")
      return /bytes|memory/.test(name) ? bytes(value) : name.endsWith("_ns") ? duration(value) : `${value}`;
    if (typeof value === "string") return value;
    if (Array.isArray(value))
      return value.map((it) => write("", it)).join(/^(grid|block|cluster)/.test(name) ? " × " : ", ");
    if (typeof value !== "object" || value === null) return value ? "yes" : "";
    const parts = extras(value).filter(([, words]) => words);
    return parts.map((field) => field.join(": ")).join("; ");
  };
  return Object.entries(fields).map(([name, value]) => [capitalised(label(name)), write(name, value)]);
}

export function spanTitle({ from, to, ranks }: Span): Child {
  const which = ranks.length === 1 ? "rank" : `${counted(ranks.length, "rank")}:`;
  return el("h3", "name", `${exactly(to - from)} of ${which} ${ranges(ranks)}`);
}

export function describeTotals(run: Run, span: Span, totals: NameTotal[] | null): Child {
  if (!totals)
    return el("p", "", "This file has only an overview of that time. “rankscope view” gives its totals.");
  const all = (span.to - span.from) * span.ranks.length;
  return table(totals, [
    { title: "Name", value: (it) => run.nameOf(it) },
    { title: "Kind", value: (it) => kindName(it.kind, run.nameOf(it)) },
    {
      title: "Count",
      value: (it) => (isSampled(it.kind) ? null : it.count),
      write: count,
      lacking:
        "Functions are sampled, so they have no count, and their times are estimates that include their callees.",
    },
    { title: "Time within the span", value: (it) => it.time_ns, write: duration, bar: "useful" },
    { title: "Share of the ranks' time", value: (it) => it.time_ns / all, write: percent },
    { title: "Longest within it", value: (it) => it.longest[0], write: duration },
  ]);
}
