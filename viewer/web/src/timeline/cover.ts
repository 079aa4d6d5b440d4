// Slices as columns of pixels.

import type { Scene } from "./scene";

/** For each column: how much of it one sort of activity covers, and the mark of its largest part, such as a colour. */
export class Cover {
  readonly shares: Float32Array;
  readonly marks: Uint32Array;
  private readonly largest: Float32Array;
  isEmpty = true;

  constructor(private readonly scene: Scene) {
    this.shares = new Float32Array(scene.width);
    this.marks = new Uint32Array(scene.width);
    this.largest = new Float32Array(scene.width);
  }

  clear(): void {
    if (this.isEmpty) return;
    this.shares.fill(0);
    this.largest.fill(0);
    this.isEmpty = true;
  }

  addLane(
    rank: number,
    lane: number,
    markOf: (name: number) => number,
    isMatch?: (name: number) => boolean,
  ): void {
    for (const { chunk, from, to } of this.scene.segments(rank)) {
      const slices = chunk.lane(lane);
      slices?.each(from, to, (row, start, end) => {
        const name = slices.names[row] ?? 0;
        // What is searched for shows even where something longer shares its column.
        const weight = isMatch?.(name) ? 1e12 : 1;
        this.add(Math.max(start, from), Math.min(end, to), slices.shares[row] ?? 0, markOf(name), weight);
      });
    }
  }

  add(start: number, end: number, share: number, mark: number, weight = 1): void {
    const { scene, shares, largest } = this;
    const left = Math.max(scene.x(start), 0);
    const right = Math.min(scene.x(end), scene.width);
    this.isEmpty = false;
    for (let x = Math.floor(left); x <= right && x < scene.width; x++) {
      // An event of no length still leaves a trace.
      const part = (Math.min(right, x + 1) - Math.max(left, x)) * share + 1e-9;
      shares[x] = (shares[x] ?? 0) + part;
      if (part * weight > (largest[x] ?? 0)) {
        largest[x] = part * weight;
        this.marks[x] = mark;
      }
    }
  }
}
