// The ranks that a finding blames beside their peers: by call path, by line, and as a flame graph.

import type { Contrast } from "../data/content";
import type { Surplus } from "../data/report";
import type { Run } from "../data/run";
import { type Child, el, fill } from "../dom";
import { mix, pixel } from "../theme";
import { ofFinding, toAddress } from "../timeline/view";
import { card, choice } from "../widgets/card";
import { type Frame, flameGraph } from "../widgets/flame";
import { legend } from "../widgets/legend";
import { type Column, table, text } from "../widgets/table";
import { capitalised, count, counted, duration, fitted, unscoped } from "../words";

/** A longer list of ranks is given by its length. */
const MOST_LETTERS = 20;
/** Of a function's callers, in its row. */
const MOST_CALLERS = 3;

export function contrasts(run: Run): Child[] {
  const { contrasts } = run.content.cpu;
  if (contrasts.length === 0) return [];
  const [tables, graph] = [el("div", "listing"), el("div", "cards")];
  const show = (contrast: Contrast) => {
    fill(tables, ...surpluses(run, contrast));
    fill(graph, differentialFlame(contrast));
  };
  return [
    card(
      "What the blamed ranks do differently",
      "",
      choice(contrasts, (it) => `Finding ${it.finding}`, show),
      tables,
    ),
    graph,
  ];
}

/** A column for the text of a line. */
export function source<Item extends { source: string | null }>(): Column<Item> {
  return {
    title: "Source",
    value: (it) => it.source,
    cell: (it) => el("code", "", text(it.source ?? "")),
    lacking: "A line has its text only if it was hot, and its file could be read on the cluster.",
  };
}

function namesOf({ sides, ranks }: Contrast): [string, string] {
  const name = (side: 0 | 1, noun: string) =>
    sides[side].length <= MOST_LETTERS ? sides[side] : counted(ranks[side], noun);
  return [name(0, "blamed rank"), name(1, "peer")];
}

function surpluses(run: Run, contrast: Contrast): Child[] {
  const [{ paths, lines, ranks, read }, [blamed, peers]] = [contrast, namesOf(contrast)];
  const title = (name: string, ranks: number) => capitalised(ranks > 1 ? `mean of ${name}` : name);
  const figures: Column<Surplus>[] = [
    { title: "More by", value: (it) => it.blamed_ns - it.peers_ns, write: duration, bar: "caused" },
    { title: title(blamed, ranks[0]), value: (it) => it.blamed_ns, write: duration },
    { title: title(peers, ranks[1]), value: (it) => it.peers_ns, write: duration },
    {
      title: "Ratio",
      value: (it) => it.blamed_ns / it.peers_ns,
      write: (it) => (it > 100 ? "over 100x" : `${it.toFixed(1)}x`),
    },
  ];
  const functionOf = (it: Surplus) => it.path.at(-1) ?? "";
  const withCallers = (it: Surplus) => {
    const callers = it.path.slice(0, -1).map((name) => fitted(name, 40));
    const nearest = [...(callers.length > MOST_CALLERS ? ["…"] : []), ...callers.slice(-MOST_CALLERS)];
    return el(
      "div",
      { title: it.path.join("\n") },
      text(unscoped(functionOf(it), 70)),
      el("small", "lines whole", nearest.join(" > ")),
    );
  };
  const finding = run.content.report.findings[contrast.finding - 1];
  const sample =
    read[0] + read[1] < ranks[0] + ranks[1]
      ? ` Of the two sides, ${count(read[0])} and ${count(read[1])} ranks were read.`
      : "";
  return [
    el(
      "p",
      "about",
      `${capitalised(blamed)} beside ${peers}, from samples in the measured window: all of the main thread's time, and the other threads' work.${sample} `,
      finding &&
        el("a", { href: toAddress(run, ofFinding(run, finding)) }, `See finding ${contrast.finding} →`),
    ),
    paths.length > 0
      ? table(
          paths,
          [{ title: "Function, and its callers", value: functionOf, cell: withCallers }, ...figures],
          { firstRows: 4 },
        )
      : el("p", "", "No one function takes 1% more of their time."),
    lines.length > 0 &&
      table(lines, [{ title: "Line", value: (it) => it.line }, source(), ...figures], { firstRows: 4 }),
  ];
}

function differentialFlame(contrast: Contrast): Child {
  const [names, body] = [namesOf(contrast), el("div")];
  const colour = ({ times: [blamed, peers] }: Frame) => {
    const lead = (blamed - peers) / Math.max(blamed, peers);
    return mix(
      mix(pixel("surface"), pixel("useful"), 0.5),
      pixel(lead > 0 ? "caused" : "transfer"),
      0.8 * Math.abs(lead),
    );
  };
  const figures = ({ times }: Frame) => names.map((name, side) => `${duration(times[side])} on ${name}`);
  const show = (side: 0 | 1) => {
    const title = `${capitalised(names[side])}: ${duration(contrast.flame[0]?.[3][side])}${contrast.ranks[side] > 1 ? ", for the mean rank" : ""}`;
    fill(body, flameGraph(contrast.flame, { title, side, colour, figures }));
  };
  return card(
    "Differential flame graph",
    "Callers are above what they call. Width is one side's time, and colour is how it differs from the other's.",
    choice<0 | 1>([0, 1], (side) => `Widths of ${names[side]}`, show),
    body,
    legend([
      ["caused", `more on ${names[0]}`],
      ["useful", "alike"],
      ["transfer", `more on ${names[1]}`],
    ]),
  );
}
