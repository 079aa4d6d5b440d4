// The column of names beside the timeline.

import { el } from "../dom";
import type { Row } from "./rows";
import type { Scene } from "./scene";

export function labels(scene: Scene, toggle: (rank: number) => void): HTMLElement[] {
  const finding = scene.run.content.report.findings[(scene.view.finding ?? 0) - 1];
  const label = (row: Row) => {
    const style = { top: `${row.y}px`, height: `${row.height}px`, lineHeight: `${row.height}px` };
    if (row.type !== "rank")
      return el("div", { className: `label ${row.type}`, style, title: row.label }, row.label);
    const { rank } = row.rank;
    const hasWaiters = (finding?.worst?.waiting.length ?? 0) > 0;
    const isCause = finding?.worst ? finding.worst.rank === rank : finding?.ranks.includes(rank);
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
      row.gpu.length > 0 && el("span", "halves", "CPU\nGPU"),
    );
  };
  return scene.visible.filter((row) => row.label).map(label);
}
