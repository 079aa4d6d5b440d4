// What a lane's number says. `viewer/src/index/slice.rs` gives the numbers out.

import type { Rank, Sort } from "./content";

export const HOST_WAITS = 0;
export const GPU_WAITS = 1;
export const HOST_PATH = 2;
export const GPU_PATH = 3;
const FIRST_OF_STACKS = 4;
const LANES_PER_THREAD = 25;
const FIRST_OF_EVENTS = FIRST_OF_STACKS + 8 * LANES_PER_THREAD;
const DEPTHS = 16;

/** A lane of events or of sampled functions. */
export interface EventLane {
  lane: number;
  kind: Exclude<Sort, "wait">;
  thread: number | null;
  device: number | null;
  stream: number | null;
  depth: number;
  isOnGpu: boolean;
  /** MPI calls and NCCL's kernels, in which a rank may wait. */
  isCommunication: boolean;
  /** For functions: the thread's place among those that are drawn, and whether this is its top function. */
  stack?: { thread: number; isTop: boolean };
}

/** `undefined` for the lanes of waits and of the critical path. */
export function eventLane(rank: Rank, lane: number): EventLane | undefined {
  if (lane < FIRST_OF_EVENTS) return stackLane(rank, lane);
  const group = Math.floor((lane - FIRST_OF_EVENTS) / DEPTHS);
  const track = rank.tracks[group >> 1];
  if (!track) return undefined;
  const [kind, thread, device, stream] = track;
  const depth = (lane - FIRST_OF_EVENTS) % DEPTHS;
  const isCommunication = isMessagePassing(kind) || group % 2 === 1;
  return { lane, kind, thread, device, stream, depth, isOnGpu: device !== null, isCommunication };
}

function stackLane(rank: Rank, lane: number): EventLane | undefined {
  const place = Math.floor((lane - FIRST_OF_STACKS) / LANES_PER_THREAD);
  const [thread] = rank.layout.threads.drawn[place] ?? [];
  if (thread === undefined) return undefined;
  const nth = (lane - FIRST_OF_STACKS) % LANES_PER_THREAD;
  return {
    lane,
    kind: place === 0 ? "function" : "thread_function",
    thread,
    device: null,
    stream: null,
    depth: Math.max(nth - 1, 0),
    isOnGpu: false,
    isCommunication: false,
    stack: { thread: place, isTop: nth === 0 },
  };
}

export function eventLanes(rank: Rank): EventLane[] {
  return rank.layout.lanes.flatMap((lane) => eventLane(rank, lane) ?? []);
}

export function isMessagePassing(kind: Sort): boolean {
  return kind === "mpi" || kind === "gloo";
}

export function isLaunch({ kind }: EventLane): boolean {
  return kind === "cuda_api" || kind === "nccl";
}

export function isSampled(kind: Sort): boolean {
  return kind === "function" || kind === "thread_function";
}

/** A sampled name in brackets is a state, such as sleep, and no function. */
export function isState(kind: Sort, name: string): boolean {
  return isSampled(kind) && name.startsWith("[");
}

export function kindName(kind: Sort, name: string): string {
  return isState(kind, name) ? KIND_NAMES[kind].replace("function", "state") : KIND_NAMES[kind];
}

export const KIND_NAMES: Record<Sort, string> = {
  wait: "wait",
  function: "function",
  thread_function: "function on other threads",
  gloo: "gloo call",
  range: "range",
  openacc: "OpenACC",
  mpi: "MPI",
  nccl: "NCCL call",
  cuda_api: "CUDA call",
  kernel: "kernel",
  memcpy: "copy",
  memset: "memset",
};
