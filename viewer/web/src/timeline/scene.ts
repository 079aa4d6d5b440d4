// One frame's worth of the timeline: what is in view, and where.

import type { Slice } from "../data/chunk";
import type { Rank } from "../data/content";
import { matcher } from "../data/embedded";
import { type EventLane, GPU_WAITS, HOST_WAITS, eventLane, eventLanes } from "../data/lanes";
import { type Position, type Run, type Segment, type Shown, eachSlice } from "../data/run";
import type { Row, Rows } from "./rows";
import type { View } from "./view";

/** How many pixels beside an event still count as on it. */
const REACH = 3;

/** A slice, and where it is. */
export interface Hit {
  rank: Rank;
  lane: EventLane;
  slice: Slice;
}

export class Scene {
  readonly visible: Row[];
  /** `undefined` without a search. */
  readonly isMatch: ((name: number) => boolean) | undefined;
  private readonly known = new Map<number, Segment[]>();

  constructor(
    readonly run: Run,
    readonly view: View,
    readonly rows: Rows,
    readonly scroll: number,
    readonly width: number,
    readonly height: number,
  ) {
    this.visible = rows.between(scroll, scroll + height);
    this.isMatch = view.search ? matcher(run, view.search) : undefined;
  }

  get nsPerPixel(): number {
    return (this.view.to - this.view.from) / this.width;
  }

  x(time: number): number {
    return (time - this.view.from) / this.nsPerPixel;
  }

  time(x: number): number {
    return this.view.from + x * this.nsPerPixel;
  }

  shown(): Shown[] {
    const ranks = new Set(this.visible.map((row) => row.rank.rank));
    return [...ranks].map((rank) => ({ rank, isOpen: this.view.open.has(rank) }));
  }

  /** A rank's data for the time in view. */
  segments(rank: number): Segment[] {
    let segments = this.known.get(rank);
    if (!segments) this.known.set(rank, (segments = this.between(rank, this.view.from, this.view.to)));
    return segments;
  }

  between(rank: number, from: number, to: number): Segment[] {
    return this.run.segments({ rank, isOpen: this.view.open.has(rank) }, from, to);
  }

  rowAt(y: number): Row | undefined {
    return this.rows.between(this.scroll + y, this.scroll + y)[0];
  }

  /** The slice at a point, or else the nearest within reach. Between a rank's calls, that is its top function. */
  hit(x: number, y: number): Hit | undefined {
    const row = this.rowAt(y);
    if (row?.type !== "rank" && row?.type !== "lanes") return undefined;
    const isLower = y + this.scroll >= row.y + row.height / 2;
    const lanes = row.type === "lanes" ? row.lanes : isLower && row.gpu.length > 0 ? row.gpu : row.host;
    const [time, top] = [this.time(x), row.type === "rank" && lanes === row.host ? row.top : undefined];
    const found = this.nearest(row.rank, lanes, time);
    const isOnIt = found && found.slice.start <= time && time <= found.slice.end && found.slice.share > 0.5;
    return top && !isOnIt ? (this.nearest(row.rank, [top], time) ?? found) : found;
  }

  /** The functions that have called a sampled one, the outermost first. Empty unless the whole stack is at hand. */
  callersOf({ rank, lane, slice }: Hit): string[] {
    const frames = eventLanes(rank).filter(
      ({ stack }) => stack && stack.thread === lane.stack?.thread && !stack.isTop,
    );
    const names = frames.map(
      (it) => this.nearest(rank, [it], (slice.start + slice.end) / 2)?.slice.name ?? 0,
    );
    const depth = lane.stack?.isTop ? Math.max(names.lastIndexOf(slice.name), 0) : lane.depth;
    return names
      .slice(0, depth)
      .map((name) => this.run.string(name))
      .filter(Boolean);
  }

  private nearest(rank: Rank, lanes: EventLane[], time: number): Hit | undefined {
    const reach = REACH * this.nsPerPixel;
    const segments = this.between(rank.rank, time - reach, time + reach);
    let [best, nearest]: [Hit | undefined, number] = [undefined, Infinity];
    for (const lane of lanes) {
      eachSlice(segments, lane.lane, (slices, at, start, end) => {
        const distance = Math.max(start - time, time - end, 0);
        if (distance < nearest) [best, nearest] = [{ rank, lane, slice: slices.slice(at) }, distance];
      });
    }
    return best;
  }

  /** What a selection stands for, if its data is at hand. */
  resolve(selected: Position): Hit | undefined {
    const rank = this.run.rank(selected.rank);
    const lane = rank && eventLane(rank, selected.lane);
    if (!lane) return undefined;
    let found: Hit | undefined;
    eachSlice(this.between(rank.rank, selected.start, selected.start), lane.lane, (slices, at, start) => {
      if (start === selected.start && slices.folded[at] === 0)
        found = { rank, lane, slice: slices.slice(at) };
    });
    return found;
  }

  /** The waits within an MPI call or an NCCL kernel. */
  waitsIn({ rank, lane, slice }: Hit): Slice[] {
    const waits: Slice[] = [];
    if (!lane.isCommunication) return waits;
    const segments = this.between(rank.rank, slice.start, slice.end);
    eachSlice(segments, lane.isOnGpu ? GPU_WAITS : HOST_WAITS, (slices, at, start, end) => {
      if (start < slice.end && end > slice.start && slices.folded[at] === 0) waits.push(slices.slice(at));
    });
    return waits;
  }

  /** Where a lane is drawn: the top and the height, on the screen. A closed rank has it in one of its halves. */
  band(rank: number, has: (lane: EventLane) => boolean, isOnGpu: boolean): [number, number] | undefined {
    const row = this.rows.of(rank, has);
    return row && this.bandOf(row, isOnGpu);
  }

  bandOf(row: Row, isOnGpu: boolean): [number, number] {
    const top = row.y - this.scroll + 1;
    if (row.type !== "rank" || row.gpu.length === 0) return [top, row.height - 2];
    const half = row.height / 2 - 2;
    return [isOnGpu ? top + half + 1 : top, half];
  }
}
