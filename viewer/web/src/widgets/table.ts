// A table that sorts by any column, and shows a long list a part at a time.

import { type Child, button, el, fill } from "../dom";
import { recall, remember } from "../memory";
import type { Hue } from "../theme";
import { UNKNOWN, count } from "../words";

/** So many letters stay on one line. */
const SHORT_TEXT = 24;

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
  /** Draws a bar beside each number. All bars of a table have one scale. */
  bar?: Hue;
  /** Said under the table if any row has no value. */
  lacking?: string;
}

export interface Extent {
  /** How many are shown before the reader asks for more. */
  firstRows?: number;
  /** The most that the report keeps. */
  mostRows?: number;
}

/** What the reader has done with a table. */
interface State {
  shown: number;
  sorted?: { column: number; isDescending: boolean };
}

/** Starts in the order given. A column with no value at all is left out. */
export function table<Item>(
  items: readonly Item[],
  allColumns: Column<Item>[],
  extent: Extent = {},
): HTMLElement {
  const { firstRows = 12, mostRows = Infinity } = extent;
  const columns = allColumns.filter((column) => items.some((item) => column.value(item) != null));
  const longest = columns
    .filter((column) => column.bar)
    .reduce((most, { value }) => items.reduce((most, it) => Math.max(most, Number(value(it) ?? 0)), most), 0);
  const key = `table ${columns.map((it) => it.title).join()}`;
  const state = (recall(key) as State | undefined) ?? { shown: 0 };
  const body = el("tbody");

  const draw = () => {
    const { column = -1, isDescending } = state.sorted ?? {};
    const value = columns[column]?.value;
    const sorted = value
      ? [...items].sort((a, b) => compare(value(a), value(b), isDescending ? -1 : 1))
      : items;
    const shown = Math.max(state.shown, items.length <= firstRows + 4 ? items.length : firstRows);
    fill(
      body,
      ...sorted
        .slice(0, shown)
        .map((item) => el("tr", "", ...columns.map((it) => titled(cell(item, it, longest), it.title)))),
    );
    for (const [nth, header] of headers.entries())
      header.ariaSort = nth !== column ? null : isDescending ? "descending" : "ascending";
    more.textContent = `Show more (${count(items.length - shown)} left)`;
    more.hidden = shown >= items.length;
  };
  const change = (part: Partial<State>) => {
    remember(key, Object.assign(state, part));
    draw();
  };
  const more = button("", () => {
    const known = body.rows.length;
    change({ shown: known + 200 });
    // The button may be gone, and is far below what is new.
    Object.assign(body.rows[known] ?? more, { tabIndex: -1 }).focus({ preventScroll: true });
  });
  const headers = columns.map((column, nth) => {
    const sort = () => {
      const isDescending =
        state.sorted?.column === nth ? !state.sorted.isDescending : column.write !== undefined;
      change({ sorted: { column: nth, isDescending } });
    };
    return el("th", classOf(column), button(column.title, sort, column.help));
  });
  draw();
  const notes = [
    items.length >= mostRows &&
      `The report keeps only the ${count(mostRows)} with the most time, and there may be more.`,
    ...allColumns.map(({ lacking, value }) => items.some((item) => value(item) == null) && lacking),
  ];
  return el(
    "div",
    "listing",
    el("div", "table", el("table", "", el("thead", "", el("tr", "", ...headers)), body)),
    more,
    ...notes.map((it) => it && el("p", "about", it)),
  );
}

/** On a narrow screen a row has no columns, and each cell says what it is. */
export function titled(cell: HTMLElement, title: string): HTMLElement {
  cell.dataset.title = title;
  return cell;
}

function cell<Item>(item: Item, column: Column<Item>, longest: number): HTMLElement {
  const value = column.value(item);
  if (column.cell) return el("td", column.write ? "number" : "", column.cell(item));
  if (!column.write) return el("td", "", text(String(value ?? UNKNOWN)));
  const figure = typeof value === "number" ? column.write(value) : UNKNOWN;
  const style = { width: `${(100 * Number(value)) / longest}%`, background: `var(--${column.bar ?? ""})` };
  return el("td", classOf(column), figure, !!column.bar && !!value && el("span", "bar", el("i", { style })));
}

/** A long text is cut after two lines, until it is clicked. */
export function text(words: string): HTMLElement {
  const isShort = words.length <= SHORT_TEXT;
  const element = el("div", { className: isShort ? "" : "lines", title: isShort ? "" : words }, words);
  element.onclick = () => element.classList.add("whole");
  return element;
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
