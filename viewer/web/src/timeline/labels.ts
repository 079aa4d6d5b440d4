// The column of names beside the timeline.

import { el } from "../dom";
import type { Row } from "./rows";
import type { Scene } from "./scene";

export function labels(scene: Scene, toggle: (rank: number) => void): HTMLElement[] {
  const { findings } = scene.run.content.report;
  const finding = findings[(scene.view.finding ?? 0) - 1];
  // With no finding chosen, the first one's ranks are still worth pointing out.
  const causes = finding?.worst ? [finding.worst.rank] : (finding?.ranks ?? scene.run.blamed());
  const areAll = !finding && causes.length === scene.run.content.ranks_captured;
  const label = (row: Row) => {
    const style = { top: `${row.y}px`, height: `${row.height}px`, lineHeight: `${row.height}px` };
    if (row.type !== "rank")
      return el("div", { className: `label ${row.type}`, style, title: row.label }, row.label);
    const { rank } = row.rank;
    const hasWaiters = (finding?.worst?.waiting.length ?? 0) > 0;
    const isCause = !areAll && causes.includes(rank);
    return el(
      "button",
      {
        className: "label rank",
        style,
        ariaExpanded: String(scene.view.open.has(rank)),
        onclick: () => toggle(rank),
      },
      row.label,
      isCause && el("span", "badge late", hasWaiters ? "late" : "cause"),
      !isCause && finding?.worst?.waiting.includes(rank) && el("span", "badge waits", "waits"),
      row.gpu.length > 0 &&
        el("span", { className: "halves", style: { lineHeight: `${row.height / 2 - 1}px` } }, "CPU\nGPU"),
    );
  };
  return scene.visible.filter((row) => row.label).map(label);
}
