// What is said about the event under the pointer, the selected one, and a selected span.

import type { NameTotal } from "../data/content";
import { KIND_NAMES } from "../data/lanes";
import type { Run } from "../data/run";
import { type Child, el } from "../dom";
import { table } from "../widgets/table";
import { bytes, count, counted, duration, exactly, percent, ranges, spaced } from "../words";
import { readings } from "./paint";
import { COUNTERS, laneLabel } from "./rows";
import type { Hit, Scene } from "./scene";
import type { Span } from "./view";

/** The lines of a tooltip. */
export function hint(scene: Scene, x: number, y: number): string[] {
  const row = scene.rowAt(y);
  if (row?.type === "counter") {
    const value = readings(scene, row)
      .filter(([time]) => time <= scene.time(x))
      .at(-1)?.[1];
    return value == null ? [] : [row.label, COUNTERS[row.counter]?.write(value) ?? ""];
  }
  const hit = scene.hit(x, y);
  if (!hit) return [];
  const { name, start, end, folded, share } = hit.slice;
  if (folded > 0) {
    const busy = `${percent(share)} of ${duration(end - start)}`;
    return [`${count(folded + 1)} events, such as ${scene.run.string(name)}`, busy];
  }
  return [
    scene.run.string(name),
    duration(end - start),
    ...waits(scene, hit).map((it) => `waiting ${it.words}`),
  ];
}

function waits(scene: Scene, hit: Hit): { ns: number; words: string }[] {
  return scene.waitsIn(hit).map(({ start, end, name, peer }) => {
    const ns = Math.min(end, hit.slice.end) - Math.max(start, hit.slice.start);
    const cause = peer === null ? "" : ` for rank ${peer}`;
    return { ns, words: `${duration(ns)}${cause} (${scene.run.content.span_names[name] ?? ""})` };
  });
}

export function describeEvent(scene: Scene, hit: Hit): Child[] {
  const [{ rank, lane, slice }, { run }] = [hit, scene];
  const length = slice.end - slice.start;
  const own = waits(scene, hit);
  const gpu = run.content.gpus.find((it) => it.device === lane.track[2]);
  const fields: [string, string | null | undefined][] = [
    ["Duration", exactly(length) + (slice.isUnfinished ? ", and still going when the data ends" : "")],
    ["Start", exactly(slice.start)],
    ["Where", `rank ${rank.rank} on ${rank.node}, ${laneLabel(rank, lane)}`],
    ["Kind", KIND_NAMES[lane.kind]],
    ...own.slice(0, 4).map((it): [string, string] => ["Waiting", it.words]),
    ["Transfer", own.length > 0 ? duration(length - own.reduce((sum, it) => sum + it.ns, 0)) : null],
    ["Calls", slice.calls > 1 ? `${count(slice.calls)} polls` : null],
    ["Size", slice.bytes === null ? null : bytes(slice.bytes)],
    ["Peer", slice.peer === null ? null : `rank ${slice.peer}`],
    ["Tag", slice.tag?.toString()],
    ["Called from", run.string(slice.site)],
    ["GPU", gpu?.name],
    ...extras(run.string(slice.details)),
  ];
  const given = fields.filter(([, value]) => value);
  const list = el(
    "dl",
    "",
    ...given.map(([name, value]) => el("div", "", el("dt", "", name), el("dd", "", value))),
  );
  return [el("h3", "name", run.string(slice.name)), list];
}

function extras(json: string): [string, string][] {
  try {
    const write = (name: string, value: unknown) => {
      if (typeof value === "number" && /bytes|memory/.test(name)) return bytes(value);
      if (typeof value === "number" && name.endsWith("_ns")) return duration(value);
      if (Array.isArray(value) && value.every(Number.isFinite) && /^(grid|block|cluster)/.test(name))
        return value.join(" × ");
      return typeof value === "string" ? value : JSON.stringify(value);
    };
    const label = (name: string) =>
      spaced(name.replace(/_(bytes|ns)$/, "")).replace(/^./, (it) => it.toUpperCase());
    return Object.entries(JSON.parse(json) as object).map(([name, value]) => [
      label(name),
      write(name, value),
    ]);
  } catch {
    // It is empty, or was cut for its length.
    return [["Details", json]];
  }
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
    { title: "Kind", value: (it) => (it.kind ? KIND_NAMES[it.kind] : "wait") },
    { title: "Count", value: (it) => it.count, write: count },
    { title: "Time within the span", value: (it) => it.time_ns, write: duration, bar: "useful" },
    { title: "Share of the ranks' time", value: (it) => it.time_ns / all, write: percent },
    { title: "Longest", value: (it) => it.longest[0], write: duration },
  ]);
}
