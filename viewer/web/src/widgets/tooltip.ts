// The one tooltip.

import { el, fill } from "../dom";

const tip = el("div", { className: "tooltip", role: "tooltip", ariaLive: "polite" });

/** Beside a point of the window. The first line is the title. With no lines it hides. */
export function showTip({ clientX, clientY }: { clientX: number; clientY: number }, lines: string[]): void {
  if (lines.length === 0) return hideTip();
  fill(tip, ...lines.slice(0, 8).map((line, nth) => el("div", nth === 0 ? "title" : "", line)));
  Object.assign(tip.style, { left: "0", top: `${scrollY}px` });
  document.body.append(tip);
  const place = (at: number, size: number, room: number) =>
    Math.max(0, at + 14 + size > room ? at - 10 - size : at + 14);
  const { clientWidth, clientHeight } = document.documentElement;
  const [left, top] = [
    place(clientX, tip.offsetWidth, clientWidth),
    place(clientY, tip.offsetHeight, clientHeight),
  ];
  Object.assign(tip.style, { left: `${left}px`, top: `${top + scrollY}px` });
}

export function hideTip(): void {
  tip.remove();
}

// A finger never leaves anything, so its tip stays until the next touch.
addEventListener("pointerdown", (event) => (event.pointerType === "touch" ? hideTip() : undefined), true);
