// A stretch of one rank. `viewer/src/index/chunk.rs` writes it.

import { decompress } from "fzstd";
import type { Layout, Owner } from "./content";

export interface Counters {
  owner: Owner;
  times: number[];
  values: (number | null)[][];
}

export interface ChunkHeader {
  rank: number;
  from: number;
  to: number;
  /** Zero if nothing in it is folded. */
  resolution: number;
  is_summary: boolean;
  has_messages: boolean;
  counters: Counters[];
  /** The rank's, if the page began with a guess at it. */
  layout?: Layout;
  bytes: number;
}

/** An event, a wait, a function on the stack, or a fold of several. */
export interface Slice {
  start: number;
  end: number;
  name: number;
  /** How many more than one it stands for. If there are any, the rest is unknown. */
  folded: number;
  /** The part of its length that is busy. */
  share: number;
  /** Or samples. */
  calls: number;
  isUnfinished: boolean;
  bytes: number | null;
  peer: number | null;
  tag: number | null;
  site: number;
  details: number;
  correlation: number;
}

export interface Message {
  sender: number;
  sent: number;
  received: number;
  bytes: number | null;
}

class Reader {
  private at = 0;

  constructor(private readonly bytes: Uint8Array) {}

  /** Shifts would stop at 32 bits. */
  next(): number {
    for (let value = 0, scale = 1; ; scale *= 128) {
      const byte = this.bytes[this.at++] ?? 0;
      value += (byte & 0x7f) * scale;
      if (byte < 0x80) return value;
    }
  }

  column(rows: number): Float64Array {
    const values = new Float64Array(rows);
    for (let row = 0; row < rows; row++) values[row] = this.next();
    return values;
  }
}

const signed = (zigzag: number) => (zigzag % 2 === 0 ? zigzag / 2 : -(zigzag + 1) / 2);
const optional = (value = 0) => (value === 0 ? null : value - 1);

/** The slices of one lane, as columns in order of start. */
export class Lane {
  readonly starts: Float64Array;
  readonly ends: Float64Array;
  readonly names: Float64Array;
  readonly folded: Float64Array;
  readonly shares: Float64Array;
  readonly correlations: Float64Array;
  /** The latest end so far, which unlike the ends is in order even if slices overlap. */
  private readonly reach: Float64Array;
  /** What only single events have, and each row's place in it. Far out there are hardly any. */
  private readonly rest: Float64Array[];
  private readonly places: Int32Array;

  constructor(reader: Reader, unit: number) {
    const rows = reader.next();
    const folded = (this.folded = reader.column(rows));
    const starts = (this.starts = reader.column(rows));
    const ends = (this.ends = reader.column(rows));
    this.names = reader.column(rows);
    this.shares = new Float64Array(rows);
    this.reach = new Float64Array(rows);
    this.places = new Int32Array(rows);
    let singles = 0;
    for (let row = 0, end = 0, reach = -Infinity; row < rows; row++) {
      const isSingle = folded[row] === 0;
      const scale = isSingle ? 1 : unit;
      const start = (starts[row] = end + signed(starts[row] ?? 0) * scale);
      end = ends[row] = start + (ends[row] ?? 0) * scale;
      reach = this.reach[row] = Math.max(reach, end);
      this.shares[row] = isSingle ? 1 : reader.next() / 127;
      this.places[row] = isSingle ? singles++ : -1;
    }
    this.rest = Array.from({ length: 6 }, () => reader.column(singles));
    this.correlations = new Float64Array(rows);
    for (let row = 0, correlation = 0; row < rows; row++) {
      if (folded[row] === 0) this.correlations[row] = correlation += signed(reader.next());
    }
  }

  /** Visits the rows that touch a time. */
  each(from: number, to: number, visit: (row: number, start: number, end: number) => void): void {
    let [low, high] = [0, this.reach.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if ((this.reach[middle] ?? 0) < from) low = middle + 1;
      else high = middle;
    }
    for (let row = low; row < this.starts.length; row++) {
      const start = this.starts[row] ?? 0;
      const end = this.ends[row] ?? 0;
      if (start > to) break;
      if (end >= from) visit(row, start, end);
    }
  }

  slice(row: number): Slice {
    const [calls = 0, bytes, peer, tag, site = 0, details = 0] = this.rest.map(
      (column) => column[this.places[row] ?? -1],
    );
    return {
      start: this.starts[row] ?? 0,
      end: this.ends[row] ?? 0,
      name: this.names[row] ?? 0,
      folded: this.folded[row] ?? 0,
      share: this.shares[row] ?? 0,
      calls: Math.floor(calls / 2) + 1,
      isUnfinished: calls % 2 === 1,
      bytes: optional(bytes),
      peer: optional(peer),
      tag: optional(tag),
      site,
      details,
      correlation: this.correlations[row] ?? 0,
    };
  }
}

/** Is decoded when it is first looked at, since most of a large file never is. */
export class Chunk {
  private decoded?: { lanes: Map<number, Lane>; messages: Message[] };

  constructor(
    readonly header: ChunkHeader,
    private readonly frame: Uint8Array,
  ) {}

  lane(lane: number): Lane | undefined {
    return this.content().lanes.get(lane);
  }

  /** Those that the rank received, in order of sending. */
  get messages(): Message[] {
    return this.content().messages;
  }

  covers(from: number, to: number): boolean {
    return this.header.from <= from && this.header.to >= to;
  }

  private content() {
    if (this.decoded) return this.decoded;
    const reader = new Reader(decompress(this.frame));
    const [unit, lanes] = [reader.next(), new Map<number, Lane>()];
    for (let left = reader.next(); left > 0; left--) lanes.set(reader.next(), new Lane(reader, unit));
    const rows = reader.next();
    const [gaps, lengths, senders, sizes] = Array.from({ length: 4 }, () => reader.column(rows));
    let sent = 0;
    const messages = Array.from({ length: rows }, (_, row) => {
      sent += signed(gaps?.[row] ?? 0);
      const received = sent + signed(lengths?.[row] ?? 0);
      return { sender: senders?.[row] ?? 0, sent, received, bytes: optional(sizes?.[row]) };
    });
    return (this.decoded = { lanes, messages });
  }
}
