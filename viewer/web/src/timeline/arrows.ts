// Arrows for messages, from a launch to its GPU work, and from a late rank to the one that waits.

import { type EventLane, eventLanes, eventLane, isLaunch, isMessagePassing } from "../data/lanes";
import { type Found, eachSlice } from "../data/run";
import { type Hue, colour } from "../theme";
import { clamp } from "../words";
import type { Hit, Scene } from "./scene";

/** More of one sort than this would hide the events, and only the selected event's are drawn. */
const MAX_ARROWS = 160;
/** Arrows whose ends are within this many pixels of each other are drawn as one. */
const APART = 5;

interface End {
  rank: number;
  time: number;
  has: (lane: EventLane) => boolean;
  isOnGpu: boolean;
}

type Arrow = [from: End, to: End];

/** `partner` is the other end of the selected event's launch. Returns whether some were left out for being too many. */
export function paintArrows(
  context: CanvasRenderingContext2D,
  scene: Scene,
  selected: Hit | undefined,
  partner: Found | null,
): boolean {
  const isOwn = (end: End) =>
    end.rank === selected?.rank.rank &&
    end.has(selected.lane) &&
    end.time >= selected.slice.start &&
    end.time <= selected.slice.end;
  let isCrowded = false;
  for (const sort of [messages, launches]) {
    const all = scene.view.arrows ? sort(scene, scene.view.from, scene.view.to) : [];
    isCrowded ||= all === null;
    context.globalAlpha = 0.4;
    // A hundred launches in a few pixels would add up to a black beam.
    const place = (arrow: Arrow) =>
      arrow.map(({ rank, time }) => `${rank} ${Math.round(scene.x(time) / APART)}`).join();
    const distinct = new Map(all?.map((arrow) => [place(arrow), arrow]));
    for (const arrow of distinct.values()) paint(context, scene, arrow, "text", 1);
    context.globalAlpha = 1;
  }
  const near = selected ? messages(scene, selected.slice.start, selected.slice.end, selected) : [];
  for (const arrow of near?.filter((it) => it.some(isOwn)) ?? []) paint(context, scene, arrow, "text", 2);
  if (selected && partner) {
    const [own, other] = [{ ...selected.slice, lane: selected.lane.lane }, partner].map(({ lane, start }) => {
      const isOnGpu = eventLane(selected.rank, lane)?.isOnGpu ?? false;
      return { rank: partner.rank, time: start, has: (it: EventLane) => it.lane === lane, isOnGpu };
    }) as Arrow;
    paint(context, scene, own.isOnGpu ? [other, own] : [own, other], "text", 2);
  }
  for (const { peer, end } of selected ? scene.waitsIn(selected) : []) {
    if (!selected || peer === null) continue;
    const { isOnGpu } = selected.lane;
    const has = (lane: EventLane) => lane.isCommunication && lane.isOnGpu === isOnGpu;
    const waiter = {
      rank: selected.rank.rank,
      time: end,
      has: (it: EventLane) => it.lane === selected.lane.lane,
      isOnGpu,
    };
    paint(context, scene, [{ rank: peer, time: end, has, isOnGpu }, waiter], "caused", 2);
  }
  return isCrowded;
}

/** `null` if there are too many. With `own`, only those of that event's rank count. */
function messages(scene: Scene, from: number, to: number, own?: Hit): Arrow[] | null {
  const arrows: Arrow[] = [];
  const endOn = (rank: number, time: number): End => {
    // A rank with no MPI calls got its messages through NCCL.
    const isOnGpu = !scene.run.rank(rank)?.tracks.some(([kind]) => isMessagePassing(kind));
    return { rank, time, has: (lane) => lane.isCommunication && lane.isOnGpu === isOnGpu, isOnGpu };
  };
  for (const { rank } of scene.shown()) {
    let seenUntil = -Infinity;
    for (const segment of scene.between(rank, from, to)) {
      if (!segment.chunk.header.has_messages && !own) return null;
      for (const { sender, sent, received } of segment.chunk.messages) {
        if (sent > segment.to) break;
        const isWanted = !own || own.rank.rank === rank || own.rank.rank === sender;
        if (received < segment.from || sent <= seenUntil || !isWanted) continue;
        if (arrows.push([endOn(sender, sent), endOn(rank, received)]) > MAX_ARROWS) return null;
      }
      seenUntil = segment.to;
    }
  }
  return arrows;
}

function launches(scene: Scene, from: number, to: number): Arrow[] | null {
  const arrows: Arrow[] = [];
  for (const { rank, isOpen } of scene.shown()) {
    const lanes = isOpen ? [scene.run.rank(rank) ?? []].flat().flatMap(eventLanes) : [];
    const [calls, work] = [new Map<number, End>(), new Array<[number, End]>()];
    const gather = (lane: EventLane) => {
      const has = (it: EventLane) => it.lane === lane.lane;
      eachSlice(scene.between(rank, from, to), lane.lane, (slices, row, time) => {
        const correlation = slices.correlations[row] ?? 0;
        if (correlation === 0) return;
        if (!lane.isOnGpu && !calls.has(correlation))
          calls.set(correlation, { rank, time, has, isOnGpu: false });
        if (lane.isOnGpu && work.length <= MAX_ARROWS)
          work.push([correlation, { rank, time, has, isOnGpu: true }]);
      });
    };
    for (const lane of lanes.filter((it) => it.isOnGpu)) gather(lane);
    if (arrows.length + work.length > MAX_ARROWS) return null;
    for (const lane of work.length > 0 ? lanes.filter(isLaunch) : []) gather(lane);
    for (const [correlation, end] of work) {
      const call = calls.get(correlation);
      if (call) arrows.push([call, end]);
    }
  }
  return arrows;
}

function paint(context: CanvasRenderingContext2D, scene: Scene, arrow: Arrow, hue: Hue, width: number): void {
  const [source, target] = arrow.map(({ rank, has, isOnGpu }) => scene.band(rank, has, isOnGpu));
  if (!source || !target) return;
  // Near the edges that face each other, so that it does not strike the names out.
  const side = 0.4 * Math.sign(target[0] - source[0]);
  // A canvas draws nothing that is millions of pixels long.
  const x = (time: number) => clamp(scene.x(time), -20 * scene.width, 20 * scene.width);
  const from = { x: x(arrow[0].time), y: source[0] + source[1] * (0.5 + side) };
  const to = { x: x(arrow[1].time), y: target[0] + target[1] * (0.5 - side) };
  const angle = Math.atan2(to.y - from.y, to.x - from.x);
  Object.assign(context, { strokeStyle: colour(hue), fillStyle: colour(hue), lineWidth: width });
  context.beginPath();
  context.moveTo(from.x, from.y);
  context.lineTo(to.x, to.y);
  context.stroke();
  context.beginPath();
  context.moveTo(to.x, to.y);
  for (const turn of [-0.4, 0.4]) {
    const length = 5 + 2 * width;
    context.lineTo(to.x - length * Math.cos(angle + turn), to.y - length * Math.sin(angle + turn));
  }
  context.fill();
  context.lineWidth = 1;
}
