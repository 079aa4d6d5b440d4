// What lies below and above the slices' colours: grid, names, counters, missing data and selections.

import { type EventLane, GPU_PATH, HOST_PATH } from "../data/lanes";
import { eachSlice } from "../data/run";
import { colour, ink, pixel } from "../theme";
import { clamp, duration, fitted } from "../words";
import { ticks } from "./axis";
import { colourer } from "./raster";
import { COUNTERS, type Row } from "./rows";
import type { Hit, Scene } from "./scene";

/** About, in the canvas's font. Measuring each name would cost more than drawing it. */
const LETTER_PIXELS = 6.3;

const GAP_CAUSES: Partial<Record<string, string>> = {
  uncaptured: "outside the capture window",
  other_tool: "another tool had CUPTI",
  size_budget: "size budget spent",
};

export function paintBackground(context: CanvasRenderingContext2D, scene: Scene): void {
  context.fillStyle = colour("page");
  for (const row of scene.visible) {
    if (row.type === "node") context.fillRect(0, row.y - scene.scroll, scene.width, row.height - 1);
  }
  context.fillStyle = colour("line");
  for (const time of ticks(scene.view.from, scene.view.to, scene.width)) {
    context.fillRect(
      Math.round(scene.x(time)),
      0,
      1,
      Math.min(scene.height, scene.rows.height - scene.scroll),
    );
  }
}

export function paintForeground(context: CanvasRenderingContext2D, scene: Scene): void {
  for (const row of scene.visible) {
    if (row.type === "lanes") for (const lane of row.lanes) paintNames(context, scene, row, lane);
    if (row.type === "counter") paintCounter(context, scene, row);
    if (row.type === "rank" || row.type === "lanes") paintGaps(context, scene, row);
  }
}

function paintNames(context: CanvasRenderingContext2D, scene: Scene, row: Row, lane: EventLane): void {
  const [top, height] = scene.bandOf(row, lane.isOnGpu);
  const [colourOf, least] = [colourer(scene, lane, true), 5 * scene.nsPerPixel];
  eachSlice(scene.segments(row.rank.rank), lane.lane, (slices, at, start, end) => {
    if (end - start < least || slices.folded[at] !== 0) return;
    const [left, right] = [Math.max(scene.x(start), -1), Math.min(scene.x(end), scene.width)];
    context.fillStyle = colour("surface");
    context.fillRect(Math.floor(left), top, 1, height);
    const letters = Math.floor((right - left - 6) / LETTER_PIXELS);
    if (letters < 4) return;
    const slice = slices.slice(at);
    const isInWait = ({ start, end }: typeof slice) =>
      scene.x(start) <= left + 10 && scene.x(end) >= left + 30;
    const isOnWait = !scene.isMatch && scene.waitsIn({ rank: row.rank, lane, slice }).some(isInWait);
    const isFaded = scene.view.path && !isOnPath(scene, row, lane, scene.time(left + 10));
    context.fillStyle = isFaded ? colour("text") : ink(isOnWait ? pixel("waiting") : colourOf(slice.name));
    const shown = fitted(scene.run.string(slice.name), letters);
    context.fillText(shown, left + 4, top + height / 2 + 0.5, right - left - 6);
  });
}

function isOnPath(scene: Scene, { rank }: Row, { isOnGpu }: EventLane, time: number): boolean {
  let isFound = false;
  eachSlice(scene.between(rank.rank, time, time), isOnGpu ? GPU_PATH : HOST_PATH, () => (isFound = true));
  return isFound;
}

/** A counter's readings in view, each of which holds until the next. */
export function readings(
  scene: Scene,
  row: Row & { type: "counter" },
): [time: number, value: number | null][] {
  return scene.segments(row.rank.rank).flatMap(({ chunk, from, to }) => {
    const { times = [], values = [] } = chunk.header.counters.find((it) => it.device === row.device) ?? {};
    const own = times.flatMap((time, nth): [number, number | null][] => {
      const isInView = time <= to && (times[nth + 1] ?? time) >= from;
      return isInView ? [[Math.max(time, from), values[row.counter]?.[nth] ?? null]] : [];
    });
    return own.length > 0 ? [...own, [Math.min(to, times.at(-1) ?? to), null]] : [];
  });
}

