// Numbers as people read them, in the forms that the terminal uses.

import type { Figure, Unit } from "./data/payload";
import { clamp, fraction } from "./data/util";

const SUFFIXES: Record<Unit, string[]> = {
  count: ["", "k", "M", "G", "T", "P", "E"],
  nanoseconds: [" ns", " µs", " ms", " s"],
  bytes: [" B", " kB", " MB", " GB", " TB", " PB"],
};

/** `999`, `1.23k`, `45.6 ms` */
export function amount(value: number, unit: Unit = "count", digits = 3): string {
  const suffixes = SUFFIXES[unit];
  let [size, power] = [Math.abs(value), 0];
  for (; size >= 999.5 && power + 1 < suffixes.length; power++) size /= 1000;
  const whole = size < 9.995 ? 1 : size < 99.95 ? 2 : 3;
  const decimals = power === 0 && (Number.isInteger(size) || size >= 10) ? 0 : Math.min(12, digits - whole);
  return `${value < 0 ? "−" : ""}${size.toFixed(decimals)}${suffixes[power]!}`;
}

export const grouped = (value: number) => Math.round(value).toLocaleString("en-US");
export const counted = (count: number, noun: string) => `${grouped(count)} ${noun}${count === 1 ? "" : "s"}`;
export const signed = (value: number, unit: Unit) => (value > 0 ? "+" : "") + amount(value, unit);

export function percent(part: number, whole: number, decimals = 1): string {
  const [share, least] = [100 * fraction(part, whole), 10 ** -decimals];
  if (Math.abs(share) >= least / 2) return `${share.toFixed(decimals).replace("-", "−")}%`;
  return share > 0 ? `<${least.toFixed(decimals)}%` : "0%";
}

/** `±1.1`, in percentage points. Empty if it would read as zero. */
export function points(margin: number, whole: number): string {
  const share = 100 * fraction(margin, whole);
  return share >= 0.05 ? `±${share.toFixed(1)}` : "";
}

/** `38.2% ±1.1` */
export const share = ([value, margin]: Figure, whole: number) =>
  `${percent(value, whole)} ${points(margin, whole)}`.trim();

/** `±1.2%` of the value itself. Empty if it is exact or zero. */
export function relativeMargin(margin: number, value: number): string {
  const size = 100 * fraction(margin, value);
  return size > 0 ? `±${Math.max(size, 0.01).toFixed(size < 0.995 ? 2 : size < 9.95 ? 1 : 0)}%` : "";
}

/** `+12.0%` of the old value. */
export function growth(old: number, now: number): string {
  if (old === now) return "0%";
  if (old === 0) return "from zero";
  const size = Math.abs(now - old) / old;
  // Enough digits that a small change never reads as none.
  const decimals = clamp(Math.ceil(-1 - Math.log10(size)), 1, 12);
  return (now > old ? "+" : "−") + percent(size, 1, size < 10 ? decimals : 0);
}

export const times = (ratio: number) => (ratio < 1000 ? `${ratio.toFixed(ratio < 9.995 ? 2 : 1)}×` : "over 1,000×");
export const baseName = (path: string) => path.slice(path.lastIndexOf("/") + 1);
export const capitalised = (text: string) => text.charAt(0).toUpperCase() + text.slice(1);
