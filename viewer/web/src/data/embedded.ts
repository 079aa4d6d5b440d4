// A run whose events are in the page itself.

import type { NameTotal, Rank } from "./content";
import { type EventLane, GPU_PATH, GPU_WAITS, HOST_PATH, HOST_WAITS, eventLanes, isLaunch } from "./lanes";
import { type Found, type Position, Run, type Wanted, eachSlice } from "./run";

export class EmbeddedRun extends Run {
  load(): undefined {
    return undefined;
  }

  loadMoment(): undefined {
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
      const waits = [HOST_WAITS, GPU_WAITS].map((lane) => ({
        lane,
        kind: "wait" as const,
        stack: undefined,
      }));
      // A function that calls itself is on several lanes at once, and its time counts once.
      const stays = new Map<string, { total: NameTotal; spans: [number, number][] }>();
      for (const { lane, kind, stack } of [...namedLanes(rank), ...waits]) {
        eachSlice(segments, lane, (slices, row, first, last) => {
          const [{ name, calls }, start, end] = [
            slices.slice(row),
            Math.max(first, from),
            Math.min(last, to),
          ];
          const key = `${kind} ${name}`;
          const total = totals.get(key) ?? { kind, name, count: 0, time_ns: 0, longest: [-1, 0, 0] };
          totals.set(key, total);
          total.count += calls;
          if (end - start > total.longest[0]) total.longest = [end - start, start, rank.rank];
          if (!stack) total.time_ns += end - start;
          else if (!stays.get(`${stack.thread} ${name}`)?.spans.push([start, end]))
            stays.set(`${stack.thread} ${name}`, { total, spans: [[start, end]] });
        });
      }
      for (const { total, spans } of stays.values()) total.time_ns += union(spans);
    }
    return Promise.resolve([...totals.values()].sort((a, b) => b.time_ns - a.time_ns));
  }

  find(ranks: number[], wanted: Wanted, from: Position, isBackward: boolean): Promise<Found | null> {
    const isNamed = "text" in wanted ? matcher(this, wanted.text) : undefined;
    const correlation = "launch" in wanted ? wanted.launch : "work" in wanted ? wanted.work : undefined;
    const mayHave = (lane: EventLane) =>
      "launch" in wanted ? isLaunch(lane) : "text" in wanted || lane.isOnGpu;
    const isBefore = (a: Position, b: Position) =>
      (a.start - b.start || a.rank - b.rank || a.lane - b.lane) * (isBackward ? -1 : 1) < 0;
    let found = null as Found | null;
    for (const own of ranks.flatMap((it) => this.rank(it) ?? [])) {
      const { rank } = own;
      const [first, last] = isBackward
        ? [found?.start ?? -Infinity, from.start]
        : [from.start, found?.start ?? Infinity];
      const segments = this.segments({ rank, isOpen: true }, first, last);
      for (const { lane } of namedLanes(own).filter(mayHave)) {
        eachSlice(segments, lane, (slices, row, start, end) => {
          const name = slices.names[row] ?? 0;
          if (slices.folded[row] !== 0 || !(isNamed?.(name) ?? slices.correlations[row] === correlation))
            return;
          const here = { rank, lane, start };
          if (isBefore(from, here) && (!found || isBefore(here, found)))
            found = { ...here, end, name: this.string(name) };
        });
      }
    }
    return Promise.resolve(found);
  }

  holderOfPath(from: number, to: number): Promise<number | null> {
    const holders = this.content.report.ranks.map(({ rank, critical_path_ns }) => ({
      rank,
      whole: critical_path_ns ?? 0,
    }));
    let [best, most, left]: [number | null, number, number] = [null, 0, to - from];
    for (const { rank, whole } of holders.sort((a, b) => b.whole - a.whole)) {
      if (Math.min(whole, left) <= most) break;
      let own = 0;
      for (const lane of [HOST_PATH, GPU_PATH]) {
        eachSlice(this.segments({ rank, isOpen: false }, from, to), lane, (slices, row, start, end) => {
          own += (Math.min(end, to) - Math.max(start, from)) * (slices.shares[row] ?? 0);
        });
      }
      if (own > most) [best, most] = [rank, own];
      left -= own;
    }
    return Promise.resolve(best);
  }
}

/** A thread's top function is on one of its other lanes too. */
function namedLanes(rank: Rank): EventLane[] {
  return eventLanes(rank).filter((lane) => !lane.stack?.isTop);
}

/** How much time some spans cover between them. */
function union(spans: [number, number][]): number {
  let [length, until] = [0, -Infinity];
  for (const [start, end] of spans.sort((a, b) => a[0] - b[0])) {
    length += Math.max(end - Math.max(start, until), 0);
    until = Math.max(until, end);
  }
  return length;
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
