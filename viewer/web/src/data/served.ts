// A run whose events come from `rankscope view`. `viewer/src/server/api.rs` is the other side.

import { ranges } from "../words";
import type { Chunk } from "./chunk";
import type { NameTotal } from "./content";
import { type Packet, readPacket } from "./packet";
import { type Found, type Position, Run, type Shown, type Wanted } from "./run";

/** How much more than the view is fetched on either side, so that a short drag needs nothing new. */
const MARGIN = 0.15;
/** Events are folded if they are narrower than this. */
const PIXELS_PER_BUCKET = 2;
const MAX_BUCKETS = 16_384;
const KEPT_CHUNKS_PER_RANK = 3;
const KEPT_RANKS = 512;
/** A tunnel that has lost its other end refuses nothing. While an answer takes this long, the server is asked whether it lives. */
const PATIENCE_MS = 5000;

export class ServedRun extends Run {
  load(shown: Shown[], from: number, to: number, width: number): Promise<void> | undefined {
    const isEnough = (chunk: Chunk, isOpen: boolean) => {
      const { header } = chunk;
      const isComplete = header.resolution === 0 && header.has_messages && header.counters.length === 0;
      const isFine = isComplete || header.to - header.from <= (1 + 2 * MARGIN) * 1.25 * (to - from) + 2;
      return chunk.covers(from, to) && isFine && !(isOpen && header.is_summary);
    };
    const lacking = shown.filter(
      ({ rank, isOpen }) => !this.chunks.get(rank)?.some((it) => isEnough(it, isOpen)),
    );
    if (lacking.length === 0) return undefined;
    const list = (isOpen: boolean) =>
      ranges(lacking.filter((it) => it.isOpen === isOpen).map((it) => it.rank));
    return this.ask("chunks", {
      open: list(true),
      closed: list(false),
      from: Math.floor(from - MARGIN * (to - from)),
      to: Math.ceil(to + MARGIN * (to - from)),
      buckets: Math.min(MAX_BUCKETS, Math.ceil(((1 + 2 * MARGIN) * width) / PIXELS_PER_BUCKET)),
    }).then(() => this.forgetOldChunks());
  }

  loadMoment(rank: number, time: number): Promise<unknown> {
    return this.ask("chunks", { open: rank, closed: "", from: time, to: time, buckets: 1 });
  }

  loadNames(): Promise<void> | undefined {
    if (this.ranksNamed === this.content.ranks_captured) return undefined;
    return this.ask("names", {}).then(({ names, content }) => {
      [this.names, this.ranksNamed] = [names, content as number];
    });
  }

  async totals(ranks: number[], from: number, to: number): Promise<NameTotal[]> {
    return (await this.ask("totals", { ranks: ranges(ranks), from, to })).names;
  }

  async find(ranks: number[], wanted: Wanted, from: Position, backward: boolean): Promise<Found | null> {
    const { rank, lane, start } = from;
    const query = { ranks: ranges(ranks), ...wanted, start, rank, lane, backward };
    return (await this.ask("find", query)).content as Found | null;
  }

  async holderOfPath(from: number, to: number): Promise<number | null> {
    return (await this.ask("path", { from, to })).content as number | null;
  }

  private async ask(what: string, parameters: Record<string, string | number | boolean>): Promise<Packet> {
    const query = new URLSearchParams(location.search);
    for (const [name, value] of Object.entries(parameters)) query.set(name, String(value));
    const answer = await get(`${what}?${query.toString()}`).catch(() => undefined);
    // Another server on the same port has another token.
    this.isCutOff = !answer || [403, 502].includes(answer.status);
    if (answer?.status !== 200) throw new Error(new TextDecoder().decode(answer?.bytes));
    const packet = readPacket(answer.bytes);
    this.take(packet);
    return packet;
  }

  /** A rank's widest chunk stays, so that there is something to draw while a finer one is on its way. */
  private forgetOldChunks(): void {
    const width = ({ header }: Chunk) => header.to - header.from;
    for (const [rank, chunks] of this.chunks) {
      const widest = chunks.reduce((a, b) => (width(b) >= width(a) ? b : a));
      const kept = chunks.filter((it, nth) => it === widest || nth >= chunks.length - KEPT_CHUNKS_PER_RANK);
      if (this.chunks.size > KEPT_RANKS) this.chunks.delete(rank);
      else this.chunks.set(rank, kept);
    }
  }
}

/** Waits for as long as the server shows signs of life. */
async function get(address: string): Promise<{ status: number; bytes: Uint8Array }> {
  const controller = new AbortController();
  const { signal } = controller;
  let silences = 0;
  const watch = setInterval(() => {
    if (++silences > 3) controller.abort();
    fetch(`alive${location.search}`, { signal }).then(
      () => (silences = 0),
      () => undefined,
    );
  }, PATIENCE_MS);
  try {
    const response = await fetch(address, { signal });
    return { status: response.status, bytes: new Uint8Array(await response.arrayBuffer()) };
  } finally {
    clearInterval(watch);
  }
}
