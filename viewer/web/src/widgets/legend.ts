// What colours mean.

import { el } from "../dom";
import type { Hue } from "../theme";

export function legend(meanings: [Hue, string][]): HTMLElement {
  const entry = ([hue, meaning]: [Hue, string]) =>
    el("span", "", el("i", { className: hue, style: { backgroundColor: `var(--${hue})` } }), meaning);
  return el("div", "legend", ...meanings.map(entry));
}
