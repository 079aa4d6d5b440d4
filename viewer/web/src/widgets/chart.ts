// Ordinary charts, drawn by uPlot.

import uPlot from "uplot";
import { button, el, onWidth } from "../dom";
import { type Hue, colour } from "../theme";
import { explorable } from "./explore";

export interface Chart {
  /** What is along the bottom. */
  across: string;
  /** What is counted up the side, if its values have no unit. */
  up?: string;
  /** The label of the nth value. */
  label: (nth: number) => string;
  /** Later series are drawn over earlier ones, each from zero. */
  series: { hue: Hue; values: (number | null)[] }[];
  /** Writes a value on the vertical axis, with its unit. */
  write: (value: number) => string;
  tip: (nth: number) => string[];
  onClick?: (nth: number) => void;
  height?: number;
  /** The top of the vertical axis, if it is not the largest value. */
  most?: number;
  /** The values that get a mark above them. */
  marked?: number[];
}

/** With more values than this, bars have no gaps between them. */
const FEW = 100;

/** A bar for each value. Dragging zooms in. */
export function bars(chart: Chart): HTMLElement {
  const [element, height] = [el("div", "chart"), chart.height ?? 190];
  const length = chart.series[0]?.values.length ?? 0;
  const axis = {
    stroke: colour("faint"),
    font: "11px system-ui, sans-serif",
    labelFont: "12px system-ui, sans-serif",
  };
  const grid = { stroke: colour("line"), width: 1 };
  const longest = Math.max(...[0, length >> 1, length - 1].map((nth) => chart.label(nth).length));
  const paths = uPlot.paths.bars?.({ size: length <= FEW ? [0.8, 70, 1] : [1, Infinity, 1] });
  // A double click would do, but its first half leads to the timeline.
  const zoomOut = button("Show all", () => plot?.setScale("x", { min: -0.5, max: length - 0.5 }));
  const finish = (drawn: uPlot) => {
    const { min = 0, max = 0 } = drawn.scales.x ?? {};
    zoomOut.hidden = max - min >= length;
    const [{ ctx, bbox }, size] = [drawn, 5 * devicePixelRatio];
    ctx.fillStyle = colour("caused");
    for (const nth of chart.marked?.filter((it) => it > min && it < max) ?? []) {
      const x = drawn.valToPos(nth, "x", true);
      ctx.fill(new Path2D(`M${x} ${bbox.top - size / 2}l${size} ${-1.6 * size}h${-2 * size}z`));
    }
  };
  const options = (width: number): uPlot.Options => ({
    width,
    height,
    hooks: { draw: [finish] },
    legend: { show: false },
    cursor: { y: false, points: { show: false } },
    scales: {
      x: {
        time: false,
        range: (_, least, most) => [Math.floor(least + 0.5) - 0.5, Math.ceil(most - 0.5) + 0.5],
      },
      y: { range: (_, __, most) => [0, chart.most ?? (most > 0 ? most * 1.05 : 1)] },
    },
    axes: [
      {
        ...axis,
        label: chart.across,
        labelSize: 16,
        size: 26,
        space: 20 + 6 * longest,
        incrs: [0, 1, 2, 3, 4, 5].flatMap((power) => [1, 2, 5].map((it) => it * 10 ** power)),
        grid: { show: false },
        ticks: { ...grid, size: 4 },
        values: (_, places) => places.map((nth) => chart.label(nth)),
      },
      {
        ...axis,
        ...(chart.up && { label: chart.up, labelSize: 16 }),
        size: 62,
        grid,
        ticks: { show: false },
        values: (_, values) => values.map((it) => chart.write(it)),
      },
    ],
    series: [
      {},
      ...chart.series.map(({ hue }) => ({ fill: colour(hue), width: 0, paths, points: { show: false } })),
    ],
  });
  let plot: uPlot | undefined;
  zoomOut.hidden = true;
  element.append(zoomOut);
  element.style.height = `${height}px`;
  onWidth(element, (width) => {
    if (plot) return plot.setSize({ width, height });
    const data: uPlot.AlignedData = [
      Array.from({ length }, (_, nth) => nth),
      ...chart.series.map((it) => it.values),
    ];
    const drawn = (plot = new uPlot(options(width), data, element));
    const isShown = (nth: number) =>
      nth > (drawn.scales.x?.min ?? -1) && nth < (drawn.scales.x?.max ?? length);
    explorable(drawn.over, {
      label: `A bar for each ${chart.across}`,
      at: (x) => drawn.posToIdx(x),
      place: (nth) => [drawn.valToPos(nth, "x"), 0],
      first: () => chart.marked?.find(isShown) ?? drawn.posToIdx(0),
      beside: (nth, across) => (isShown(nth + across) ? nth + across : undefined),
      tip: chart.tip,
      ...(chart.onClick && { open: chart.onClick }),
    });
  });
  return element;
}
