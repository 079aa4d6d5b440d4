// The frame around each chart and table.

import { type Child, el } from "../dom";

/** `about` says how to read it. */
export function card(title: string, about: string, ...content: Child[]): HTMLElement {
  return el(
    "section",
    { className: "card", ariaLabel: title },
    el("h2", "", title),
    about && el("p", "about", about),
    ...content,
  );
}

/** Cards side by side, where the screen is wide enough. */
export function beside(...cards: Child[]): HTMLElement {
  return el("div", "beside", ...cards);
}

/** Buttons of which one is pressed. The first is chosen at once. */
export function choice<Item>(
  items: Item[],
  label: (item: Item) => string,
  choose: (item: Item) => void,
): Child {
  const buttons = items.map((item) => {
    const onclick = () => {
      for (const other of buttons) other.ariaPressed = String(other === own);
      choose(item);
    };
    const own: HTMLElement = el("button", { onclick }, label(item));
    return own;
  });
  buttons[0]?.click();
  return buttons.length > 1 && el("div", "choice", ...buttons);
}
