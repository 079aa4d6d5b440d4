// The first panel: the answer, and then the evidence.

import type { Finding } from "../data/report";
import type { Run } from "../data/run";
import { type Child, el } from "../dom";
import { ofFinding, toAddress } from "../timeline/view";
import { beside, card } from "../widgets/card";
import { count, counted, duration, percent, spaced } from "../words";
import { account } from "./account";
import { efficiency } from "./efficiency";
import { heatMap } from "./heat";
import { iterations } from "./iterations";
import { openmp } from "./openmp";
import { rankBars, rankTable } from "./ranks";

export function summary(run: Run): Child[] {
  const { verdict, report } = run.content;
  const { warnings } = report.trust;
  const isStuck = report.findings.some((it) => it.kind === "hang");
  return [
    report.ending && el("p", "ending", report.ending.text),
    report.stopped && el("p", "ending", report.stopped.text),
    el("p", "verdict", verdict),
    warnings.length > 0 &&
      el(
        "a",
        { className: "warning", href: "#quality" },
        `${counted(warnings.length, "warning")} about the data: ${warnings[0] ?? ""}`,
      ),
    account(report),
    report.findings.length > 0 && el("ol", "findings", ...report.findings.map((it) => finding(run, it))),
    !isStuck &&
      report.positions.length > 0 &&
      card("Where the ranks were", "", ...report.positions.map((it) => el("p", "", it))),
    beside(efficiency(report), rankBars(run)),
    openmp(report),
    heatMap(run),
    iterations(run),
    rankTable(run),
    extent(run),
  ];
}

function finding(run: Run, it: Finding): HTMLElement {
  const saving =
    it.kind === "hang"
      ? `for ${duration(it.saving_ns)}`
      : `a fix saves about ${duration(it.saving_ns)} (${percent(it.saving_share)})`;
  const isShown = it.step === run.content.report.step;
  const link = el(
    "a",
    isShown ? { href: toAddress(run, ofFinding(run, it)) } : "",
    el(
      "div",
      "heading",
      el("b", "", spaced(it.kind).replace("gpu", "GPU")),
      it.saving_ns > 0 && el("span", "", saving),
      isShown
        ? el("span", "go", it.worst ? "See the worst instance →" : "See the timeline →")
        : el(
            "span",
            "",
            `in step ${it.step}, which `,
            el("code", "", `rankscope view --step ${it.step}`),
            " shows",
          ),
    ),
    el("p", "", it.text),
    it.next_step && el("p", "next", el("b", "", "Next: "), it.next_step),
  );
  return el("li", "", link);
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
