// The frame around each chart and table.

import { type Child, drawNow, el } from "../dom";
import { recall, remember } from "../memory";

const isChoice = (child: Child) => child instanceof Element && child.className === "choice";

/** `about` says how to read it. A choice among its content goes beside the title. */
export function card(title: string, about: string, ...content: Child[]): HTMLElement {
  return el(
    "section",
    { className: "card", ariaLabel: title },
    el("div", "top", el("h2", "", title), ...content.filter(isChoice)),
    about && el("p", "about", about),
    ...content.filter((it) => !isChoice(it)),
  );
}

/** Cards side by side, where the screen is wide enough. */
export function beside(...cards: Child[]): HTMLElement {
  return el("div", "beside", ...cards);
}

/** Buttons of which one is pressed. The one that was pressed last, or else the first, is chosen at once. */
export function choice<Item>(
  items: Item[],
  label: (item: Item) => string,
  choose: (item: Item) => void,
): Child {
  const key = `choice ${items.map(label).join()}`;
  const press = (chosen: number) => {
    for (const [nth, it] of buttons.entries()) it.ariaPressed = String(nth === chosen);
    const item = items[chosen];
    if (item !== undefined) choose(item);
  };
  const buttons = items.map((item, nth) => {
    const onclick = () => {
      remember(key, nth);
      press(nth);
      drawNow();
    };
    return el("button", { onclick }, label(item));
  });
  press(Number(recall(key) ?? 0));
  return buttons.length > 1 && el("div", "choice", ...buttons);
}
