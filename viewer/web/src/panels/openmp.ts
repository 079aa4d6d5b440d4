// The OpenMP regions, and the balance of their threads.

import type { Content } from "../data/content";
import type { Child } from "../dom";
import { card } from "../widgets/card";
import { table } from "../widgets/table";
import { count, duration, percent, sourcePlace } from "../words";

export function openmp({ report: { openmp: regions }, most_rows }: Content): Child {
  return (
    regions.length > 0 &&
    card(
      "OpenMP regions",
      "Least, mean and most are of a thread's work. Balance is the mean over the time that the region takes.",
      table(
        regions,
        [
          { title: "In", value: (it) => it.function },
          { title: "At", value: sourcePlace },
          { title: "Threads", value: (it) => it.threads, write: count },
          { title: "Time", value: (it) => it.time_ns, write: duration, bar: "useful" },
          { title: "Least", value: (it) => it.min_ns, write: duration },
          { title: "Mean", value: (it) => it.mean_ns, write: duration },
          { title: "Most", value: (it) => it.max_ns, write: duration },
          { title: "Balance", value: (it) => it.balance, write: percent },
        ],
        { mostRows: most_rows.openmp },
      ),
    )
  );
}
