// Draws slices pixel by pixel. A column of a row is filled as high as its time is busy, so a million
// events cost no more to show than their sum, and look the same whether or not they were folded.

import { contextOf } from "../dom";
import { type EventLane, GPU_PATH, GPU_WAITS, HOST_PATH, HOST_WAITS, isState } from "../data/lanes";
import { type Hue, type Pixel, mix, pixel, shade } from "../theme";
import { Cover } from "./cover";
import type { Row } from "./rows";
import type { Scene } from "./scene";

/** In an open rank, a column with anything at all in it is filled this far. */
const LEAST_SHARE = 0.35;
/** How much colour is left in what is off the critical path, or does not match the search. */
const DIMMED = 0.22;
const PATH_PIXELS = 3;
/** From one stripe to the next. */
const HATCH = 6;

export function hueOf({ kind, isCommunication, stack }: EventLane): Hue {
  if (stack) return "code";
  if (isCommunication || kind === "nccl") return "transfer";
  if (kind === "kernel" || kind === "openacc") return "compute";
  if (kind === "memcpy" || kind === "memset") return "copy";
  return kind === "range" ? "range" : "launch";
}

/** Gives each name of a lane its colour. */
export function colourer(
  { run, isMatch }: Scene,
  lane: EventLane,
  isShaded: boolean,
): (name: number) => Pixel {
  const [base, known] = [pixel(hueOf(lane)), new Map<number, Pixel>()];
  const choose = (name: number) => {
    const own = isState(lane.kind, run.string(name))
      ? pixel("useful")
      : isShaded && !lane.isCommunication
        ? shade(base, run.string(name))
        : base;
    return isMatch?.(name) === false ? mix(pixel("surface"), own, DIMMED) : own;
  };
  if (!isShaded && !isMatch) return () => base;
  return (name) => {
    let own = known.get(name);
    if (own === undefined) known.set(name, (own = choose(name)));
    return own;
  };
}

export class Raster {
  private readonly canvas = document.createElement("canvas");
  private image = new ImageData(1, 1);

  /** Returns a picture of the scene's size in CSS pixels. */
  draw(scene: Scene): HTMLCanvasElement {
    if (this.image.width !== scene.width || this.image.height !== scene.height) {
      this.image = new ImageData(scene.width, scene.height);
      [this.canvas.width, this.canvas.height] = [scene.width, scene.height];
    }
    const painter = new Painter(scene, new Uint32Array(this.image.data.buffer).fill(0));
    for (const row of scene.visible) {
      if (row.type === "lanes")
        painter.band(
          row,
          row.lanes,
          row.lanes.some((it) => it.isOnGpu),
        );
      if (row.type === "rank") painter.band(row, row.host, false);
      if (row.type === "rank" && row.gpu.length > 0) painter.band(row, row.gpu, true);
    }
    contextOf(this.canvas).putImageData(this.image, 0, 0);
    return this.canvas;
  }
}

class Painter {
  private readonly covers: Record<"waits" | "path" | "transfer" | "work" | "copy" | "rest", Cover>;
  private readonly hues = { surface: pixel("surface"), waiting: pixel("waiting"), path: pixel("path") };

  constructor(
    private readonly scene: Scene,
    private readonly pixels: Uint32Array,
  ) {
    const cover = () => new Cover(scene);
    this.covers = {
      waits: cover(),
      path: cover(),
      transfer: cover(),
      work: cover(),
      copy: cover(),
      rest: cover(),
    };
  }

  band(row: Row, lanes: EventLane[], isOnGpu: boolean): void {
    const { scene, covers } = this;
    const [{ rank }, isSummary] = [row.rank, row.type === "rank"];
    for (const cover of Object.values(covers)) cover.clear();
    for (const lane of lanes) {
      const cover = lane.isCommunication
        ? covers.transfer
        : hueOf(lane) === "copy"
          ? covers.copy
          : covers.work;
      cover.addLane(rank, lane.lane, colourer(scene, lane, !isSummary), scene.isMatch);
    }
    if (!covers.transfer.isEmpty) covers.waits.addLane(rank, isOnGpu ? GPU_WAITS : HOST_WAITS, () => 0);
    if (scene.view.path) covers.path.addLane(rank, isOnGpu ? GPU_PATH : HOST_PATH, () => 0);
    if (isSummary && !isOnGpu) {
      const useful = mix(this.hues.surface, pixel("useful"), scene.isMatch ? DIMMED : 1);
      for (const { from, to } of scene.segments(rank)) {
        const [start, end] = [Math.max(from, row.rank.start), Math.min(to, row.rank.end)];
        if (start < end) covers.rest.add(start, end, 1, useful, 1e-6);
      }
      if (row.type === "rank" && row.top)
        covers.rest.addLane(rank, row.top.lane, colourer(scene, row.top, true), scene.isMatch);
    }
    const [top, height] = scene.bandOf(row, isOnGpu);
    for (let x = 0; x < scene.width; x++) this.column(x, top, height, isSummary);
  }

  /** From the bottom: waiting, transfer, work, copies, and the host's time outside MPI in its top function's colour. */
  private column(x: number, top: number, height: number, isSummary: boolean): void {
    const { waits, path, transfer, work, copy, rest } = this.covers;
    const communication = transfer.shares[x] ?? 0;
    const working = work.shares[x] ?? 0;
    const copying = copy.shares[x] ?? 0;
    const busy = communication + working + copying;
    const alive = Math.min(rest.shares[x] ?? 0, 1);
    if (busy + alive === 0) return;
    // Streams that run at once share the height.
    const scale = busy > 1 ? 1 / busy : !isSummary && busy < LEAST_SHARE ? LEAST_SHARE / busy : 1;
    const waiting = Math.min(waits.shares[x] ?? 0, communication);
    const onPath = Math.min(path.shares[x] ?? 0, 1);
    const strength = this.scene.view.path ? DIMMED + (1 - DIMMED) * onPath : 1;

    const bottom = top + height;
    const waitingColour = this.scene.isMatch ? (transfer.marks[x] ?? 0) : this.hues.waiting;
    let y = this.fill(x, bottom, bottom - waiting * scale * height, waitingColour, strength, true);
    y = this.fill(x, y, bottom - communication * scale * height, transfer.marks[x] ?? 0, strength);
    y = this.fill(x, y, bottom - (communication + working) * scale * height, work.marks[x] ?? 0, strength);
    y = this.fill(x, y, bottom - busy * scale * height, copy.marks[x] ?? 0, strength);
    this.fill(x, y, bottom - alive * height, rest.marks[x] ?? 0, strength);
    if (isSummary && onPath > 0.01) this.fill(x, top + PATH_PIXELS, top, this.hues.path, 0.3 + 0.7 * onPath);
  }

  /** Fills upward from `bottom`, and returns how far it got. */
  private fill(
    x: number,
    bottom: number,
    until: number,
    colour: Pixel,
    strength: number,
    isHatched = false,
  ): number {
    const top = Math.round(until);
    if (top >= bottom) return bottom;
    const { width, height } = this.scene;
    const own = strength < 1 ? mix(this.hues.surface, colour, strength) : colour;
    const { pixels } = this;
    const first = Math.max(top, 0);
    const end = Math.min(bottom, height) * width;
    for (let at = first * width + x; at < end; at += width) pixels[at] = own;
    if (!isHatched) return top;
    const stripe = mix(own, this.hues.surface, 0.35);
    const firstStripe = first + HATCH - 1 - ((x + first + HATCH - 1) % HATCH);
    for (let at = firstStripe * width + x; at < end; at += HATCH * width) pixels[at] = stripe;
    return top;
  }
}
