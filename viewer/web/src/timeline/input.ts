// The wheel, the pointer and the keyboard.

import { hideTip, showTip } from "../widgets/tooltip";
import { clamp } from "../words";
import { MAP_HEIGHT } from "./axis";
import type { Controls } from "./controls";
import { hint } from "./details";
import { around, wholeRun, within } from "./view";

/** A pointer that moves less than this many pixels has clicked. */
const SLOP = 4;

function pan(timeline: Controls, pixels: number): void {
  const shift = pixels * timeline.scene().nsPerPixel;
  timeline.change(within(timeline.run, timeline.view.from + shift, timeline.view.to + shift));
}

/** Follows a drag to its end, also outside the element. */
function onDrag(
  element: HTMLElement,
  begin: (down: PointerEvent) => (event: PointerEvent, isOver: boolean) => void,
): void {
  element.onpointerdown = (down) => {
    if (down.button !== 0) return;
    const follow = begin(down);
    element.setPointerCapture(down.pointerId);
    element.onpointermove = (event) => follow(event, false);
    element.onpointerup = (event) => follow(event, true);
    element.onlostpointercapture = () => (element.onpointermove = element.onpointerup = null);
  };
}

export function listen(
  timeline: Controls,
  canvas: HTMLElement,
  axis: HTMLElement,
  scroller: HTMLElement,
): void {
  let pointerX: number | undefined;
  const onWheel = (event: WheelEvent) => {
    event.preventDefault();
    hideTip();
    const pixels = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 30;
    if (event.shiftKey) pan(timeline, (event.deltaX + event.deltaY) * pixels);
    else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) pan(timeline, event.deltaX * pixels);
    else
      timeline.zoom(2 ** clamp((event.deltaY * pixels) / (event.ctrlKey ? 60 : 200), -2, 2), event.offsetX);
  };
  for (const element of [canvas, axis]) element.addEventListener("wheel", onWheel, { passive: false });
  canvas.addEventListener("pointermove", (event) => {
    if (event.pointerType === "touch") return;
    pointerX = event.offsetX;
    showTip(event, event.buttons ? [] : hint(timeline.scene(), event.offsetX, event.offsetY));
  });
  canvas.addEventListener("pointerleave", () => {
    pointerX = undefined;
    hideTip();
  });
  canvas.ondblclick = (event) => {
    const slice = timeline.scene().hit(event.offsetX, event.offsetY)?.slice;
    if (slice) timeline.change(around(timeline.run, slice.start, slice.end, 0.5));
  };
  const isPinching = listenForPinch(timeline, canvas);
  onDrag(canvas, (down) => {
    const follow = down.shiftKey ? selecting(timeline, down, false) : panning(timeline, down, scroller);
    return (event, isOver) => (isPinching() ? undefined : follow(event, isOver));
  });
  // An event's figures come with its selection. A counter has none, and a finger does not hover.
  canvas.onclick = (event) => {
    const scene = timeline.scene();
    if (scene.rowAt(event.offsetY)?.type === "counter")
      showTip(event, hint(scene, event.offsetX, event.offsetY));
  };
  onDrag(axis, (down) => (down.offsetY < MAP_HEIGHT ? moving(timeline) : selecting(timeline, down, true)));

  document.addEventListener("keydown", (event) => {
    const isOwn = (selector: string) => event.target instanceof Element && event.target.closest(selector);
    const isTaken = isOwn(".search input, .suggestions") ?? (event.key === " " && isOwn("button, input"));
    if (!timeline.element.isConnected || isTaken || event.ctrlKey || event.metaKey || event.altKey) return;
    const { width, height } = timeline.scene();
    const turn = (pages: number) => () => scroller.scrollBy(0, pages * (height - 40));
    const { from, to } = wholeRun(timeline.run);
    const actions: Partial<Record<string, () => void>> = {
      // By their place on the keyboard, whatever its layout.
      KeyW: () => timeline.zoom(2 / 3, pointerX),
      KeyS: () => timeline.zoom(3 / 2, pointerX),
      KeyA: () => pan(timeline, -width / 8),
      KeyD: () => pan(timeline, width / 8),
      ArrowLeft: () => pan(timeline, -width / 8),
      ArrowRight: () => pan(timeline, width / 8),
      ArrowUp: () => scroller.scrollBy(0, -60),
      ArrowDown: () => scroller.scrollBy(0, 60),
      PageUp: turn(-1),
      PageDown: turn(1),
      Space: turn(event.shiftKey ? -1 : 1),
      Home: () => scroller.scrollTo(0, 0),
      End: () => scroller.scrollTo(0, scroller.scrollHeight),
      f: () => timeline.zoomToSelection(),
      "0": () => timeline.change({ from, to }),
      "/": () => timeline.element.querySelector("input")?.focus(),
      Escape: () => timeline.change({ selected: null, span: null, search: "" }),
    };
    const action = actions[event.code] ?? actions[event.key];
    if (!action) return;
    event.preventDefault();
    hideTip();
    action();
  });
}

