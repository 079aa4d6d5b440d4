// What lies below and above the slices' colours: grid, names, counters, missing data and selections.

import { colour } from "../theme";
import { clamp, duration } from "../words";
import { ticks } from "./axis";
import { paintCounter } from "./counters";
import { instanceName } from "./finding";
import { LETTER_PIXELS, paintFunctions, paintNames } from "./names";
import type { Row } from "./rows";
import type { Hit, Scene } from "./scene";

const GAP_CAUSES: Partial<Record<string, string>> = {
  uncaptured: "outside the capture window",
  other_tool: "another tool had CUPTI",
  size_budget: "size budget spent",
  thinned: "judged, and not kept",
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
    if (row.type === "lanes")
      for (const lane of row.lanes) (lane.stack ? paintFunctions : paintNames)(context, scene, row, lane);
    if (row.type === "rank") for (const lane of row.host) paintNames(context, scene, row, lane);
    if (row.type === "rank" && row.top) paintFunctions(context, scene, row, row.top);
    if (row.type === "counter") paintCounter(context, scene, row);
    if (row.type === "rank" || row.type === "lanes") paintGaps(context, scene, row);
  }
}

/** Without this, a stretch that was not recorded would look like one in which nothing happened. */
function paintGaps(
  context: CanvasRenderingContext2D,
  scene: Scene,
  row: Row & { type: "rank" | "lanes" },
): void {
  for (const [start, end, cause, isOfGpu] of row.rank.gaps) {
    // Samples go on while events are lost.
    if (row.type === "lanes" && row.lanes[0]?.stack && cause !== "size_budget" && cause !== "thinned")
      continue;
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
  const chosen = scene.run.content.report.findings[(finding ?? 0) - 1];
  const worst = chosen?.worst;
  context.fillStyle = colour("caused");
  for (const time of worst ? [worst.start_ns, worst.end_ns] : []) {
    const bottom = Math.min(scene.height, scene.rows.height - scene.scroll);
    for (let y = 0; y < bottom; y += 8) context.fillRect(x(time), y, 1, 5);
  }
  if (worst && scene.scroll === 0) {
    // In the first node's row, which is otherwise empty.
    const [left, right] = [Math.max(x(worst.start_ns), 0), Math.min(x(worst.end_ns), scene.width)];
    const words = `${instanceName(chosen)}: ${duration(worst.end_ns - worst.start_ns)}`;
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
