// A table that sorts by any column, and shows a long list a part at a time.

import { type Child, button, el, fill } from "../dom";
import type { Hue } from "../theme";
import { UNKNOWN, count } from "../words";

export interface Column<Item> {
  title: string;
  /** What the column means, if its title does not say it all. */
  help?: string;
  /** What it sorts by. */
  value: (item: Item) => string | number | null | undefined;
  /** How a number is written. A column without it or `cell` holds text. */
  write?: (value: number) => string;
  /** In place of the value. */
  cell?: (item: Item) => Child;
  /** Whether long text takes a second line before it is cut. */
  wraps?: boolean;
  /** Draws a bar beside each number. */
  bar?: Hue;
}

/** Starts in the order given. A column with no value at all is left out. */
export function table<Item>(items: readonly Item[], allColumns: Column<Item>[], firstRows = 12): HTMLElement {
  const columns = allColumns.filter((column) => items.some((item) => column.value(item) != null));
  const largest = columns.map(({ value, bar }) =>
    bar ? items.reduce((most, it) => Math.max(most, Number(value(it))), 0) : 0,
  );
  const [body, more] = [el("tbody"), el("div", "more")];
  let [sorted, shown] = [[...items], items.length <= firstRows + 4 ? items.length : firstRows];

  const cell = (item: Item, column: Column<Item>, nth: number) => {
    const value = column.value(item);
    if (column.cell) return el("td", column.write ? "number" : "", column.cell(item));
    if (!column.write) {
      const text = String(value ?? UNKNOWN);
      return el("td", { title: text }, el("div", column.wraps ? "lines" : "name", text));
    }
    const cell = el("td", classOf(column), typeof value === "number" ? column.write(value) : UNKNOWN);
    if (column.bar && value) {
      const width = `${(100 * Number(value)) / (largest[nth] ?? 1)}%`;
      cell.append(el("span", "bar", el("i", { style: { width, background: `var(--${column.bar})` } })));
    }
    return cell;
  };
  const draw = () => {
    fill(
      body,
      ...sorted.slice(0, shown).map((item) => el("tr", "", ...columns.map((it, nth) => cell(item, it, nth)))),
    );
    const extend = () => {
      shown += 200;
      draw();
    };
    fill(more, shown < items.length && button(`Show more (${count(items.length - shown)} left)`, extend));
  };
  const headers = columns.map((column) => {
    const sort = () => {
      const isDescending = header.ariaSort ? header.ariaSort === "ascending" : column.write !== undefined;
      for (const other of headers) other.ariaSort = null;
      header.ariaSort = isDescending ? "descending" : "ascending";
      sorted = [...items].sort((a, b) => compare(column.value(a), column.value(b), isDescending ? -1 : 1));
      draw();
    };
    const header: HTMLElement = el("th", classOf(column), button(column.title, sort, column.help));
    return header;
  });
  draw();
  return el("div", "table", el("table", "", el("thead", "", el("tr", "", ...headers)), body), more);
}

function classOf({ write, bar }: Pick<Column<never>, "write" | "bar">): string {
  return bar ? "number barred" : write ? "number" : "";
}

const collator = new Intl.Collator("en", { numeric: true });

/** What was not measured comes last either way. */
function compare(a: string | number | null | undefined, b: typeof a, direction: number): number {
  if (a == null || b == null) return Number(a == null) - Number(b == null);
  return (
    direction *
    (typeof a === "number" && typeof b === "number" ? a - b : collator.compare(String(a), String(b)))
  );
}
