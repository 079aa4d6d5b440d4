// What a finding says about the ranks and the time that the timeline shows.

import type { Finding, FindingKind } from "../data/report";
import type { Run } from "../data/run";

/** Their ranks move data, and hold nobody up by it. */
const OF_TRANSFER: FindingKind[] = ["exposed_communication", "slow_link"];

export type Badge = "late" | "cause" | "waits";

/** What its instance is. */
export function instanceName({ kind, worst }: Finding): string {
  if (kind === "hang") return "the hang";
  return worst?.waiting.length ? "worst wait" : OF_TRANSFER.includes(kind) ? "longest transfer" : "longest";
}

/** With no finding chosen, the ranks of the step's first are still worth pointing out. */
export function badgeOf({ content }: Run, chosen: number | null, rank: number): Badge | undefined {
  const { findings, step } = content.report;
  const finding = findings[(chosen ?? 0) - 1] ?? findings.find((it) => it.step === step);
  if (!finding) return undefined;
  const instance = chosen !== null && finding.worst?.waiting.length ? finding.worst : undefined;
  if (instance?.rank === rank) return "late";
  if (culprits(content, finding).includes(rank)) return "cause";
  return instance?.waiting.includes(rank) ? "waits" : undefined;
}

/** The ranks that it sets apart from the others as those to blame. */
export function culprits({ ranks_captured }: Run["content"], { ranks, kind }: Finding): number[] {
  return ranks.length < ranks_captured && !OF_TRANSFER.includes(kind) ? ranks : [];
}
