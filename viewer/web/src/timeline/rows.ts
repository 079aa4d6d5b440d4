// The timeline's rows: nodes, their ranks, and in an open rank its threads, streams and counters.

import type { Kind, Rank } from "../data/content";
import { type EventLane, KIND_NAMES, eventLanes, isMessagePassing } from "../data/lanes";
import type { Run } from "../data/run";
import { bytes } from "../words";

/** In the order of a chunk's values. `limit` is the GPU's property that is the top of the scale. */
export const COUNTERS = [
  { name: "utilisation", limit: "", least: 100, write: (it: number) => `${it}%` },
  { name: "memory", limit: "memory_bytes", least: 1, write: bytes },
  { name: "power", limit: "power_limit_mw", least: 1, write: (it: number) => `${Math.round(it / 1000)} W` },
  { name: "clock", limit: "max_clock_mhz", least: 1, write: (it: number) => `${it} MHz` },
  { name: "temperature", limit: "", least: 100, write: (it: number) => `${it} °C` },
];

/** From the outside in, as calls nest. */
const KIND_ORDER: Kind[] = ["range", "openacc", "mpi", "gloo", "nccl", "cuda_api"];
const HEIGHTS = { node: 16, rank: 18, rankWithGpu: 24, lanes: 17, counter: 19 };
/** Up to so many ranks leave room for higher rows. */
const FEW = 12;
const ROOMY = { ...HEIGHTS, rank: 32, rankWithGpu: 32 };

type What =
  | { type: "node" }
  | { type: "rank"; host: EventLane[]; gpu: EventLane[] }
  | { type: "lanes"; lanes: EventLane[] }
  | { type: "counter"; device: number; counter: number };

export type Row = What & { rank: Rank; label: string; y: number; height: number };

/** The part of a view that decides which rows there are. */
export interface RowChoice {
  /** Only these ranks, in this order. */
  only: number[] | null;
  open: Set<number>;
  counters: boolean;
}

export class Rows {
  readonly all: Row[] = [];
  height = 0;
  /** Where each rank's own row is. */
  private readonly places = new Map<number, number>();

  constructor(run: Run, view: RowChoice) {
    const hasReadings = new Set(run.content.gpus.filter((it) => it.has_readings).map((it) => it.device));
    const heights = (view.only ?? run.content.ranks).length <= FEW ? ROOMY : HEIGHTS;
    let node: string | undefined;
    for (const rank of view.only?.flatMap((it) => run.rank(it) ?? []) ?? byNode(run.content.ranks)) {
      if (rank.node !== node) this.add(rank, (node = rank.node), HEIGHTS.node, { type: "node" });
      const lanes = eventLanes(rank);
      const [host, gpu] = [lanes.filter((it) => isMessagePassing(it.kind)), lanes.filter((it) => it.isOnGpu)];
      this.places.set(rank.rank, this.all.length);
      this.add(rank, `rank ${rank.rank}`, heights[gpu.length ? "rankWithGpu" : "rank"], {
        type: "rank",
        host,
        gpu,
      });
      if (!view.open.has(rank.rank)) continue;
      this.addLanes(rank, lanes);
      for (const device of view.counters ? rank.devices.filter((it) => hasReadings.has(it)) : []) {
        for (const [counter, { name }] of COUNTERS.entries()) {
          this.add(rank, `GPU ${device} ${name}`, HEIGHTS.counter, { type: "counter", device, counter });
        }
      }
      this.height += 5;
    }
  }

  /** Those that are in view between two heights. */
  between(top: number, bottom: number): Row[] {
    const firstBelow = (y: number) => {
      let [low, high] = [0, this.all.length];
      while (low < high) {
        const middle = (low + high) >> 1;
        if ((this.all[middle]?.y ?? 0) <= y) low = middle + 1;
        else high = middle;
      }
      return low;
    };
    return this.all
      .slice(Math.max(0, firstBelow(top) - 1), firstBelow(bottom))
      .filter((it) => it.y + it.height > top);
  }

  /** The rank's row that has such a lane, or else its own. */
  of(rank: number, has?: (lane: EventLane) => boolean): Row | undefined {
    const place = this.places.get(rank);
    if (place === undefined) return undefined;
    for (let at = place + 1; has; at++) {
      const row = this.all[at];
      if (row?.type !== "lanes") break;
      if (row.lanes.some(has)) return row;
    }
    return this.all[place];
  }

  private addLanes(rank: Rank, lanes: EventLane[]): void {
    const order = ({ track: [kind, thread, device, stream], depth }: EventLane) =>
      device === null
        ? [0, thread === rank.pid ? -1 : (thread ?? 0), KIND_ORDER.indexOf(kind), depth]
        : [1, device, stream ?? 0, depth];
    const compare = (a: EventLane, b: EventLane) => {
      const theirs = order(b);
      return (
        order(a)
          .map((it, nth) => it - (theirs[nth] ?? 0))
          .find((it) => it !== 0) ?? 0
      );
    };
    const threads = new Set(lanes.filter((it) => !it.isOnGpu).map((it) => it.track[1]));
    for (const lane of [...lanes].sort(compare)) {
      const last = this.all.at(-1);
      if (last?.type === "lanes" && last.lanes[0] && compare(last.lanes[0], lane) === 0) {
        last.lanes.push(lane);
      } else {
        const label = lane.depth > 0 ? "" : laneLabel(rank, lane, threads.size > 1);
        this.add(rank, label, HEIGHTS.lanes, { type: "lanes", lanes: [lane] });
      }
    }
  }

  private add(rank: Rank, label: string, height: number, what: What): void {
    this.all.push({ ...what, rank, label, y: this.height, height });
    this.height += height;
  }
}

export function laneLabel(rank: Rank, { track }: EventLane, hasThreads = true): string {
  const [kind, thread, device, stream] = track;
  if (device !== null) return `GPU ${device} stream ${stream ?? 0}`;
  const what = kind === "mpi" || kind === "openacc" ? KIND_NAMES[kind] : `${KIND_NAMES[kind]}s`;
  return hasThreads ? `${what}, ${thread === rank.pid ? "main thread" : `thread ${thread ?? 0}`}` : what;
}

/** Nodes in the order of their first ranks, which keeps a node together under a cyclic distribution. */
function byNode(ranks: Rank[]): Rank[] {
  const nodes = new Map<string, Rank[]>();
  for (const rank of ranks) {
    const own = nodes.get(rank.node);
    if (own) own.push(rank);
    else nodes.set(rank.node, [rank]);
  }
  return [...nodes.values()].flat();
}
