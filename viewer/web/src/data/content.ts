// What `viewer/src/html/content.rs` writes. Times are nanoseconds on the aligned clock.

import type { AccountKind, OverRanks, Report, RowLimits, Surplus } from "./report";

export type Kind =
  "mpi" | "nccl" | "cuda_api" | "kernel" | "memcpy" | "memset" | "range" | "openacc" | "gloo";

export type Track = [kind: Kind, thread: number | null, device: number | null, stream: number | null];

/** What a name is of: an event, a wait, or a function on the main thread or another. */
export type Sort = Kind | "wait" | "function" | "thread_function";

/** Whose counters they are. A number is a GPU's. */
export type Owner = "rank" | "node" | number;

export interface Layout {
  /** Those that hold anything. */
  lanes: number[];
  /** Those whose stacks are drawn, the main one first, and how many more do work. */
  threads: { drawn: [id: number, name: string][]; left_out: number };
  /** Of the rank and its node. */
  counters: [owner: Owner, column: number][];
}

export interface Rank {
  rank: number;
  node: string;
  pid: number;
  start: number;
  end: number;
  tracks: Track[];
  layout: Layout;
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

/** Of the mean rank of two sides, the blamed first. */
export type Pair = [number, number];

/** A tree of stacks. Each frame comes after its caller and that caller's earlier callees. */
export type Flame = [depth: number, name: string, place: string, ns: Pair][];

/** A finding's ranks beside their peers. */
export interface Contrast {
  /** Counted from 1. */
  finding: number;
  sides: [string, string];
  ranks: Pair;
  /** How many of those the means are of. */
  read: Pair;
  paths: Surplus[];
  lines: Surplus[];
  flame: Flame;
}

/** In the order of a flame's frames. */
export interface TreeRow extends OverRanks {
  depth: number;
  function: string;
  file: string | null;
  line: number | null;
  total_share: number;
  self_share: number;
  waiting_share: number;
}

export interface Content {
  version: string;
  extent: "served" | "whole" | "overview";
  are_lists_cut: boolean;
  from: number;
  to: number;
  verdict: string;
  /** The ranks that have no data or no samples, and why. */
  absences: string[];
  /** For each finding, the entries of the account that hold its loss. */
  entries: AccountKind[][];
  report: Report;
  most_rows: RowLimits;
  ranks_captured: number;
  /** How many ranks the totals by name cover. */
  ranks_named: number;
  /** Those that the timeline can show, in order. */
  ranks: Rank[];
  gpus: Gpu[];
  span_names: string[];
  cpu: { contrasts: Contrast[]; flames: [ranks: string, flame: Flame][]; tree: TreeRow[] };
  heat: Heat;
}

/** The slices that share a sort and a name. */
export interface NameTotal {
  kind: Sort;
  name: number;
  count: number;
  time_ns: number;
  longest: [length: number, start: number, rank: number];
}
