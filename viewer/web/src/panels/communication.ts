// Who sent what to whom, and the time in each MPI function and NCCL collective.

import type { Communication, Flow } from "../data/report";
import type { Run } from "../data/run";
import { type Child, el, fill } from "../dom";
import { beside, card, choice } from "../widgets/card";
import { bars } from "../widgets/chart";
import { grid, stride } from "../widgets/grid";
import { table } from "../widgets/table";
import { bytes, clamp, count, counted, duration, rankRange } from "../words";
import { nameColumn, spreadColumns } from "./links";

const MEASURES = [
  { title: "Bytes", of: (it: Flow) => it.bytes, write: bytes, hue: "transfer" },
  {
    title: "Messages",
    of: (it: Flow) => it.count,
    write: (it: number) => counted(it, "message"),
    hue: "transfer",
  },
  { title: "Waiting", of: (it: Flow) => it.wait_ns, write: duration, hue: "waiting" },
] as const;

export function communication(run: Run): Child[] {
  const { report, most_rows } = run.content;
  const { communication, mpi_calls, nccl, trust } = report;
  return [
    !!communication?.matrix.length &&
      beside(matrix(communication, trust.ranks_expected ?? 0), sizes(communication)),
    mpi_calls.length > 0 &&
      card(
        "MPI calls",
        "A rank's time within the measured window, waiting included.",
        table(
          [...mpi_calls].sort((a, b) => b.mean_ns - a.mean_ns),
          [
            nameColumn(run, "Function", mpi_calls),
            { title: "Calls", value: (it) => it.count, write: count },
            ...spreadColumns(run),
          ],
          { mostRows: most_rows.mpi_calls },
        ),
      ),
    nccl.length > 0 &&
      card(
        "NCCL collectives",
        "Means for one collective on one rank, within the measured window. Bus bandwidth is as in nccl-tests, and leaves waiting out.",
        table(
          nccl,
          [
            { title: "Operation", value: (it) => `${it.operation}${it.inferred ? " (inferred)" : ""}` },
            { title: "Ranks", value: (it) => it.ranks, write: count },
            {
              title: "Size",
              value: (it) => it.bytes,
              write: bytes,
              lacking: "A size is known only where the calls to NCCL were seen.",
            },
            { title: "Count", value: (it) => it.count, write: count },
            { title: "Waiting", value: (it) => it.wait_ns, write: duration, bar: "waiting" },
            { title: "Transfer", value: (it) => it.transfer_ns, write: duration, bar: "transfer" },
            {
              title: "Bus bandwidth",
              value: (it) => it.bus_gb_per_s,
              write: (it) => `${Number(it.toPrecision(3))} GB/s`,
              lacking:
                "There is no bandwidth without a size, or for a group of operations that share one kernel.",
            },
          ],
          { mostRows: most_rows.nccl },
        ),
        nccl.some((it) => it.inferred) &&
          el("p", "about", "An inferred collective's kernels were matched by their names and order alone."),
      ),
  ];
}

function matrix({ matrix, ranks_per_block: block }: Communication, expected: number): Child {
  const ranks = Math.max(expected, ...matrix.map((it) => Math.max(it.sender, it.receiver) + 1));
  const side = Math.ceil(ranks / block);
  const flows = new Map(matrix.map((it) => [(it.sender / block) * side + it.receiver / block, it]));
  const name = (nth: number) => rankRange(nth * block, Math.min(ranks, (nth + 1) * block) - 1);
  const body = el("div");
  const show = ({ of, write, hue }: (typeof MEASURES)[number]) => {
    const most = Math.max(...matrix.map(of));
    const picture = grid({
      rows: side,
      columns: side,
      // Any traffic at all must look different from none.
      value: (row, column) => {
        const flow = flows.get(row * side + column);
        return flow && of(flow) > 0 ? 0.12 + (0.88 * of(flow)) / most : 0;
      },
      hue,
      scale: ["0", write(most)],
      size: (room) => {
        const length = side * clamp(Math.floor(Math.min(room, 384) / side), 3, 64);
        return [length, length];
      },
      rowLabel: (row) => `${row * block}`,
      columnLabels: (width) => {
        const every = stride(side, width, 12 + 7 * `${ranks}`.length);
        return Array.from({ length: Math.ceil(side / every) }, (_, nth) => [
          (nth * every + 0.5) / side,
          `${nth * every * block}`,
        ]);
      },
      titles: { rows: "sender", columns: "receiver" },
      tip: (row, column) => {
        const flow = flows.get(row * side + column);
        const figures = flow
          ? [
              `${bytes(flow.bytes)} in ${counted(flow.count, "message")}`,
              `${duration(flow.wait_ns)} of waiting`,
            ]
          : ["no messages"];
        return [`${name(row)} to ${name(column)}`, ...figures];
      },
    });
    fill(body, picture);
  };
  const about = `Point-to-point messages${block > 1 ? `, with ${block} ranks to a row and a column` : ""}.`;
  return card(
    "Who sends to whom",
    about,
    choice([...MEASURES], (it) => it.title, show),
    body,
  );
}

function sizes({ sizes }: Communication): Child {
  const [least, most] = [sizes[0]?.up_to_bytes ?? 0, sizes.at(-1)?.up_to_bytes ?? 0];
  const powers = Array.from({ length: 63 }, (_, power) => 2 ** power);
  const limits = [0, ...powers].filter((it) => it >= least / 4 && it <= Math.max(most, 1) * 4);
  const classes = limits.map(
    (limit) => sizes.find((it) => it.up_to_bytes === limit) ?? { up_to_bytes: limit, count: 0, bytes: 0 },
  );
  const chart = bars({
    across: "size, rounded up to a power of two",
    up: "messages",
    height: 440,
    label: (nth) => bytes(limits[nth]),
    write: (it) =>
      Number.isInteger(it)
        ? it.toLocaleString("en-US", { notation: "compact", maximumFractionDigits: 2 })
        : "",
    series: [{ hue: "transfer", values: classes.map((it) => it.count) }],
    tip: (nth) => [
      `up to ${bytes(limits[nth])}`,
      counted(classes[nth]?.count ?? 0, "message"),
      `${bytes(classes[nth]?.bytes)} in all`,
    ],
  });
  return card("Message sizes", "How many messages there are of each size.", chart);
}
