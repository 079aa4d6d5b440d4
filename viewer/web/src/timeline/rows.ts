// The timeline's rows: nodes, their ranks, and in an open rank its stacks, threads, streams and counters.

import type { Rank, Sort } from "../data/content";
import { type EventLane, KIND_NAMES, eventLanes, isMessagePassing } from "../data/lanes";
import type { Run } from "../data/run";
import { counted } from "../words";
import { type Counter, countersOf } from "./counters";

/** From the outside in, as calls nest. */
const KIND_ORDER: Sort[] = [
  "function",
  "thread_function",
  "range",
  "openacc",
  "mpi",
  "gloo",
  "nccl",
  "cuda_api",
];
const HEIGHTS = { node: 16, rank: 18, rankWithGpu: 24, lanes: 17, frame: 16, counter: 19 };
/** Up to so many ranks leave room for higher rows. */
const FEW = 12;
const ROOMY = { ...HEIGHTS, rank: 32, rankWithGpu: 32 };

type What =
  | { type: "node" }
  /** `top` is the lane of the main thread's top function. */
  | { type: "rank"; host: EventLane[]; gpu: EventLane[]; top: EventLane | undefined }
  /** A thread's first row of functions has the key by which its stack is opened. */
  | { type: "lanes"; lanes: EventLane[]; stack?: { key: string; isOpen: boolean } }
  | { type: "counter"; counter: Counter }
  | { type: "note" };

export type Row = What & { rank: Rank; label: string; y: number; height: number };

/** The part of a view that decides which rows there are. */
export interface RowChoice {
  /** Only these ranks, in this order. */
  only: number[] | null;
  open: Set<number>;
  /** The threads whose stacks are not as they start: the main one's open, and the others' closed. */
  flipped: Set<string>;
  counters: boolean;
}

export function stackKey(rank: number, thread: number): string {
  return `${rank}_${thread}`;
}

export function isStackOpen({ flipped }: RowChoice, rank: number, thread: number): boolean {
  return (thread === 0) !== flipped.has(stackKey(rank, thread));
}

export class Rows {
  readonly all: Row[] = [];
  height = 0;
  /** Where each rank's own row is. */
  private readonly places = new Map<number, number>();

  constructor(run: Run, view: RowChoice) {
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
        top: lanes.find(({ stack }) => stack?.isTop && stack.thread === 0),
      });
      if (!view.open.has(rank.rank)) continue;
      this.addLanes(rank, lanes, view);
      const { left_out } = rank.layout.threads;
      if (left_out > 0)
        this.add(rank, `${counted(left_out, "thread")} not shown`, HEIGHTS.frame, { type: "note" });
      for (const counter of view.counters ? countersOf(run, rank) : [])
        this.add(rank, counter.label, HEIGHTS.counter, { type: "counter", counter });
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

  private addLanes(rank: Rank, all: EventLane[], view: RowChoice): void {
    const lanes = all.filter(
      ({ stack }) => !stack || stack.isTop !== isStackOpen(view, rank.rank, stack.thread),
    );
    const order = ({ kind, thread, device, stream, depth }: EventLane) =>
      device === null
        ? [0, thread === mainThread(rank) ? -1 : (thread ?? 0), KIND_ORDER.indexOf(kind), depth]
        : [1, device, stream ?? 0, depth];
    const compare = (a: EventLane, b: EventLane) => {
      const theirs = order(b);
      return (
        order(a)
          .map((it, nth) => it - (theirs[nth] ?? 0))
          .find((it) => it !== 0) ?? 0
      );
    };
    const threads = new Set(lanes.filter((it) => !it.isOnGpu).map((it) => it.thread));
    for (const lane of [...lanes].sort(compare)) {
      const last = this.all.at(-1);
      if (last?.type === "lanes" && last.lanes[0] && compare(last.lanes[0], lane) === 0) {
        last.lanes.push(lane);
      } else {
        const label = lane.depth > 0 ? "" : laneLabel(rank, lane, threads.size > 1);
        const stack = label &&
          lane.stack && { key: stackKey(rank.rank, lane.stack.thread), isOpen: !lane.stack.isTop };
        this.add(rank, label, HEIGHTS[lane.stack ? "frame" : "lanes"], {
          type: "lanes",
          lanes: [lane],
          ...(stack && { stack }),
        });
      }
    }
  }

  private add(rank: Rank, label: string, height: number, what: What): void {
    this.all.push({ ...what, rank, label, y: this.height, height });
    this.height += height;
  }
}

function mainThread(rank: Rank): number {
  return rank.layout.threads.drawn[0]?.[0] ?? rank.pid;
}

export function laneLabel(
  rank: Rank,
  { kind, thread, device, stream, stack }: EventLane,
  hasThreads = true,
): string {
  if (device !== null) return `GPU ${device} stream ${stream ?? 0}`;
  const what = stack
    ? "stack"
    : kind === "mpi" || kind === "openacc"
      ? KIND_NAMES[kind]
      : `${KIND_NAMES[kind]}s`;
  const name = rank.layout.threads.drawn.find(([id]) => id === thread)?.[1] ?? "";
  const which = thread === mainThread(rank) ? "main thread" : `${name || "thread"} ${thread ?? 0}`;
  return hasThreads ? `${what}, ${which}` : what;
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
