// A grid of cells whose colour is their value, for the heat map, the communication matrix and the roles.

import { contextOf, el, onWidth, surface } from "../dom";
import { type Hue, colour, ink, mix, pixel } from "../theme";
import { clamp } from "../words";
import { explorable } from "./explore";

export interface Grid {
  rows: number;
  columns: number;
  /** From 0 to 1. */
  value: (row: number, column: number) => number;
  hue: Hue;
  /** What 0 and 1 stand for. */
  scale: [string, string];
  /** The size of the cells' area, given the width that there is for it. */
  size: (room: number) => [width: number, height: number];
  rowLabel: (row: number) => string;
  /** Labels along the bottom, each with its place from 0 to 1. */
  columnLabels: (width: number) => [number, string][];
  titles: { rows: string; columns: string };
  /** What is written in a cell, if there is room. */
  text?: (row: number, column: number) => string;
  tip: (row: number, column: number) => string[];
  onClick?: (row: number, column: number) => void;
}

const [LEFT, TOP, BOTTOM] = [56, 18, 34];
/** Rows share a line where each would have fewer pixels than this. */
const THINNEST = 3;

/** Of so many labels that each need some pixels, every how manieth there is room for. */
export function stride(count: number, pixels: number, needed: number): number {
  return 2 ** Math.max(0, Math.ceil(Math.log2((count * needed) / pixels)));
}

export function grid(given: Grid): HTMLElement {
  const canvas = el("canvas");
  const ramp = el("i", {
    style: { background: `linear-gradient(to right, var(--page), var(--${given.hue}))` },
  });
  const element = el("div", "grid", canvas, el("div", "legend ramp", given.scale[0], ramp, given.scale[1]));
  const usual = medians(given);
  let [width, height, lines] = [1, 1, 1];
  explorable<[row: number, column: number]>(canvas, {
    label: `A cell for each ${given.titles.rows} and ${given.titles.columns}`,
    at: (x, y) => {
      const [across, down] = [(x - LEFT) / width, (y - TOP) / height];
      if (across < 0 || across >= 1 || down < 0 || down >= 1) return undefined;
      const column = Math.floor(across * given.columns);
      return [oddest(given, Math.floor(down * lines), lines, column, usual), column];
    },
    place: ([row, column]) => [
      LEFT + ((column + 0.5) * width) / given.columns,
      TOP + ((row + 0.5) * height) / given.rows,
    ],
    first: () => [0, 0],
    beside: ([row, column], across, down) => [
      clamp(row + down, 0, given.rows - 1),
      clamp(column + across, 0, given.columns - 1),
    ],
    tip: (cell) => given.tip(...cell),
    ...(given.onClick && { open: (cell) => given.onClick?.(...cell) }),
  });
  onWidth(element, (room) => {
    [width, height] = given.size(room - LEFT - 2);
    lines = Math.min(given.rows, Math.floor(height / THINNEST));
    const context = surface(canvas, LEFT + width + 2, TOP + height + BOTTOM);
    context.drawImage(cells(given, lines, usual), LEFT, TOP, width, height);
    context.fillStyle = colour("surface");
    for (let row = 1; row < given.rows && height / given.rows >= 8; row++) {
      context.fillRect(LEFT, TOP + Math.round((row * height) / given.rows), width, 1);
    }
    for (let column = 1; column < given.columns && width / given.columns >= 8; column++) {
      context.fillRect(LEFT + Math.round((column * width) / given.columns), TOP, 1, height);
    }
    label(context, given, width, height);
    write(context, given, width / given.columns, height / given.rows);
  });
  return element;
}

/** Each column's median. */
function medians({ rows, columns, value }: Grid): number[] {
  return Array.from(
    { length: columns },
    (_, column) => new Float32Array(rows).map((_, row) => value(row, column)).sort()[rows >> 1] ?? 0,
  );
}

/** Of the rows that share a line, the one furthest from the usual, so that one rank that does not wait still shows. */
function oddest({ rows, value }: Grid, line: number, lines: number, column: number, usual: number[]): number {
  const distance = (row: number) => Math.abs(value(row, column) - (usual[column] ?? 0));
  let best = Math.floor((line * rows) / lines);
  for (let row = best + 1; row < Math.floor(((line + 1) * rows) / lines); row++) {
    if (distance(row) > distance(best)) best = row;
  }
  return best;
}

function cells(given: Grid, lines: number, usual: number[]): HTMLCanvasElement {
  const [image, cold, hot] = [new ImageData(given.columns, lines), pixel("page"), pixel(given.hue)];
  const pixels = new Uint32Array(image.data.buffer);
  for (let cell = 0; cell < pixels.length; cell++) {
    const column = cell % given.columns;
    pixels[cell] = mix(
      cold,
      hot,
      given.value(oddest(given, Math.floor(cell / given.columns), lines, column, usual), column),
    );
  }
  const canvas = el("canvas", { width: given.columns, height: lines });
  contextOf(canvas).putImageData(image, 0, 0);
  return canvas;
}

function write(context: CanvasRenderingContext2D, given: Grid, width: number, height: number): void {
  for (let cell = 0; given.text && height >= 14 && cell < given.rows * given.columns; cell++) {
    const [row, column] = [Math.floor(cell / given.columns), cell % given.columns];
    const text = given.text(row, column);
    context.fillStyle = ink(mix(pixel("page"), pixel(given.hue), given.value(row, column)));
    if (context.measureText(text).width + 2 < width)
      context.fillText(text, LEFT + (column + 0.5) * width, TOP + (row + 0.5) * height);
  }
}

function label(context: CanvasRenderingContext2D, given: Grid, width: number, height: number): void {
  Object.assign(context, { fillStyle: colour("faint"), strokeStyle: colour("line"), textAlign: "right" });
  context.strokeRect(LEFT - 0.5, TOP - 0.5, width + 1, height + 1);
  context.fillText(given.titles.rows, LEFT - 6, 6);
  for (let row = 0; row < given.rows; row += stride(given.rows, height, 16)) {
    context.fillText(given.rowLabel(row), LEFT - 6, TOP + ((row + 0.5) * height) / given.rows);
  }
  context.textAlign = "center";
  context.fillText(given.titles.columns, LEFT + width / 2, TOP + height + 27);
  for (const [place, text] of given.columnLabels(width)) {
    const x = LEFT + place * width;
    context.fillRect(Math.round(x), TOP + height, 1, 3);
    if (x + context.measureText(text).width / 2 < LEFT + width + 2)
      context.fillText(text, x, TOP + height + 11);
  }
}
