// The first panel: the answer, and then the evidence.

import type { Finding } from "../data/report";
import type { Run } from "../data/run";
import { type Child, el } from "../dom";
import { ofFinding, toAddress } from "../timeline/view";
import { beside, card } from "../widgets/card";
import { capitalised, count, counted, duration, percent, spaced } from "../words";
import { account } from "./account";
import { efficiency } from "./efficiency";
import { heatMap } from "./heat";
import { iterations } from "./iterations";
import { openmp } from "./openmp";
import { rankBars, rankTable } from "./ranks";
import { roles } from "./roles";

/** More would push the findings off the first screen. */
const MOST_WARNINGS = 3;

export function summary(run: Run): Child[] {
  const { verdict, report } = run.content;
  const isStuck = report.findings.some((it) => it.kind === "hang");
  const endings = [report.ending, report.stopped].flatMap((it) => it?.text ?? []);
  return [
    // A job that hangs is killed for it, so how it ended comes second.
    ...(isStuck
      ? [el("p", "verdict ending", verdict), ...endings.map((it) => el("p", "", it))]
      : [...endings.map((it) => el("p", "ending", it)), el("p", "verdict", verdict)]),
    ...warnings(run),
    account(run),
    report.findings.length > 0 && el("ol", "findings", ...report.findings.map((it) => finding(run, it))),
    !isStuck &&
      report.positions.length > 0 &&
      card("Where the ranks were", "", ...report.positions.map((it) => el("p", "", it))),
    beside(efficiency(report), rankBars(run)),
    roles(run),
    openmp(run.content),
    heatMap(run),
    iterations(run),
    rankTable(run),
    extent(run),
  ];
}

/** What is missing altogether comes first, and all of it. */
function warnings({ content: { absences, report } }: Run): Child[] {
  const others = report.trust.warnings.filter((it) => !absences.includes(it));
  const shown = [...absences, ...others.slice(0, Math.max(MOST_WARNINGS - absences.length, 0))];
  const left = absences.length + others.length - shown.length;
  const more = left > 0 && el("a", { href: "#quality" }, `${counted(left, "more warning")} about the data →`);
  return [
    shown.length > 0 && el("div", "warning", ...shown.map((it) => el("p", "", `${capitalised(it)}.`)), more),
  ];
}

function finding(run: Run, it: Finding): HTMLElement {
  const saving =
    it.kind === "hang"
      ? `for ${duration(it.saving_ns)}`
      : `a fix saves about ${duration(it.saving_ns)} (${percent(it.saving_share)})`;
  const isShown = it.step === run.content.report.step;
  const elsewhere = [
    `in step ${it.step}, which `,
    el("code", "", `rankscope view --step ${it.step}`),
    " shows",
  ];
  const heading = el(
    "a",
    { className: "heading", ...(isShown && { href: toAddress(run, ofFinding(run, it)) }) },
    el("b", "", spaced(it.kind).replace("gpu", "GPU")),
    it.saving_ns > 0 && el("span", "", saving),
    isShown
      ? el("span", "go", it.worst ? "See the worst instance →" : "See the timeline →")
      : el("span", "", ...elsewhere),
  );
  return el(
    "li",
    "",
    heading,
    el("p", "", it.text),
    it.next_step && el("p", "next", el("b", "", "Next: "), it.next_step),
  );
}

/** What the file leaves out of a large run. */
export function extent({ content }: Run): Child {
  if (content.extent !== "overview") return null;
  const { ranks, ranks_captured, are_lists_cut } = content;
  const which =
    ranks.length < ranks_captured
      ? `${count(ranks.length)} of its ${count(ranks_captured)} ranks`
      : "every rank";
  return el(
    "p",
    "extent",
    `This run is too large for one file. The timeline has an overview of ${which}, and full detail around each finding. `,
    are_lists_cut && "Long lists are cut. ",
    el("code", "", "rankscope view"),
    " shows all of it.",
  );
}
