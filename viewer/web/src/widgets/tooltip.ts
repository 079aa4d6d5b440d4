// The one tooltip, which follows the pointer.

import { el, fill } from "../dom";

const tip = el("div", { className: "tooltip", role: "tooltip" });

/** The first line is the title. With no lines it hides. */
export function showTip({ clientX, clientY }: MouseEvent, lines: string[]): void {
  if (lines.length === 0) return hideTip();
  fill(tip, ...lines.slice(0, 8).map((line, nth) => el("div", nth === 0 ? "title" : "", line)));
  document.body.append(tip);
  const place = (at: number, size: number, room: number) =>
    `${Math.max(0, at + 14 + size > room ? at - 10 - size : at + 14)}px`;
  tip.style.left = place(clientX, tip.offsetWidth, innerWidth);
  tip.style.top = place(clientY, tip.offsetHeight, innerHeight);
}

export function hideTip(): void {
  tip.remove();
}

export function withTip(element: HTMLElement, lines: (event: MouseEvent) => string[]): void {
  element.onpointermove = (event) => showTip(event, lines(event));
  element.onpointerleave = hideTip;
}
