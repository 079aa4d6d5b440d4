// What a lane's number says. `viewer/src/index/slice.rs` gives the numbers out.

import type { Kind, Rank, Track } from "./content";

export const HOST_WAITS = 0;
export const GPU_WAITS = 1;
export const HOST_PATH = 2;
export const GPU_PATH = 3;
const FIRST_OF_EVENTS = 4;
const DEPTHS = 16;

export interface EventLane {
  lane: number;
  track: Track;
  kind: Kind;
  depth: number;
  isOnGpu: boolean;
  /** MPI calls and NCCL's kernels, in which a rank may wait. */
  isCommunication: boolean;
}

/** `undefined` for the lanes of waits and of the critical path. */
export function eventLane(rank: Rank, lane: number): EventLane | undefined {
  const group = Math.floor((lane - FIRST_OF_EVENTS) / DEPTHS);
  const track = rank.tracks[group >> 1];
  if (!track) return undefined;
  const [kind, , device] = track;
  const depth = (lane - FIRST_OF_EVENTS) % DEPTHS;
  return {
    lane,
    track,
    kind,
    depth,
    isOnGpu: device !== null,
    isCommunication: isMessagePassing(kind) || group % 2 === 1,
  };
}

export function eventLanes(rank: Rank): EventLane[] {
  return rank.lanes.flatMap((lane) => eventLane(rank, lane) ?? []);
}

export function isMessagePassing(kind: Kind): boolean {
  return kind === "mpi" || kind === "gloo";
}

export const KIND_NAMES: Record<Kind, string> = {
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
