// The run as the page sees it, whether its events are in the file or on a server.

import type { Chunk, Lane } from "./chunk";
import type { Content, Gpu, NameTotal, Rank } from "./content";
import type { Packet } from "./packet";

/** A rank on the screen. */
export interface Shown {
  rank: number;
  isOpen: boolean;
}

/** The part of a time for which a chunk is the best that there is. */
export interface Segment {
  chunk: Chunk;
  from: number;
  to: number;
}

/** Of a slice. By start, rank and lane, all are in one order. */
export interface Position {
  rank: number;
  lane: number;
  start: number;
}

export interface Found extends Position {
  end: number;
  name: string;
}

/** A name that holds a text, in any case; or the call or the GPU work with a correlation. */
export type Wanted = { text: string } | { launch: number } | { work: number };

export abstract class Run {
  readonly content: Content;
  /** Those that take most time. */
  names: NameTotal[];
  /** How many ranks their figures cover. */
  ranksNamed: number;
  /** Counts the corrections to ranks' layouts. */
  layout = 0;
  /** Whether the last question for the server went unanswered. */
  isCutOff = false;
  private readonly ranks: Map<number, Rank>;
  private readonly gpus: Map<number, Gpu>;
  private readonly strings = new Map<number, string>();
  private readonly details = new Map<number, object | null>();
  protected readonly chunks = new Map<number, Chunk[]>();

  constructor(packet: Packet) {
    this.content = packet.content as Content;
    this.names = packet.names;
    this.ranksNamed = this.content.ranks_named;
    this.ranks = new Map(this.content.ranks.map((rank) => [rank.rank, rank]));
    this.gpus = new Map(this.content.gpus.map((gpu) => [gpu.device, gpu]));
    this.take(packet);
  }

  /** Fetches what these ranks lack at a width in pixels. `undefined` if they lack nothing. */
  abstract load(shown: Shown[], from: number, to: number, width: number): Promise<void> | undefined;

  /** Fetches the single events of a rank at a moment. `undefined` if there is no more to fetch. */
  abstract loadMoment(rank: number, time: number): Promise<unknown> | undefined;

  /** Brings the names up to date. `undefined` if there is no more to learn. */
  abstract loadNames(): Promise<void> | undefined;

  /** Exact totals, with each length cut to the time. `null` if the events are not at hand. */
  abstract totals(ranks: number[], from: number, to: number): Promise<NameTotal[] | null>;

  /** The first on some ranks after a position, or the last before it. */
  abstract find(ranks: number[], wanted: Wanted, from: Position, isBackward: boolean): Promise<Found | null>;

  /** The rank that has most of the critical path within a time. */
  abstract holderOfPath(from: number, to: number): Promise<number | null>;

  /** The ranks of this step's first finding. */
  blamed(): number[] {
    const { findings, step } = this.content.report;
    return findings.find((it) => it.step === step)?.ranks ?? [];
  }

  rank(rank: number): Rank | undefined {
    return this.ranks.get(rank);
  }

  gpu(device: number | null): Gpu | undefined {
    return device === null ? undefined : this.gpus.get(device);
  }

  string(id: number): string {
    return this.strings.get(id) ?? "";
  }

  detailsOf(id: number): object {
    return this.details.get(id) ?? {};
  }

  nameOf({ kind, name }: Pick<NameTotal, "kind" | "name">): string {
    return kind === "wait" ? `waiting: ${this.content.span_names[name] ?? ""}` : this.string(name);
  }

  /** Shares a time out among a rank's chunks, the finest first. What none covers is left out. */
  segments({ rank, isOpen }: Shown, from: number, to: number): Segment[] {
    const penalty = ({ header }: Chunk) => Number(isOpen && header.is_summary);
    const chunks = [...(this.chunks.get(rank) ?? [])].reverse();
    chunks.sort((a, b) => penalty(a) - penalty(b) || a.header.resolution - b.header.resolution);
    const segments: Segment[] = [];
    let uncovered = [{ from, to }];
    for (const chunk of chunks) {
      uncovered = uncovered.flatMap((hole) => {
        const own = { from: Math.max(hole.from, chunk.header.from), to: Math.min(hole.to, chunk.header.to) };
        if (own.from > own.to || (own.from === own.to && from < to)) return [hole];
        segments.push({ chunk, ...own });
        return [
          { ...hole, to: own.from },
          { ...hole, from: own.to },
        ].filter((it) => it.from < it.to);
      });
    }
    return segments.sort((a, b) => a.from - b.from);
  }

  protected take({ strings, details, chunks }: Packet): void {
    for (const [id, text] of Object.entries(strings)) this.strings.set(Number(id), text);
    for (const [id, fields] of Object.entries(details)) this.details.set(Number(id), fields);
    for (const chunk of chunks) {
      const { rank, layout } = chunk.header;
      const own = this.ranks.get(rank);
      if (own && layout && JSON.stringify(layout) !== JSON.stringify(own.layout))
        [own.layout, this.layout] = [layout, this.layout + 1];
      const earlier = this.chunks.get(rank) ?? [];
      // The map's order is that of last use.
      this.chunks.delete(rank);
      this.chunks.set(rank, [...earlier, chunk]);
    }
  }
}

/** Visits each slice of a lane once, though it may lie in several segments. */
export function eachSlice(
  segments: Segment[],
  lane: number,
  visit: (slices: Lane, row: number, start: number, end: number) => void,
): void {
  let seenUntil = -Infinity;
  for (const { chunk, from, to } of segments) {
    const slices = chunk.lane(lane);
    slices?.each(from, to, (row, start, end) => {
      if (start > seenUntil) visit(slices, row, start, end);
    });
    seenUntil = to;
  }
}
