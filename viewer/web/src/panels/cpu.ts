// Where the CPU time went: a flame graph, and the hottest functions.

import type { Flame } from "../data/content";
import type { Run } from "../data/run";
import { type Child, el, fill, onWidth, surface } from "../dom";
import { type Hue, css, ink, mix, pixel, shade } from "../theme";
import { card, choice } from "../widgets/card";
import { legend } from "../widgets/legend";
import { table } from "../widgets/table";
import { withTip } from "../widgets/tooltip";
import { count, duration, fitted, percent, sourcePlace } from "../words";

const ROW = 19;
/** A frame that is narrower than this many pixels is not drawn. */
const NARROWEST = 3;
/** How much of its hue a frame has. Names must be easy to read on hundreds of them. */
const STRENGTH = 0.5;
const LIBRARY = /^(lib)?(mpi|open-(pal|rte)|pmix|mca_|fabric|uc[pst]|nccl)/;

interface Frame {
  depth: number;
  name: string;
  place: string;
  start: number;
  ns: number;
  isCommunication: boolean;
}

export function cpu(run: Run): Child[] {
  const { flames, report } = run.content;
  const body = el("div");
  const about =
    "Callers are above what they call, and width is CPU time. Click a frame to zoom in, and one above it to go back.";
  return [
    flames.length > 0 &&
      card(
        "Flame graph",
        about,
        choice(
          flames,
          (it) => it.title,
          (it) => fill(body, flameGraph(it)),
        ),
        body,
        legend([
          ["compute", "the program and its libraries"],
          ["transfer", "within MPI or NCCL, which spin while they wait"],
        ]),
      ),
    report.hotspots.length > 0 &&
      card(
        "Hottest functions",
        "Shares of all ranks' work, without the time that they spin in MPI.",
        table(report.hotspots, [
          { title: "Function", value: (it) => it.function, wraps: true },
          { title: "Where", value: sourcePlace },
          { title: "Own time", value: (it) => it.self_ns, write: duration, bar: "useful" },
          { title: "Own share", value: (it) => it.self_share, write: percent },
          { title: "With its callees", value: (it) => it.total_share, write: percent },
          { title: "Calls", value: (it) => it.calls, write: count },
        ]),
        ...report.sampling_notes.map((it) => el("p", "about", it)),
      ),
  ];
}

function layOut({ frames }: Flame): Frame[] {
  const [next, callers] = [[0], new Array<Frame>()];
  return frames.map(([depth, name, place, ns]) => {
    const start = next[depth] ?? 0;
    [next[depth], next[depth + 1]] = [start + ns, start];
    const isCommunication =
      callers[depth - 1]?.isCommunication === true || /^P?MPI_|^nccl/.test(name) || LIBRARY.test(place);
    return (callers[depth] = { depth, name, place, start, ns, isCommunication });
  });
}

function flameGraph(flame: Flame): HTMLElement {
  const [frames, canvas] = [layOut(flame), el("canvas")];
  const [element, all] = [el("div", "flame", canvas), frames[0]?.ns ?? 1];
  let focus = { start: 0, ns: all };
  const draw = () => {
    const width = element.clientWidth;
    const x = (time: number) => Math.max(0, Math.min(width, ((time - focus.start) / focus.ns) * width));
    const shown = frames.filter((it) => x(it.start + it.ns) - x(it.start) >= NARROWEST);
    const context = surface(canvas, width, ROW * (1 + Math.max(...shown.map((it) => it.depth))));
    for (const { depth, name, start, ns, isCommunication } of shown) {
      const [left, room] = [x(start), x(start + ns) - x(start)];
      const hue: Hue = depth === 0 ? "useful" : isCommunication ? "transfer" : "compute";
      const own = mix(pixel("surface"), shade(pixel(hue), name), STRENGTH);
      context.fillStyle = css(own);
      context.fillRect(left, depth * ROW, room - 1, ROW - 1);
      const letters = Math.floor((room - 8) / 6.3);
      context.fillStyle = ink(own);
      const label = depth === 0 ? `${flame.title}: ${duration(ns)} on the CPU` : name;
      if (letters >= 4) context.fillText(fitted(label, letters), left + 4, (depth + 0.5) * ROW, room - 8);
    }
  };
  const at = ({ offsetX, offsetY }: MouseEvent) => {
    const time = focus.start + (offsetX / element.clientWidth) * focus.ns;
    return frames.find(
      (it) => it.depth === Math.floor(offsetY / ROW) && it.start <= time && time < it.start + it.ns,
    );
  };
  withTip(canvas, (event) => {
    const frame = at(event);
    return frame
      ? [frame.name, frame.place, `${duration(frame.ns)} of CPU time (${percent(frame.ns / all)})`]
      : [];
  });
  canvas.onclick = (event) => {
    focus = at(event) ?? focus;
    draw();
  };
  onWidth(element, draw);
  return element;
}