function paintCounter(context: CanvasRenderingContext2D, scene: Scene, row: Row & { type: "counter" }): void {
  const [counter, points] = [COUNTERS[row.counter], readings(scene, row)];
  const values = points.flatMap(([, value]) => value ?? []);
  if (!counter || values.length === 0) return;
  const [least, most] = [Math.min(...values), Math.max(...values)];
  const limit = scene.run.content.gpus.find((it) => it.device === row.device)?.properties[counter.limit];
  const [[top, height], scale] = [scene.bandOf(row, true), Math.max(most, counter.least, limit ?? 0)];
  context.fillStyle = colour("useful");
  for (const [nth, [time, value]] of points.entries()) {
    const [left, right] = [Math.round(scene.x(time)), Math.round(scene.x(points[nth + 1]?.[0] ?? time))];
    if (value !== null)
      context.fillRect(left, top + height, right - left, -Math.max(1, (height * value) / scale));
  }
  context.fillStyle = colour("text");
  const range = least === most ? counter.write(most) : `${counter.write(least)} to ${counter.write(most)}`;
  context.fillText(range, 4, top + height / 2 + 0.5);
}

/** Without this, a stretch that was not recorded would look like one in which nothing happened. */
function paintGaps(
  context: CanvasRenderingContext2D,
  scene: Scene,
  row: Row & { type: "rank" | "lanes" },
): void {
  for (const [start, end, cause, isOfGpu] of row.rank.gaps) {
    const isSpared = row.type === "lanes" && !row.lanes.some((it) => it.isOnGpu || it.kind === "cuda_api");
    const isInView = end >= scene.view.from && start <= scene.view.to;
    if (!isInView || (isOfGpu && (isSpared || (row.type === "rank" && row.gpu.length === 0)))) continue;
    const [top, height] = isOfGpu ? scene.bandOf(row, true) : [row.y - scene.scroll + 1, row.height - 2];
    const left = Math.max(scene.x(start), 0);
    const width = Math.max(Math.min(scene.x(end), scene.width) - left, 2);
    Object.assign(context, { globalAlpha: 0.8, fillStyle: colour("page"), strokeStyle: colour("faint") });
    context.fillRect(left, top, width, height);
    context.setLineDash([2, 2]);
    context.strokeRect(left + 0.5, top + 0.5, width - 1, height - 1);
    context.setLineDash([]);
    Object.assign(context, { globalAlpha: 1, fillStyle: colour("faint") });
    const words = `no data: ${GAP_CAUSES[cause] ?? "events were lost"}`;
    if (width > words.length * LETTER_PIXELS) context.fillText(words, left + 4, top + height / 2 + 0.5);
  }
}

/** The finding's instance, the selected span and the selected event. */
export function paintMarks(context: CanvasRenderingContext2D, scene: Scene, selected: Hit | undefined): void {
  const { span, finding } = scene.view;
  const x = (time: number) => Math.round(clamp(scene.x(time), -5, scene.width + 5));
  const worst = scene.run.content.report.findings[(finding ?? 0) - 1]?.worst;
  context.fillStyle = colour("caused");
  for (const time of worst ? [worst.start_ns, worst.end_ns] : []) {
    const bottom = Math.min(scene.height, scene.rows.height - scene.scroll);
    for (let y = 0; y < bottom; y += 8) context.fillRect(x(time), y, 1, 5);
  }
  if (worst && scene.scroll === 0) {
    // In the first node's row, which is otherwise empty.
    const [left, right] = [Math.max(x(worst.start_ns), 0), Math.min(x(worst.end_ns), scene.width)];
    const words = `${worst.waiting.length > 0 ? "worst wait" : "longest"}: ${duration(worst.end_ns - worst.start_ns)}`;
    if (right - left > words.length * LETTER_PIXELS) {
      context.textAlign = "center";
      context.fillText(words, (left + right) / 2, 8);
      context.textAlign = "left";
    }
  }
  if (span) {
    const ranks = new Set(span.ranks);
    Object.assign(context, { globalAlpha: 0.22, fillStyle: colour("accent") });
    for (const row of scene.visible.filter((it) => it.type !== "node" && ranks.has(it.rank.rank))) {
      context.fillRect(
        x(span.from),
        row.y - scene.scroll,
        Math.max(1, x(span.to) - x(span.from)),
        row.height,
      );
    }
    context.globalAlpha = 1;
  }
  const band =
    selected && scene.band(selected.rank.rank, (it) => it.lane === selected.lane.lane, selected.lane.isOnGpu);
  if (band) {
    const [left, right] = [x(selected.slice.start), x(selected.slice.end)];
    Object.assign(context, { lineWidth: 2, strokeStyle: colour("text") });
    context.strokeRect(left - 1, band[0] - 1, right - left + 2, band[1] + 2);
    context.lineWidth = 1;
  }
}
