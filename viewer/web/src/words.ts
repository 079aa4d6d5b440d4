// Numbers as people write them, in the same way as the terminal report.

/** What stands for a figure that was not measured. */
export const UNKNOWN = "–";

type Figure = number | null | undefined;

const TIME_UNITS = [
  [1e9, "s"],
  [1e6, "ms"],
  [1e3, "µs"],
  [1, "ns"],
] as const;
const BYTE_UNITS = [
  [2 ** 40, "TiB"],
  [2 ** 30, "GiB"],
  [2 ** 20, "MiB"],
  [2 ** 10, "KiB"],
  [1, "B"],
] as const;

function threeDigits(value: number): string {
  return value.toFixed(Number(Math.abs(value) < 99.95) + Number(Math.abs(value) < 9.995));
}

function timeUnit(ns: number): readonly [number, string] {
  return TIME_UNITS.find(([size]) => Math.abs(ns) >= size * 0.9995) ?? [1, "ns"];
}

export function duration(ns: Figure): string {
  if (ns == null) return UNKNOWN;
  const [size, unit] = timeUnit(ns);
  return `${size === 1 ? Math.round(ns) : threeDigits(ns / size)} ${unit}`;
}

/** A round time on an axis, with the digits that the step between its marks needs. */
export function tick(ns: number, largest = ns, step = ns): string {
  if (ns === 0) return "0";
  const [size, unit] = timeUnit(largest);
  const decimals = (step / size).toFixed(9).replace(/0*$/, "").split(".")[1];
  return `${(ns / size).toFixed(decimals?.length)} ${unit}`;
}

/** To the nanosecond, as SQL gives it. */
export function exactly(ns: number): string {
  return Math.abs(ns) < 1000 ? `${ns} ns` : `${duration(ns)} (${count(ns)} ns)`;
}

export function bytes(amount: Figure): string {
  if (amount == null) return UNKNOWN;
  const [size, unit] = BYTE_UNITS.find(([size]) => amount >= size) ?? [1, "B"];
  const value = amount / size;
  return `${Number.isInteger(value) || size === 1 ? Math.round(value) : threeDigits(value)} ${unit}`;
}

export function percent(ratio: Figure): string {
  if (ratio == null) return UNKNOWN;
  return ratio > 0 && ratio < 0.005 ? "<1%" : `${Math.round(ratio * 100)}%`;
}

export function count(amount: Figure): string {
  return amount == null ? UNKNOWN : Math.round(amount).toLocaleString("en-US");
}

export function counted(amount: number, noun: string): string {
  return `${count(amount)} ${noun}${amount === 1 ? "" : "s"}`;
}

/** `2,0-1,7`, in the order given. */
export function ranges(numbers: Iterable<number>): string {
  const runs: [number, number][] = [];
  for (const number of numbers) {
    const last = runs.at(-1);
    if (last?.[1] === number - 1) last[1] = number;
    else runs.push([number, number]);
  }
  return runs.map(([first, last]) => (first === last ? `${first}` : `${first}-${last}`)).join(",");
}

/** `rank 2`, or `ranks 0-3`. */
export function rankRange(first: number, last: number): string {
  return first === last ? `rank ${first}` : `ranks ${first}-${last}`;
}

/** `solver.f90:12`, with as much of that as is known. */
export function sourcePlace({ file, line }: { file: string | null; line: number | null }): string | null {
  return file && [file.split("/").at(-1), line].filter(Boolean).join(":");
}

/** `late_sender` as `late sender`. */
export function spaced(name: string): string {
  return name.replaceAll("_", " ");
}

/** A name without as many of its outer scopes, which say least, as it takes to fit in so many letters. */
export function unscoped(name: string, letters: number): string {
  const scope =
    name.length > letters ? /^(void |\w+::|\(anonymous namespace\)::)/.exec(name)?.[0] : undefined;
  return scope ? unscoped(name.slice(scope.length), letters) : name;
}

/** The same, and cut if that is not enough. */
export function fitted(name: string, letters: number): string {
  const rest = unscoped(name, letters);
  return rest.length <= letters ? rest : `${rest.slice(0, letters - 1)}…`;
}

/**
 * For each of some names, a short form that tells it from the others. Where two begin alike, it skips to
 * where they differ.
 */
export function toldApart(names: string[], letters: number): Map<string, string> {
  const sorted = [...new Set(names)].map((name) => ({ name, text: unscoped(name, letters) }));
  sorted.sort((a, b) => (a.text < b.text ? -1 : 1));
  const shared = (a: string, b = "") => {
    let length = 0;
    while (length < a.length && a[length] === b[length]) length++;
    return length;
  };
  const uses = new Map<string, number>();
  const shorten = ({ name, text }: (typeof sorted)[number], nth: number): [string, string] => {
    const alike = Math.max(shared(text, sorted[nth - 1]?.text), shared(text, sorted[nth + 1]?.text));
    const word = alike - (/\w{0,12}$/.exec(text.slice(0, alike))?.[0].length ?? 0);
    const half = letters >> 1;
    const isApart = text.length <= letters || alike < letters - 8;
    const short = isApart
      ? fitted(text, letters)
      : `${text.slice(0, half)}…${fitted(text.slice(word), half)}`;
    uses.set(short, (uses.get(short) ?? 0) + 1);
    return [name, uses.get(short) === 1 ? short : `${short} (${uses.get(short) ?? 0})`];
  };
  return new Map(sorted.map(shorten));
}

/** With a capital. */
export function capitalised(text: string): string {
  return text.replace(/^./, (it) => it.toUpperCase());
}

export function clamp(value: number, least: number, most: number): number {
  return Math.max(least, Math.min(most, value));
}
