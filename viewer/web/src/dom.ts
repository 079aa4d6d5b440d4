// Making elements. Strings only ever become text, so no name in a run can be read as HTML.

export type Child = Node | string | null | undefined | false;

type Properties<Tag extends keyof HTMLElementTagNameMap> = Partial<
  Omit<HTMLElementTagNameMap[Tag], "style">
> & {
  style?: Partial<CSSStyleDeclaration>;
};

/** `properties` may be just the class. */
export function el<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  properties: string | Properties<Tag> = {},
  ...children: Child[]
): HTMLElementTagNameMap[Tag] {
  const element = document.createElement(tag);
  if (typeof properties === "string") {
    if (properties) element.className = properties;
  } else {
    const { style, ...rest } = properties;
    Object.assign(element, rest);
    Object.assign(element.style, style);
  }
  fill(element, ...children);
  return element;
}

/** Replaces an element's content. */
export function fill(element: Element, ...children: Child[]): void {
  element.replaceChildren(...children.filter((child) => child != null && child !== false));
}

export function button(label: string, onclick: () => void, title = ""): HTMLButtonElement {
  return el("button", { type: "button", onclick, title }, label);
}

/** A cleared context in which a unit is one CSS pixel, with the screen's full resolution. */
export function surface(canvas: HTMLCanvasElement, width: number, height: number): CanvasRenderingContext2D {
  const [across, down] = [Math.round(width * devicePixelRatio), Math.round(height * devicePixelRatio)];
  if (canvas.width !== across || canvas.height !== down) {
    [canvas.width, canvas.height] = [across, down];
    Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  }
  const context = contextOf(canvas);
  context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  context.clearRect(0, 0, width, height);
  context.font = "11px system-ui, sans-serif";
  context.textBaseline = "middle";
  context.textAlign = "left";
  context.imageSmoothingEnabled = false;
  return context;
}

export function contextOf(canvas: HTMLCanvasElement): CanvasRenderingContext2D {
  const context = canvas.getContext("2d");
  if (!context) throw new Error("this browser cannot draw on a canvas");
  return context;
}

const undrawn = new Set<() => void>();

/** Calls `draw` whenever the element is shown at a new width. */
export function onWidth(element: HTMLElement, draw: (width: number) => void): void {
  let drawn = 0;
  const check = () => {
    undrawn.delete(check);
    const width = element.clientWidth;
    if (width !== 0 && width !== drawn) draw((drawn = width));
  };
  undrawn.add(check);
  // Drawing changes the element's height, which must not happen inside its own observer.
  new ResizeObserver(() => requestAnimationFrame(check)).observe(element);
}

/** Draws at once what has just been put on the page, so that the page has its final height. */
export function drawNow(): void {
  for (const check of undrawn) check();
}

/** Fills an element anew. If one of its controls had the focus, the new one of the same name gets it. */
export function refill(element: Element, ...children: Child[]): void {
  const focused = document.activeElement;
  const name = element.contains(focused) ? focused?.getAttribute("name") : null;
  fill(element, ...children);
  const successor = [...element.querySelectorAll("button")].find((it) => it.name === name);
  successor?.focus({ preventScroll: true });
}
