// A run whose events are in the page itself.

import type { NameTotal } from "./content";
import { GPU_WAITS, HOST_WAITS, eventLanes } from "./lanes";
import { type Found, Run, eachSlice } from "./run";

export class EmbeddedRun extends Run {
  load(): undefined {
    return undefined;
  }

  loadNames(): undefined {
    return undefined;
  }

  totals(ranks: number[], from: number, to: number): Promise<NameTotal[] | null> {
    const totals = new Map<string, NameTotal>();
    for (const rank of ranks.flatMap((it) => this.rank(it) ?? [])) {
      const segments = this.segments({ rank: rank.rank, isOpen: true }, from, to);
      if (segments.some(({ chunk }) => chunk.header.resolution > 0)) return Promise.resolve(null);
      const waits = [HOST_WAITS, GPU_WAITS].map((lane) => ({ lane, kind: null }));
      for (const { lane, kind } of [...eventLanes(rank), ...waits]) {
        eachSlice(segments, lane, (slices, row, start, end) => {
          const { name, calls } = slices.slice(row);
          const key = `${kind ?? ""} ${name}`;
          const total = totals.get(key) ?? { kind, name, count: 0, time_ns: 0, longest: [-1, 0, 0] };
          total.count += calls;
          total.time_ns += Math.min(end, to) - Math.max(start, from);
          if (end - start > total.longest[0]) total.longest = [end - start, start, rank.rank];
          totals.set(key, total);
        });
      }
    }
    return Promise.resolve([...totals.values()].sort((a, b) => b.time_ns - a.time_ns));
  }

  find(rank: number, text: string, time: number, isBackward: boolean): Promise<Found | null> {
    const [from, to] = isBackward ? [-Infinity, time] : [time, Infinity];
    const segments = this.segments({ rank, isOpen: true }, from, to);
    const isMatch = matcher(this, text);
    const isBefore = (a: number, b: number) => (isBackward ? a > b : a < b);
    let found: Found | null = null;
    for (const { lane } of [this.rank(rank) ?? []].flat().flatMap(eventLanes)) {
      eachSlice(segments, lane, (slices, row, start, end) => {
        const isNearer = isBefore(time, start) && (!found || isBefore(start, found.start));
        if (isNearer && slices.folded[row] === 0 && isMatch(slices.names[row] ?? 0))
          found = { rank, lane, start, end };
      });
    }
    return Promise.resolve(found);
  }
}

/** Whether the name with a number holds the text, in any case. */
export function matcher(run: Run, text: string): (name: number) => boolean {
  const [wanted, known] = [text.toLowerCase(), new Map<number, boolean>()];
  return (name) => {
    let isMatch = known.get(name);
    if (isMatch === undefined) known.set(name, (isMatch = run.string(name).toLowerCase().includes(wanted)));
    return isMatch;
  };
}
