// The rows of readings: what each is, and how it is drawn.

import type { Owner, Rank } from "../data/content";
import type { Run } from "../data/run";
import { colour } from "../theme";
import { bytes } from "../words";
import type { Row } from "./rows";
import type { Scene } from "./scene";

export interface Counter {
  label: string;
  owner: Owner;
  /** Its place among its owner's values in a chunk. */
  column: number;
  /** The top of its scale, unless a value is higher. */
  full: number;
  write: (value: number) => string;
}

const rate = (it: number) => `${bytes(it)}/s`;

/** `limit` is the GPU's property that is the top of the scale. */
const OF_GPUS = [
  { name: "utilisation", limit: "", least: 100, write: (it: number) => `${it}%` },
  { name: "memory", limit: "memory_bytes", least: 1, write: bytes },
  { name: "power", limit: "power_limit_mw", least: 1, write: (it: number) => `${Math.round(it / 1000)} W` },
  { name: "clock", limit: "max_clock_mhz", least: 1, write: (it: number) => `${it} MHz` },
  { name: "temperature", limit: "", least: 100, write: (it: number) => `${it} °C` },
];
const OF_RANKS = ["memory", "files read", "files written"];
const OF_NODES = ["node's network in", "node's network out", "node's InfiniBand in", "node's InfiniBand out"];

export function countersOf(run: Run, rank: Rank): Counter[] {
  const own = rank.layout.counters.map(([owner, column]) => {
    const label = (owner === "rank" ? OF_RANKS : OF_NODES)[column] ?? "";
    return { label, owner, column, full: 1, write: label === "memory" ? bytes : rate };
  });
  const ofGpus = rank.devices.flatMap((owner) => {
    const { has_readings, properties = {} } = run.gpu(owner) ?? {};
    return (has_readings ? OF_GPUS : []).map(({ name, limit, least, write }, column) => {
      return {
        label: `GPU ${owner} ${name}`,
        owner,
        column,
        full: Math.max(least, properties[limit] ?? 0),
        write,
      };
    });
  });
  return [...own, ...ofGpus];
}

type CounterRow = Row & { type: "counter" };

/** A counter's readings in view, each of which holds until the next. */
export function readings(
  scene: Scene,
  { rank, counter }: CounterRow,
): [time: number, value: number | null][] {
  return scene.segments(rank.rank).flatMap(({ chunk, from, to }) => {
    const { times = [], values = [] } = chunk.header.counters.find((it) => it.owner === counter.owner) ?? {};
    const own = times.flatMap((time, nth): [number, number | null][] => {
      const isInView = time <= to && (times[nth + 1] ?? time) >= from;
      return isInView ? [[Math.max(time, from), values[counter.column]?.[nth] ?? null]] : [];
    });
    return own.length > 0 ? [...own, [Math.min(to, times.at(-1) ?? to), null]] : [];
  });
}

export function paintCounter(context: CanvasRenderingContext2D, scene: Scene, row: CounterRow): void {
  const [{ counter }, points] = [row, readings(scene, row)];
  const values = points.flatMap(([, value]) => value ?? []);
  if (values.length === 0) return;
  const [least, most] = [Math.min(...values), Math.max(...values)];
  const [[top, height], scale] = [scene.bandOf(row, true), Math.max(most, counter.full)];
  context.fillStyle = colour("useful");
  for (const [nth, [time, value]] of points.entries()) {
    const [left, right] = [Math.round(scene.x(time)), Math.round(scene.x(points[nth + 1]?.[0] ?? time))];
    if (value !== null)
      context.fillRect(left, top + height, right - left, -Math.max(1, (height * value) / scale));
  }
  context.fillStyle = colour("text");
  const range = least === most ? counter.write(most) : `${counter.write(least)} to ${counter.write(most)}`;
  context.fillText(range, 4, top + height / 2 + 0.5);
}
