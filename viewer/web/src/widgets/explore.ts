// Makes the parts of a picture reachable by a pointer, a finger and the keyboard alike.

import { hideTip, showTip } from "./tooltip";

export interface Parts<Part> {
  /** What the picture is, for those who cannot see it. */
  label: string;
  /** At a point of the element. */
  at: (x: number, y: number) => Part | undefined;
  /** A point of the element that is on it. */
  place: (part: Part) => [x: number, y: number];
  /** Where the keyboard begins. */
  first: () => Part | undefined;
  /** Its neighbour in a direction, where each is -1, 0 or 1. */
  beside: (part: Part, across: number, down: number) => Part | undefined;
  tip: (part: Part) => string[];
  open?: (part: Part) => void;
}

const DIRECTIONS: Partial<Record<string, [number, number]>> = {
  ArrowLeft: [-1, 0],
  ArrowRight: [1, 0],
  ArrowUp: [0, -1],
  ArrowDown: [0, 1],
};

/** A first tap shows a part's figures, and a second opens it. So do the arrows, and Enter. */
export function explorable<Part>(element: HTMLElement, parts: Parts<Part>): void {
  let [chosen, isTouch]: [Part | undefined, boolean] = [undefined, false];
  const under = ({ clientX, clientY }: MouseEvent) => {
    const { left, top } = element.getBoundingClientRect();
    return parts.at(clientX - left, clientY - top);
  };
  const tipOf = (part: Part | undefined) => (part === undefined ? [] : parts.tip(part));
  const choose = (part: Part | undefined) => {
    chosen = part ?? chosen;
    if (chosen === undefined) return;
    const [{ left, top }, [x, y]] = [element.getBoundingClientRect(), parts.place(chosen)];
    showTip({ clientX: left + x, clientY: top + y }, parts.tip(chosen));
  };
  Object.assign(element, {
    tabIndex: 0,
    role: "application",
    ariaLabel: `${parts.label}. The arrow keys move through it.`,
  });
  element.addEventListener("pointerdown", (event) => (isTouch = event.pointerType === "touch"));
  element.onpointermove = (event) => {
    if (event.pointerType === "touch") return;
    const part = under(event);
    element.style.cursor = part !== undefined && parts.open ? "pointer" : "";
    showTip(event, tipOf(part));
  };
  element.onpointerleave = element.onblur = hideTip;
  element.onclick = (event) => {
    const part = under(event);
    const isNew = tipOf(part).join() !== tipOf(chosen).join();
    chosen = part;
    if (isTouch && (isNew || !parts.open)) showTip(event, tipOf(part));
    else if (part !== undefined) parts.open?.(part);
  };
  element.onfocus = () => (element.matches(":focus-visible") ? choose(chosen ?? parts.first()) : undefined);
  element.onkeydown = (event) => {
    const direction = DIRECTIONS[event.key];
    if (event.altKey || event.ctrlKey || event.metaKey || !(direction ?? event.key === "Enter")) return;
    event.preventDefault();
    if (chosen === undefined) choose(parts.first());
    else if (direction) choose(parts.beside(chosen, ...direction));
    else parts.open?.(chosen);
  };
}
