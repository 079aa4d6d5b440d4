// How each rank spent its time, and how much waiting it caused.

import type { RankReport } from "../data/report";
import type { Run } from "../data/run";
import { type Child, el, fill } from "../dom";
import { card, choice } from "../widgets/card";
import { bars } from "../widgets/chart";
import { legend } from "../widgets/legend";
import { table } from "../widgets/table";
import { bytes, duration, percent, tick } from "../words";
import { go, rankLink, viewOf } from "./links";

export function rankBars(run: Run): Child {
  const { ranks, window_ns } = run.content.report;
  if (!window_ns || ranks.every((it) => it.useful_ns === null)) return null;
  const blamed = new Set(run.blamed());
  const marked = ranks.flatMap((it, nth) => (blamed.has(it.rank) && blamed.size < ranks.length ? nth : []));
  const shared = {
    marked,
    across: "rank",
    label: (nth: number) => `${ranks[nth]?.rank ?? ""}`,
    onClick: (nth: number) => go(run, viewOf(run, ranks[nth]?.rank ?? null)),
    tip: (nth: number) => {
      const { rank, node, useful_ns, waited_ns, caused_ns } = ranks[nth] ?? {};
      const useful = `useful ${duration(useful_ns)} (${percent(useful_ns && useful_ns / window_ns)})`;
      return [
        `rank ${rank ?? ""} on ${node ?? ""}`,
        useful,
        `waited ${duration(waited_ns)}`,
        `made others wait ${duration(caused_ns)}`,
      ];
    },
  };
  const share = (ns: (rank: RankReport) => number) =>
    ranks.map((it) => (it.useful_ns === null ? null : Math.min(1, ns(it) / window_ns)));
  const time = () => [
    bars({
      ...shared,
      most: 1,
      write: percent,
      series: [
        { hue: "transfer", values: share(() => window_ns) },
        { hue: "waiting", values: share((it) => (it.useful_ns ?? 0) + (it.waited_ns ?? 0)) },
        { hue: "useful", values: share((it) => it.useful_ns ?? 0) },
      ],
    }),
    legend([
      ["useful", "useful"],
      ["waiting", "waiting"],
      ["transfer", "transfer and the rest"],
    ]),
  ];
  const caused = () => [
    bars({ ...shared, write: tick, series: [{ hue: "caused", values: ranks.map((it) => it.caused_ns) }] }),
    legend([["caused", "other ranks' waiting that goes back to this one"]]),
  ];
  const body = el("div");
  const charts = [
    { title: "Time", make: time },
    ...(ranks.some((it) => it.caused_ns) ? [{ title: "Waiting caused", make: caused }] : []),
  ];
  return card(
    "Ranks",
    `${marked.length > 0 ? "▼ marks what the first finding blames. " : ""}Click a bar to see its rank.`,
    choice(
      charts,
      (it) => it.title,
      (it) => fill(body, ...it.make()),
    ),
    body,
  );
}

export function rankTable(run: Run): Child {
  const ranks = [...run.content.report.ranks].sort((a, b) => (b.caused_ns ?? 0) - (a.caused_ns ?? 0));
  const columns = table(
    ranks,
    [
      { title: "Rank", value: (it) => it.rank, cell: (it) => rankLink(run, it.rank) },
      { title: "Node", value: (it) => it.node },
      { title: "Useful", value: (it) => it.useful_ns, write: duration, bar: "useful" },
      { title: "In MPI", value: (it) => it.mpi_ns, write: duration, bar: "transfer" },
      { title: "Waited", value: (it) => it.waited_ns, write: duration, bar: "waiting" },
      { title: "Made others wait", value: (it) => it.caused_ns, write: duration, bar: "caused" },
      { title: "Peak memory", value: (it) => it.peak_memory_bytes, write: bytes },
      { title: "Read", value: (it) => it.read_bytes, write: bytes },
      { title: "Written", value: (it) => it.written_bytes, write: bytes },
      {
        title: "Last call",
        help: "The call that it was inside when its data ends",
        value: (it) => it.last_call,
      },
    ],
    { firstRows: 8 },
  );
  return (
    ranks.length > 0 &&
    card(
      "Each rank",
      "The rank that waits most is a victim. The cause is the one that makes others wait.",
      columns,
    )
  );
}
