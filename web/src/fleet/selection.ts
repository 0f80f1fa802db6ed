// What the URL selects: a time and labels, and in a comparison those of the old side too.

import type { Pair } from "../data/payload";
import type { Edit, State } from "../state";
import type { Status } from "./server";

export const [SECOND, MINUTE, HOUR, DAY] = [1000, 60_000, 3_600_000, 86_400_000];
/** The store counts nanoseconds in 63 bits, which last until 2262. */
const END_OF_TIME = 9e12;

/** The first is the default. */
const TIMES: Record<string, string> = {
  newest: "The newest hour of data",
  "15m": "The last 15 minutes",
  "1h": "The last hour",
  "6h": "The last 6 hours",
  "1d": "The last day",
  "7d": "The last 7 days",
  "30d": "The last 30 days",
  all: "All time",
};

const OLD_TIMES: Record<string, string> = {
  same: "The same time",
  before: "The period before",
  "1d": "A day earlier",
  "7d": "A week earlier",
};

/** These count functions in one profile, and mean nothing in the next. */
export const POSITIONS: Edit = { fn: "", focus: "", zoom: "", path: "" };

export interface Side {
  /** Of its keys in the URL. */
  prefix: "" | "old_";
  presets: Record<string, string>;
  /** Undefined for a range that was dragged or typed. */
  preset: string | undefined;
  from: number;
  to: number;
  query: string;
}

export const rangeText = (from: number, to: number) =>
  [Math.max(0, from), Math.min(to, END_OF_TIME)].map(Math.round).join("-");

function typedRange(text: string | undefined): Pair<number> | undefined {
  const [, from, to] = (/^(\d+)-(\d+)$/.exec(text ?? "") ?? []).map(Number);
  return from !== undefined && to !== undefined && from < to && to <= END_OF_TIME ? [from, to] : undefined;
}

const lengthOf = (preset: string) =>
  parseInt(preset) * { m: MINUTE, h: HOUR, d: DAY }[preset.at(-1) as "m" | "h" | "d"];

function side(state: State, prefix: Side["prefix"], query: string, rangeOf: (preset: string) => Pair<number>): Side {
  const [presets, time] = [prefix ? OLD_TIMES : TIMES, state[`${prefix}time`]];
  const [names, typed] = [Object.keys(presets), typedRange(time)];
  const preset = typed ? undefined : (names.find((name) => name === time) ?? names[0]);
  const [from, to] = typed ?? rangeOf(preset!);
  return { prefix, presets, preset, from, to, query: state[`${prefix}query`] ?? query };
}

/** The only side, or the new one. */
export function newSide(state: State, { first, last, now }: Status): Side {
  const end = (Math.floor((last ?? now) / SECOND) + 1) * SECOND;
  return side(state, "", "", (preset) => {
    if (preset === "all") return [Math.floor((first ?? now) / SECOND) * SECOND, end];
    return preset === "newest" ? [end - HOUR, end] : [now - lengthOf(preset), now];
  });
}

/** What it does not say for itself, it has from the new one. */
export function oldSide(state: State, { from, to, query }: Side): Side {
  return side(state, "old_", query, (preset) => {
    const shift = preset === "same" ? 0 : preset === "before" ? to - from : lengthOf(preset);
    return [from - shift, to - shift];
  });
}

export function edited({ prefix }: Pick<Side, "prefix">, key: "time" | "query", value: string): Edit {
  // An absent selector would be the new side's.
  return { ...POSITIONS, [prefix + key]: prefix && key === "query" ? value || "{}" : value };
}

export const parametersOf = ({ from, to, query }: Side) => ({ from, to, query });

/** `2026-03-01T12:00:00`, in UTC. */
export const moment = (time: number) => new Date(time).toISOString().slice(0, 19);
