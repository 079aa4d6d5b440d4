// What `viewer/src/html/content.rs` writes. Times are nanoseconds on the aligned clock.

import type { Report } from "./report";

export type Kind =
  "mpi" | "nccl" | "cuda_api" | "kernel" | "memcpy" | "memset" | "range" | "openacc" | "gloo";

export type Track = [kind: Kind, thread: number | null, device: number | null, stream: number | null];

export interface Rank {
  rank: number;
  node: string;
  pid: number;
  start: number;
  end: number;
  tracks: Track[];
  /** Those that hold anything. */
  lanes: number[];
  /** The GPUs whose counters are shown with it. */
  devices: number[];
  gaps: [start: number, end: number, cause: string, isOfGpu: boolean][];
}

export interface Gpu {
  device: number;
  name: string;
  properties: Partial<Record<string, number>>;
  has_readings: boolean;
}

export interface HeatLayer {
  /** A byte for each cell, in base64. */
  cells: string;
  /** What 255 stands for. */
  most: number;
}

export interface Heat {
  from: number;
  column_ns: number;
  columns: number;
  rows: [first: number, last: number][];
  waiting: HeatLayer;
  caused: HeatLayer;
  communication: HeatLayer;
}

/** A tree of stacks. Each frame comes after its caller and that caller's earlier callees. */
export interface Flame {
  title: string;
  frames: [depth: number, name: string, place: string, ns: number][];
}

export interface Content {
  version: string;
  extent: "served" | "whole" | "overview";
  are_lists_cut: boolean;
  from: number;
  to: number;
  start_wall_ms: number;
  verdict: string;
  report: Report;
  ranks_captured: number;
  /** How many ranks the totals by name cover. */
  ranks_named: number;
  /** Those that the timeline can show, in order. */
  ranks: Rank[];
  gpus: Gpu[];
  span_names: string[];
  flames: Flame[];
  heat: Heat;
}

/** The events that share a kind and a name, or with no kind the waits of one sort. */
export interface NameTotal {
  kind: Kind | null;
  name: number;
  count: number;
  time_ns: number;
  longest: [length: number, start: number, rank: number];
}
