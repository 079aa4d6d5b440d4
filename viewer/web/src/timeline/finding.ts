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
  if (chosen !== null && finding.worst?.waiting.length)
    return finding.worst.rank === rank ? "late" : finding.worst.waiting.includes(rank) ? "waits" : undefined;
  const singlesOut = finding.ranks.length < content.ranks_captured && !OF_TRANSFER.includes(finding.kind);
  return singlesOut && finding.ranks.includes(rank) ? "cause" : undefined;
}
