// The time axis, and above it the whole run with the part that is in view.

import type { Content } from "../data/content";
import { fromBase64 } from "../data/packet";
import { colour } from "../theme";
import { tick } from "../words";
import type { Scene } from "./scene";

export const MAP_HEIGHT = 22;
export const AXIS_HEIGHT = 20;

/** The least of 1, 2 or 5 times a power of ten that is no less than `least`. */
export function roundStep(least: number): number {
  const power = 10 ** Math.floor(Math.log10(Math.max(least, 1)));
  return [1, 2, 5].map((it) => it * power).find((it) => it >= least) ?? 10 * power;
}

export function ticks(from: number, to: number, width: number): number[] {
  const step = roundStep(((to - from) * 90) / width);
  const first = Math.ceil(from / step);
  return Array.from({ length: Math.floor(to / step) - first + 1 }, (_, nth) => (first + nth) * step);
}

/** The distance between marks. */
export function stepOf([first = 0, second = 2 * first]: number[]): number {
  return second - first;
}

/** What the axis counts from. Far into a run, whole times would need more digits than there is room for. */
export function origin({ from, to }: { from: number; to: number }): number {
  const unit = 1000 ** Math.ceil(Math.log10(to - from) / 3);
  return from / (to - from) < 1000 ? 0 : Math.floor(from / unit) * unit;
}

/** For each of the heat map's columns, the share of all ranks' time that is waiting. */
export function waitingOverTime({ heat }: Content): number[] {
  const sums = new Array<number>(heat.columns).fill(0);
  for (const [cell, value] of fromBase64(heat.waiting.cells).entries()) {
    sums[cell % heat.columns] = (sums[cell % heat.columns] ?? 0) + value / 255 / heat.rows.length;
  }
  return sums;
}

export function paintAxis(context: CanvasRenderingContext2D, scene: Scene, waiting: number[]): void {
  const { view, width, run } = scene;
  const onMap = (time: number) =>
    ((time - run.content.from) / Math.max(run.content.to - run.content.from, 1)) * width;
  context.fillStyle = colour("page");
  context.fillRect(0, 0, width, MAP_HEIGHT);
  context.fillStyle = colour("waiting");
  for (const [column, share] of waiting.entries()) {
    const [left = 0, right = 0] = [column, column + 1].map((it) => Math.round((it * width) / waiting.length));
    context.fillRect(left, MAP_HEIGHT, right - left, -share * MAP_HEIGHT);
  }
  Object.assign(context, { strokeStyle: colour("accent"), lineWidth: 2 });
  context.strokeRect(
    onMap(view.from) + 1,
    1,
    Math.max(onMap(view.to) - onMap(view.from) - 2, 1),
    MAP_HEIGHT - 2,
  );

  const zero = origin(view);
  context.fillStyle = colour("faint");
  const marks = ticks(view.from, view.to, width);
  for (const time of marks) {
    const x = Math.round(scene.x(time));
    const label = `${zero ? "+" : ""}${tick(time - zero, view.to - zero, stepOf(marks))}`;
    context.fillRect(x, MAP_HEIGHT + 6, 1, AXIS_HEIGHT - 6);
    if (x + 4 + context.measureText(label).width < width)
      context.fillText(label, x + 4, MAP_HEIGHT + AXIS_HEIGHT / 2 + 1);
  }
}
