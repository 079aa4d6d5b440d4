// The column of names beside the timeline.

import { el } from "../dom";
import type { Controls } from "./controls";
import { badgeOf } from "./finding";
import type { Row } from "./rows";
import type { Scene } from "./scene";

export function labels(timeline: Controls, scene: Scene): HTMLElement[] {
  const label = (row: Row) => {
    const style = { top: `${row.y}px`, height: `${row.height}px`, lineHeight: `${row.height}px` };
    const opener = (name: string, isOpen: boolean, onclick: () => void) =>
      el(
        "button",
        {
          className: `label opens ${row.type}`,
          name,
          style,
          title: row.label,
          ariaExpanded: String(isOpen),
          onclick,
        },
        row.label,
      );
    if (row.type === "lanes" && row.stack) {
      const { key, isOpen } = row.stack;
      return opener(key, isOpen, () => timeline.change({ flipped: toggled(timeline.view.flipped, key) }));
    }
    if (row.type !== "rank")
      return el("div", { className: `label ${row.type}`, style, title: row.label }, row.label);
    const { rank } = row.rank;
    const element = opener(`${rank}`, scene.view.open.has(rank), () =>
      timeline.change({ open: toggled(timeline.view.open, rank) }),
    );
    const badge = badgeOf(scene.run, scene.view.finding, rank);
    if (badge) element.append(el("span", `badge ${badge}`, badge));
    if (row.gpu.length > 0)
      element.append(
        el("span", { className: "halves", style: { lineHeight: `${row.height / 2 - 1}px` } }, "CPU\nGPU"),
      );
    return element;
  };
  return scene.visible.filter((row) => row.label).map(label);
}

function toggled<Item>(items: Set<Item>, item: Item): Set<Item> {
  const copy = new Set(items);
  if (!copy.delete(item)) copy.add(item);
  return copy;
}
