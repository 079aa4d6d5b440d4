// The parts of `report.json` that the page shows. `docs/report.md` defines each.

/** `null` where it was not measured. */
type Figure = number | null;

export interface Finding {
  kind: string;
  ranks: number[];
  saving_ns: number;
  saving_share: Figure;
  text: string;
  next_step: string | null;
  worst: { start_ns: number; end_ns: number; rank: number; waiting: number[] } | null;
}

export interface GpuReport {
  name: string;
  span_ns: number;
  idle_ns: number;
  compute_ns: number;
  communication_ns: number;
  memory_ns: number;
  overlap: Figure;
}

export interface RankReport {
  rank: number;
  node: string;
  useful_ns: Figure;
  mpi_ns: Figure;
  waited_ns: Figure;
  caused_ns: Figure;
  last_call: string | null;
  gpus: GpuReport[];
}

export interface OverRanks {
  min_ns: number;
  min_rank: number;
  mean_ns: number;
  max_ns: number;
  max_rank: number;
}

export interface Kernel extends OverRanks {
  name: string;
  count: number;
  time_ns: number;
  share: number;
  grid: number[] | null;
  block: number[] | null;
  registers: Figure;
  occupancy: { theoretical: number; limited_by: string[] } | null;
}

export interface GpuSummary {
  efficiency: { parallel: number; load_balance: Figure; communication: number; orchestration: number };
  time: { compute_ns: number; exposed_communication_ns: number; exposed_memory_ns: number; idle_ns: number };
  kernels: Kernel[];
  ranges: (OverRanks & {
    name: string | null;
    launches: number;
    compute_ns: number;
    communication_ns: number;
  })[];
}

export interface Flow {
  sender: number;
  receiver: number;
  count: number;
  bytes: number;
  wait_ns: number;
}

export interface Communication {
  ranks_per_block: number;
  matrix: Flow[];
  sizes: { up_to_bytes: number; count: number; bytes: number }[];
}

export interface NcclCollective {
  operation: string;
  ranks: number;
  bytes: Figure;
  count: number;
  wait_ns: number;
  transfer_ns: number;
  bus_gb_per_s: Figure;
}

export interface Iterations {
  name: string;
  stride: number;
  warmup: number;
  median_ns: number;
  each: { start_ns: number; duration_ns: number; late_rank: Figure; late_ns: Figure }[];
}

export interface Hotspot {
  function: string;
  file: string | null;
  line: Figure;
  self_share: number;
  total_share: number;
  self_ns: number;
  calls: Figure;
}

export interface OpenaccRegion extends OverRanks {
  name: string;
  function: string | null;
  file: string | null;
  line: Figure;
  count: number;
  bytes_to_device: number;
  bytes_from_device: number;
  kernel_ns: Figure;
}

export interface Report {
  job: { name: string; outcome: string; exit_code: Figure };
  ending: { text: string } | null;
  stopped: { text: string } | null;
  step: Figure;
  steps: { step: number; command: string; ranks: number; start_ns: number; duration_ns: number }[];
  trust: {
    ranks_expected: Figure;
    ranks_captured: number;
    events_lost: Figure;
    causality_violations: number;
    clock_bound_ns: Figure;
    warnings: string[];
  };
  nodes: {
    name: string;
    clock: { method: string; offset_ns: number; bound_ns: Figure; drift_ppm: Figure };
  }[];
  window_ns: Figure;
  startup_ns: Figure;
  warmup_ns: Figure;
  not_recorded_ns: Figure;
  shutdown_ns: Figure;
  efficiency: Record<"parallel" | "load_balance" | "communication" | "serialisation" | "transfer", Figure>;
  ranks: RankReport[];
  gpu: GpuSummary | null;
  openacc: OpenaccRegion[];
  waits: { sites: { kind: string; call: string; site: string | null; count: number; waited_ns: number }[] };
  causes: {
    kind: string;
    name: string;
    caused_ns: number;
    ranks: number[];
    functions: { function: string }[];
  }[];
  critical_path: {
    activities: { kind: string; name: string; time_ns: number; share: number; imbalance_ns: number }[];
  } | null;
  communication: Communication | null;
  nccl: NcclCollective[];
  iterations: Iterations | null;
  mpi_calls: (OverRanks & { name: string; count: number })[];
  hotspots: Hotspot[];
  sampling_notes: string[];
  positions: string[];
  findings: Finding[];
}
