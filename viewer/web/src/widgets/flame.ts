// A flame graph, with callers above what they call.

import type { Flame, Pair } from "../data/content";
import { el, onWidth, surface } from "../dom";
import { recall, remember } from "../memory";
import { type Pixel, css, ink } from "../theme";
import { clamp, fitted } from "../words";
import { explorable } from "./explore";

const ROW = 19;
/** A frame that is narrower than this many pixels is not drawn. */
const NARROWEST = 3;
/** Below the frame that is zoomed to. Python's imports go hundreds deep. */
const MOST_ROWS = 32;

export interface Frame {
  depth: number;
  name: string;
  place: string;
  times: Pair;
  caller: Frame | undefined;
  /** Along the side that gives the widths. */
  start: number;
  end: number;
}

export interface Look {
  /** What the root says. */
  title: string;
  /** Whose time the widths are. */
  side: 0 | 1;
  colour: (frame: Frame) => Pixel;
  figures: (frame: Frame) => string[];
}

function layOut(flame: Flame, side: 0 | 1): Frame[] {
  const [next, callers] = [[0], new Array<Frame>()];
  return flame.map(([depth, name, place, times]) => {
    const start = next[depth] ?? 0;
    [next[depth], next[depth + 1]] = [start + times[side], start];
    return (callers[depth] = {
      depth,
      name,
      place,
      times,
      caller: callers[depth - 1],
      start,
      end: start + times[side],
    });
  });
}

export function flameGraph(flame: Flame, look: Look): HTMLElement {
  const [frames, canvas] = [layOut(flame, look.side), el("canvas")];
  const [element, key] = [el("div", "flame", canvas), `flame ${look.title}`];
  let [focus, shown] = [frames[Number(recall(key) ?? 0)], new Array<Frame>()];
  const x = (time: number) => {
    const { start = 0, end = 1 } = focus ?? {};
    return clamp((time - start) / (end - start), 0, 1) * element.clientWidth;
  };
  const draw = () => {
    shown = frames.filter(
      (it) => x(it.end) - x(it.start) >= NARROWEST && it.depth < (focus?.depth ?? 0) + MOST_ROWS,
    );
    const context = surface(
      canvas,
      element.clientWidth,
      ROW * (1 + Math.max(0, ...shown.map((it) => it.depth))),
    );
    for (const frame of shown) {
      const [left, room, own] = [x(frame.start), x(frame.end) - x(frame.start), look.colour(frame)];
      context.fillStyle = css(own);
      context.fillRect(left, frame.depth * ROW, room - 1, ROW - 1);
      const letters = Math.floor((room - 8) / 6.3);
      context.fillStyle = ink(own);
      const label = fitted(frame.caller ? frame.name : look.title, letters);
      if (letters >= 4) context.fillText(label, left + 4, (frame.depth + 0.5) * ROW, room - 8);
    }
  };
  explorable<Frame>(canvas, {
    label: `A flame graph of ${look.title}`,
    at: (left, top) =>
      shown.find((it) => it.depth === Math.floor(top / ROW) && x(it.start) <= left && left < x(it.end)),
    place: (frame) => [(x(frame.start) + x(frame.end)) / 2, (frame.depth + 0.5) * ROW],
    first: () => focus,
    beside: (frame, across, down) => {
      if (down < 0) return frame.caller;
      if (down > 0)
        return shown
          .filter((it) => it.caller === frame)
          .sort((a, b) => b.end - b.start - (a.end - a.start))[0];
      const level = shown.filter((it) => it.depth === frame.depth);
      return level[level.indexOf(frame) + across];
    },
    tip: (frame) => [frame.name, frame.place, ...look.figures(frame)].filter(Boolean),
    open: (frame) => {
      remember(key, frames.indexOf((focus = frame)));
      draw();
    },
  });
  onWidth(element, draw);
  return element;
}
