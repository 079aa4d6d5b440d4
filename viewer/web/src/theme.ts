// Light and dark colours. The hues are Okabe and Ito's, which all common kinds of colour blindness
// tell apart, and waiting is also hatched.

import { recall, remember } from "./memory";

const LIGHT = {
  page: "#f4f5f7",
  surface: "#ffffff",
  text: "#1b1f24",
  faint: "#5c6570",
  line: "#d8dce1",
  accent: "#0063a0",
  useful: "#c3cad3",
  compute: "#009e73",
  transfer: "#0072b2",
  waiting: "#e69f00",
  caused: "#b8430a",
  copy: "#cc79a7",
  launch: "#7cc5ef",
  range: "#cfc9bb",
  code: "#c4bce6",
  path: "#1b1f24",
};

export type Hue = keyof typeof LIGHT;

const DARK: Record<Hue, string> = {
  page: "#111417",
  surface: "#1b1f24",
  text: "#e6e9ec",
  faint: "#9aa4af",
  line: "#343b44",
  accent: "#6fbdf0",
  useful: "#4b5561",
  compute: "#12a87e",
  transfer: "#2f8ccb",
  waiting: "#e69f00",
  caused: "#ff8a50",
  copy: "#cc79a7",
  launch: "#7fb0cc",
  range: "#625d52",
  code: "#58508a",
  path: "#f0e442",
};

/** A colour as `ImageData` holds it. */
export type Pixel = number;

const system = matchMedia("(prefers-color-scheme: dark)");
let isFlipped = recall("is theme flipped") === true;
let isPrinting = false;

export function isDark(): boolean {
  return !isPrinting && system.matches !== isFlipped;
}

export function colour(hue: Hue): string {
  return (isDark() ? DARK : LIGHT)[hue];
}

export function pixel(hue: Hue): Pixel {
  const rgb = parseInt(colour(hue).slice(1), 16);
  return (0xff000000 | ((rgb & 0xff) << 16) | (rgb & 0xff00) | (rgb >> 16)) >>> 0;
}

export function css(value: Pixel): string {
  return `rgb(${value & 0xff},${(value >> 8) & 0xff},${(value >> 16) & 0xff})`;
}

/** `share` of the way from one colour to another. */
export function mix(from: Pixel, to: Pixel, share: number): Pixel {
  const part = Math.round(share * 256);
  const blend = (mask: number) => (((from & mask) * (256 - part) + (to & mask) * part) >>> 8) & mask;
  return (0xff000000 | blend(0xff00ff) | blend(0x00ff00)) >>> 0;
}

/** A lighter or darker variant that depends on the name alone, so that neighbours can be told apart. */
export function shade(base: Pixel, name: string): Pixel {
  let hash = 0;
  for (let at = 0; at < Math.min(name.length, 200); at++) hash = (hash * 31 + name.charCodeAt(at)) % 1009;
  const step = (hash % 5) - 1.5;
  return mix(base, step < 0 ? 0xff000000 : 0xffffffff, Math.abs(step) * 0.11);
}

/** Black or white, whichever reads better on a colour. */
export function ink(on: Pixel): string {
  const light = (shift: number) => (((on >> shift) & 0xff) / 255) ** 2.2;
  // At this luminance the two have the same contrast.
  return 0.2126 * light(0) + 0.7152 * light(8) + 0.0722 * light(16) > 0.179 ? "#000" : "#fff";
}

/** Applies the system's theme, now and when it changes, and on paper the light one. Returns what switches to the other one. */
export function followTheme(onChange: () => void): () => void {
  const apply = () => {
    const { style } = document.documentElement;
    for (const hue of Object.keys(LIGHT) as Hue[]) style.setProperty(`--${hue}`, colour(hue));
    style.colorScheme = isDark() ? "dark" : "light";
  };
  const change = (flipped: boolean, printing = isPrinting) => {
    const wasDark = document.documentElement.style.colorScheme === "dark";
    [isFlipped, isPrinting] = [flipped, printing];
    remember("is theme flipped", flipped);
    apply();
    if (isDark() !== wasDark) onChange();
  };
  apply();
  // While it prints, a browser says that the system is light.
  system.addEventListener("change", () => change(isFlipped));
  addEventListener("beforeprint", () => change(isFlipped, true));
  addEventListener("afterprint", () => change(isFlipped, false));
  return () => change(!isFlipped);
}
