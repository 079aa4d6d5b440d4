// The run as the page sees it, whether its events are in the file or on a server.

import type { Chunk, Lane } from "./chunk";
import type { Content, NameTotal, Rank } from "./content";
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

export interface Found {
  rank: number;
  lane: number;
  start: number;
  end: number;
}

export abstract class Run {
  readonly content: Content;
  /** Those that take most time. */
  names: NameTotal[];
  /** How many ranks their figures cover. */
  ranksNamed: number;
  /** Counts the corrections to ranks' lanes. */
  layout = 0;
  private readonly ranks: Map<number, Rank>;
  private readonly strings = new Map<number, string>();
  protected readonly chunks = new Map<number, Chunk[]>();

  constructor(packet: Packet) {
    this.content = packet.content as Content;
    this.names = packet.names;
    this.ranksNamed = this.content.ranks_named;
    this.ranks = new Map(this.content.ranks.map((rank) => [rank.rank, rank]));
    this.take(packet);
  }

  /** Fetches what these ranks lack at a width in pixels. `undefined` if they lack nothing. */
  abstract load(shown: Shown[], from: number, to: number, width: number): Promise<void> | undefined;

  /** Brings the names up to date. `undefined` if there is no more to learn. */
  abstract loadNames(): Promise<void> | undefined;

  /** Exact totals, with each length cut to the time. `null` if the events are not at hand. */
  abstract totals(ranks: number[], from: number, to: number): Promise<NameTotal[] | null>;

  /** A rank's first event after a time, or its last before it, whose name holds the text. */
  abstract find(rank: number, text: string, time: number, isBackward: boolean): Promise<Found | null>;

  /** The ranks of this step's first finding. */
  blamed(): number[] {
    const { findings, step } = this.content.report;
    return findings.find((it) => it.step === step)?.ranks ?? [];
  }

  rank(rank: number): Rank | undefined {
    return this.ranks.get(rank);
  }

  string(id: number): string {
    return this.strings.get(id) ?? "";
  }

  nameOf({ kind, name }: Pick<NameTotal, "kind" | "name">): string {
    return kind ? this.string(name) : `waiting: ${this.content.span_names[name] ?? ""}`;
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

  protected take({ strings, chunks }: Packet): void {
    for (const [id, text] of Object.entries(strings)) this.strings.set(Number(id), text);
    for (const chunk of chunks) {
      const { rank, lanes } = chunk.header;
      const own = this.ranks.get(rank);
      if (own && lanes && lanes.join() !== own.lanes.join())
        [own.lanes, this.layout] = [lanes, this.layout + 1];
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
