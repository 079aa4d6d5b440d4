// The names on the slices.

import { type EventLane, GPU_PATH, HOST_PATH } from "../data/lanes";
import { eachSlice } from "../data/run";
import { type Pixel, colour, css, ink, pixel } from "../theme";
import { fitted } from "../words";
import { Cover } from "./cover";
import { colourer } from "./raster";
import type { Row } from "./rows";
import type { Scene } from "./scene";

/** About, in the canvas's font. Measuring each name would cost more than drawing it. */
export const LETTER_PIXELS = 6.3;
const LEAST_LETTERS = 4;
const LEAST_HEIGHT = 12;
/** Where no stretch is wide enough for its name, a function with this share of the time in view is named for all. */
const MOSTLY = 0.5;
/** It cuts up whatever a thread runs, so it is named only if it leaves that little of the view. */
const NO_CORE = "[no core]";

export function paintNames(context: CanvasRenderingContext2D, scene: Scene, row: Row, lane: EventLane): void {
  const [top, height] = scene.bandOf(row, lane.isOnGpu);
  if (height < LEAST_HEIGHT) return;
  const [colourOf, least] = [colourer(scene, lane, row.type === "lanes"), 5 * scene.nsPerPixel];
  eachSlice(scene.segments(row.rank.rank), lane.lane, (slices, at, start, end) => {
    if (end - start < least || slices.folded[at] !== 0) return;
    const [left, right] = [Math.max(scene.x(start), -1), Math.min(scene.x(end), scene.width)];
    context.fillStyle = colour("surface");
    if (row.type === "lanes") context.fillRect(Math.floor(left), top, 1, height);
    if (lettersIn(right - left) < LEAST_LETTERS) return;
    const slice = slices.slice(at);
    const isInWait = ({ start, end }: typeof slice) =>
      scene.x(start) <= left + 10 && scene.x(end) >= left + 30;
    const isOnWait = !scene.isMatch && scene.waitsIn({ rank: row.rank, lane, slice }).some(isInWait);
    const ground = isOnWait ? pixel("waiting") : colourOf(slice.name);
    write(context, scene, { row, lane, left, right, ground }, scene.run.string(slice.name));
  });
}

/** A lane of functions: each that is wide enough, or else the one that has most of the view. In a rank's own row, only where its calls leave room. */
export function paintFunctions(
  context: CanvasRenderingContext2D,
  scene: Scene,
  row: Row,
  lane: EventLane,
): void {
  const [{ rank }, [top, height]] = [row, scene.bandOf(row, false)];
  if (height < LEAST_HEIGHT) return;
  const [calls, functions, colourOf] = [new Cover(scene), new Cover(scene), colourer(scene, lane, true)];
  for (const { lane } of row.type === "rank" ? row.host : []) calls.addLane(rank.rank, lane, () => 0);
  functions.addLane(rank.rank, lane.lane, (name) => name);
  const nameAt = (x: number) =>
    (calls.shares[x] ?? 1) < 0.5 && (functions.shares[x] ?? 0) > 0.3 ? (functions.marks[x] ?? 0) : 0;
  const seen = new Map<number, { first: number; width: number }>();
  const named = new Set<number>();
  for (let left = 0, right = 1; left < scene.width; left = right++) {
    const name = nameAt(left);
    while (right < scene.width && nameAt(right) === name) right++;
    if (name === 0) continue;
    const { first = left, width = 0 } = seen.get(name) ?? {};
    seen.set(name, { first, width: width + right - left });
    context.fillStyle = colour("surface");
    if (right - left >= 5 && row.type === "lanes") context.fillRect(left - 1, top, 1, height);
    if (lettersIn(right - left) < LEAST_LETTERS) continue;
    write(context, scene, { row, lane, left, right, ground: colourOf(name) }, scene.run.string(name));
    named.add(name);
  }
  const [cut] = [...seen].filter(
    ([name, { width }]) => scene.run.string(name) === NO_CORE && width < 0.8 * scene.width,
  );
  if (cut) seen.delete(cut[0]);
  const [name, { first = 0, width = 0 } = {}] = [...seen].sort((a, b) => b[1].width - a[1].width)[0] ?? [0];
  if (named.has(name) || width < MOSTLY * (scene.width - (cut?.[1].width ?? 0))) return;
  const words = `mostly ${fitted(scene.run.string(name), lettersIn(scene.width - first) - 8)}`;
  context.fillStyle = css(colourOf(name));
  context.fillRect(first, top + height / 2 - 6, context.measureText(words).width + 8, 13);
  context.fillStyle = ink(colourOf(name));
  context.fillText(words, first + 4, top + height / 2 + 0.5);
}

function lettersIn(pixels: number): number {
  return Math.floor((pixels - 6) / LETTER_PIXELS);
}

interface Place {
  row: Row;
  lane: EventLane;
  left: number;
  right: number;
  ground: Pixel;
}

function write(
  context: CanvasRenderingContext2D,
  scene: Scene,
  { row, lane, left, right, ground }: Place,
  name: string,
): void {
  const [top, height] = scene.bandOf(row, lane.isOnGpu);
  const isFaded = scene.view.path && !isOnPath(scene, row, lane, scene.time(left + 10));
  context.fillStyle = isFaded ? colour("text") : ink(ground);
  context.fillText(fitted(name, lettersIn(right - left)), left + 4, top + height / 2 + 0.5, right - left - 6);
}

function isOnPath(scene: Scene, { rank }: Row, { isOnGpu }: EventLane, time: number): boolean {
  let isFound = false;
  eachSlice(scene.between(rank.rank, time, time), isOnGpu ? GPU_PATH : HOST_PATH, () => (isFound = true));
  return isFound;
}
