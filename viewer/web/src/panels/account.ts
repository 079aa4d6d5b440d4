// Where the time of all ranks goes.

import type { AccountKind } from "../data/report";
import type { Run } from "../data/run";
import { type Child, el } from "../dom";
import type { Hue } from "../theme";
import { ofFinding, toAddress } from "../timeline/view";
import { card } from "../widgets/card";
import { percent } from "../words";

/** Below this, an entry would read 0%. */
const LEAST_SHARE = 0.005;

const ENTRIES: Record<Exclude<AccountKind, "startup">, [name: string, hue: Hue]> = {
  useful: ["Useful", "compute"],
  waiting: ["Waiting for another rank", "waiting"],
  by_design: ["Idle by design", "range"],
  transfer: ["Transfer", "transfer"],
  file_io: ["Files", "copy"],
  no_core: ["No core to run on", "caused"],
  idle_threads: ["Idle threads", "waiting"],
  paused: ["Paused", "useful"],
  unexplained: ["Unexplained", "faint"],
  not_recorded: ["Not recorded", "faint"],
};

/** An entry's name, as a link to the first finding of this step whose loss it holds. */
function linked(run: Run, kind: AccountKind, name: string): Child[] {
  const { report, entries } = run.content;
  const nth = report.findings.findIndex((it, nth) => it.step === report.step && entries[nth]?.includes(kind));
  const finding = report.findings[nth];
  return finding
    ? [
        el(
          "a",
          { href: toAddress(run, ofFinding(run, finding)) },
          name,
          el("small", "", `finding ${nth + 1} →`),
        ),
      ]
    : [name];
}

export function account(run: Run): Child {
  const { report } = run.content;
  const entries = report.account.flatMap(({ kind, share }) => (kind === "startup" ? [] : { kind, share }));
  const judged = entries.reduce((sum, it) => sum + it.share, 0);
  if (judged === 0) return null;
  const lines = entries
    .filter((it) => it.share >= LEAST_SHARE * judged)
    .sort((a, b) => b.share - a.share)
    .flatMap(({ kind, share }) => {
      const [name, hue] = ENTRIES[kind];
      const style = { width: `${(100 * share) / judged}%`, backgroundColor: `var(--${hue})` };
      return [
        el("div", "", ...linked(run, kind, name)),
        el("div", "meter", el("i", { style })),
        el("b", "", percent(share / judged)),
      ];
    });
  const note = `Of all ranks' time after start-up. Start-up and shut-down are ${percent(1 - judged)} of the whole.`;
  return card("Where the time goes", note, el("div", "tree account", ...lines));
}
