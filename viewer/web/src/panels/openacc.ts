// The OpenACC directives that ran.

import type { Run } from "../data/run";
import type { Child } from "../dom";
import { card } from "../widgets/card";
import { table } from "../widgets/table";
import { bytes, count, duration, sourcePlace } from "../words";
import { spreadColumns } from "./links";

export function openacc(run: Run): Child[] {
  return [
    card(
      "OpenACC directives",
      "Mean, least and most are of the host's time on a rank. An async region's cost is in its kernels and its wait.",
      table(
        run.content.report.openacc,
        [
          { title: "Directive", value: (it) => it.name.replace(/^acc /, "") },
          { title: "At", value: sourcePlace },
          { title: "In", value: (it) => it.function },
          { title: "Calls", value: (it) => it.count, write: count },
          ...spreadColumns(run),
          {
            title: "Kernels",
            help: "Their time on the mean rank",
            value: (it) => it.kernel_ns || null,
            write: duration,
          },
          { title: "To GPU", value: (it) => it.bytes_to_device || null, write: bytes },
          { title: "From GPU", value: (it) => it.bytes_from_device || null, write: bytes },
        ],
        { mostRows: run.content.most_rows.openacc },
      ),
    ),
  ];
}
