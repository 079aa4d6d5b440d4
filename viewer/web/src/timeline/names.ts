// The names on the slices.

import { type EventLane, GPU_PATH, HOST_PATH } from "../data/lanes";
import { eachSlice } from "../data/run";
import { type Pixel, colour, ink, pixel } from "../theme";
import { fitted, percent } from "../words";
import { Cover } from "./cover";
import { colourer } from "./raster";
import type { Row } from "./rows";
import type { Scene } from "./scene";

/** About, in the canvas's font. Measuring each name would cost more than drawing it. */
export const LETTER_PIXELS = 6.3;
const LEAST_LETTERS = 4;
const LEAST_HEIGHT = 12;
/** Where no stretch is wide enough for its name, a function with this share of the time in view is named for all. */
const MOSTLY = 0.4;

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

/** In a rank's own row, where its calls leave room. */
export function paintTopFunctions(
  context: CanvasRenderingContext2D,
  scene: Scene,
  row: Row & { type: "rank" },
): void {
  const { top: lane, rank } = row;
  if (!lane || scene.bandOf(row, false)[1] < LEAST_HEIGHT) return;
  const [calls, functions, colourOf] = [new Cover(scene), new Cover(scene), colourer(scene, lane, true)];
  for (const { lane } of row.host) calls.addLane(rank.rank, lane, () => 0);
  functions.addLane(rank.rank, lane.lane, (name) => name);
  const nameAt = (x: number) =>
    (calls.shares[x] ?? 1) < 0.5 && functions.shares[x] ? (functions.marks[x] ?? 0) : 0;
  const widths = new Map<number, number>();
  let isAnyNamed = false;
  for (let left = 0, right = 1; left < scene.width; left = right++) {
    const name = nameAt(left);
    while (right < scene.width && nameAt(right) === name) right++;
    if (name === 0) continue;
    widths.set(name, (widths.get(name) ?? 0) + right - left);
    // A name that is cut to a stump says less than the one for all.
    if (lettersIn(right - left) < Math.min(scene.run.string(name).length, 3 * LEAST_LETTERS)) continue;
    write(context, scene, { row, lane, left, right, ground: colourOf(name) }, scene.run.string(name));
    isAnyNamed = true;
  }
  const [name = 0, width = 0] = [...widths].sort((a, b) => b[1] - a[1])[0] ?? [];
  if (isAnyNamed || width < MOSTLY * scene.width) return;
  const words = `${fitted(scene.run.string(name), lettersIn(scene.width) - 16)}, about ${percent(width / scene.width)}`;
  const [[top, height], right] = [scene.bandOf(row, false), context.measureText(words).width + 8];
  context.fillStyle = colour("surface");
  context.fillRect(2, top + height / 2 - 6, right - 2, 13);
  context.fillStyle = colour("text");
  context.fillText(words, 5, top + height / 2 + 0.5);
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
