// What the pointer, the keyboard and the search box can do with the timeline.

import type { Found, Run } from "../data/run";
import type { Scene } from "./scene";
import type { View } from "./view";

export interface Controls {
  readonly run: Run;
  readonly view: View;
  readonly element: HTMLElement;
  isSelecting: boolean;
  scene(): Scene;
  change(part: Partial<View>): void;
  scrollTo(rank: number, lane?: number): void;
  reveal(rank: number, lane?: number): void;
  select(found: Found): void;
  zoom(factor: number, x?: number): void;
  zoomToSelection(): void;
  say(message: string): void;
  during(task: Promise<unknown>): void;
}
