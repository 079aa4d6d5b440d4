// Which run this is, and whether it ended badly.

import type { Content } from "./data/content";
import { el } from "./dom";
import { counted, duration } from "./words";

export function title({ report }: Content): HTMLElement {
  const { name, outcome, exit_code, start_wall_ns, slurm_job, night, commit } = report.job;
  const step = report.steps.find((it) => it.step === report.step);
  const facts = [
    step && report.steps.length > 1 && `step ${step.step}`,
    step && counted(step.ranks, "rank"),
    step && duration(step.duration_ns),
    exit_code ? `${outcome} (exit code ${exit_code})` : outcome,
    start_wall_ns && moment(new Date(start_wall_ns / 1e6)),
    slurm_job && `job ${slurm_job}`,
    night && `night ${night}`,
    commit && `commit ${commit}`,
  ];
  const spans = facts.flatMap((it) => (it ? [" ", el("span", "", it)] : []));
  return el("h1", "", el("b", {}, name || "rankscope"), ...spans);
}

/** In the reader's time zone, with the year first. */
function moment(date: Date): string {
  const day = { year: "numeric", month: "2-digit", day: "2-digit" } as const;
  return date.toLocaleString("sv-SE", { ...day, hour: "2-digit", minute: "2-digit" }) + zone(date);
}

function zone(date: Date): string {
  const parts = new Intl.DateTimeFormat("en", { timeZoneName: "short" }).formatToParts(date);
  return ` ${parts.find((it) => it.type === "timeZoneName")?.value ?? ""}`;
}

/** A hang or a crash, without which every other tab would read as if the job had run well. */
export function alarm({ report, verdict }: Content): HTMLElement | undefined {
  const hang = report.findings[0]?.kind === "hang" ? verdict : undefined;
  const text = hang ?? report.ending?.text ?? report.stopped?.text;
  const more = el("a", { href: "#summary" }, "See the summary");
  return text ? el("p", "alarm", text, " ", more) : undefined;
}
