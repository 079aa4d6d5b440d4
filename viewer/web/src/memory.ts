// What the reader has chosen: the address, and beside it sorting, scrolling and the theme. All of it is in
// the history's entry, which survives a reload and needs no storage that a browser could refuse.

/** Browsers refuse to change an entry many times a second. */
const DELAY_MS = 150;

const kept = { ...(history.state as Record<string, unknown> | null) };
let pending: { address: string; over: string } | undefined;
let timer = 0;

export function recall(key: string): unknown {
  return kept[key];
}

export function remember(key: string, value: unknown): void {
  kept[key] = value;
  saveSoon();
}

/** Changes the address without adding to the history. */
export function replaceAddress(address: string): void {
  pending = { address, over: location.hash };
  saveSoon();
}

/** Makes a change from which Back returns. */
export function inNewEntry(change: () => void): void {
  save();
  history.pushState(kept, "");
  change();
  save();
}

export function save(): void {
  clearTimeout(timer);
  history.replaceState(kept, "", pending?.over === location.hash ? pending.address : null);
  [pending, timer] = [undefined, 0];
}

function saveSoon(): void {
  clearTimeout(timer);
  timer = setTimeout(save, DELAY_MS);
}

// A click may follow a link before the delay is over.
addEventListener("click", () => (timer ? save() : undefined), true);