/** Two fingers zoom. Returns what tells whether a gesture has had two. */
function listenForPinch(timeline: Controls, canvas: HTMLElement): () => boolean {
  const fingers = new Map<number, number>();
  let hasHadTwo = false;
  canvas.addEventListener("pointerdown", (event) => {
    if (event.isPrimary) fingers.clear();
    hasHadTwo = fingers.set(event.pointerId, event.offsetX).size > 1;
  });
  canvas.addEventListener("pointermove", ({ pointerId, offsetX }) => {
    const [was, other] = [fingers.get(pointerId), [...fingers].find(([id]) => id !== pointerId)?.[1]];
    if (was === undefined) return;
    fingers.set(pointerId, offsetX);
    if (other !== undefined)
      timeline.zoom((Math.abs(was - other) + SLOP) / (Math.abs(offsetX - other) + SLOP), other);
  });
  canvas.addEventListener("pointerup", (event) => fingers.delete(event.pointerId));
  return () => hasHadTwo;
}

/** Drags the picture, or else selects what was clicked. */
function panning(timeline: Controls, down: PointerEvent, scroller: HTMLElement) {
  const { nsPerPixel, scroll, view } = timeline.scene();
  let hasMoved = false;
  return (event: PointerEvent, isOver: boolean) => {
    const [across, along] = [down.clientX - event.clientX, down.clientY - event.clientY];
    hasMoved ||= Math.hypot(across, along) >= SLOP;
    if (hasMoved) {
      scroller.scrollTop = scroll + along;
      timeline.change(within(timeline.run, view.from + across * nsPerPixel, view.to + across * nsPerPixel));
    } else if (isOver) {
      const hit = timeline.scene().hit(event.offsetX, event.offsetY);
      // A fold is no one event, so a click goes closer.
      if (hit && hit.slice.folded > 0)
        return timeline.change(around(timeline.run, hit.slice.start, hit.slice.end, 10));
      const selected = hit ? { rank: hit.rank.rank, lane: hit.lane.lane, start: hit.slice.start } : null;
      timeline.change({ selected, span: null });
    }
  };
}

/** Selects a span of the ranks that the drag crosses, or from the axis of all. */
function selecting(timeline: Controls, down: PointerEvent, isOfAll: boolean) {
  const [scene, x, y] = [timeline.scene(), down.offsetX, down.offsetY];
  return (event: PointerEvent, isOver: boolean) => {
    const [from = 0, to = 0] = [x, clamp(event.offsetX, 0, scene.width)]
      .sort((a, b) => a - b)
      .map((it) => Math.round(scene.time(it)));
    const [top = 0, bottom = 0] = [y, event.offsetY].sort((a, b) => a - b).map((it) => it + scene.scroll);
    const rows = (isOfAll ? scene.rows.all : scene.rows.between(top, bottom)).filter(
      (it) => it.type !== "node",
    );
    const ranks = [...new Set(rows.map((it) => it.rank.rank))].sort((a, b) => a - b);
    const isSpan = Math.abs(event.offsetX - x) >= SLOP && from < to && ranks.length > 0;
    timeline.isSelecting = !isOver;
    timeline.change({ selected: null, span: isSpan ? { from, to, ranks } : null });
  };
}

/** Moves the view along the map of the whole run. */
function moving(timeline: Controls) {
  return (event: PointerEvent) => {
    const { content } = timeline.run;
    const middle = content.from + ((content.to - content.from) * event.offsetX) / timeline.scene().width;
    const half = (timeline.view.to - timeline.view.from) / 2;
    timeline.change(within(timeline.run, middle - half, middle + half));
  };
}
