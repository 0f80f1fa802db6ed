// A sweep, as crates/report/src/sweep/data.rs writes it. Points are named by their index.

import { amount, grouped } from "../../format";

export interface Sweep extends Findings {
  parameters: { key: string; values: string[] }[];
  cost_formula: string | null;
  /** Each one's kind. */
  metrics: Record<string, string>;
  points: Point[];
  warnings: string[];
  extent: string;
  profiled: number;
  commands: string[];
  measures: (Findings & { headline: string })[];
}

export interface Point {
  values: Record<string, string>;
  status: "ok" | "failed" | "pending";
  error: string | null;
  totals: Record<string, number | undefined>;
  cycles_margin: number | null;
  seconds: number | null;
  speedup: number | null;
  cost: number | null;
}

export interface Findings {
  measure: string;
  ranking: number[];
  pareto: number[];
  sensitivity: Effect[];
  explained: number | null;
}

export interface Effect {
  key: string;
  saving: number;
  values: Level[];
}

export interface Level {
  value: string;
  points: number;
  typical: number;
  least: number;
  most: number;
}

/** What the parts of the panel share. */
export interface Shown {
  sweep: Sweep;
  findings: Findings;
  selected: number | undefined;
  select: (index: number) => void;
}

export const measureOf = (point: Point, measure: string) =>
  (measure === "time" ? point.seconds : point.totals[measure]) ?? undefined;

export const brief = (value: number, measure: string, digits = 3) =>
  measure === "time" ? amount(value * 1e9, "nanoseconds", digits) : amount(value, "count", digits);

export const exact = (value: number | undefined, measure: string) =>
  value === undefined ? "–" : measure === "time" ? brief(value, measure, 4) : grouped(value);

export const price = (cost: number | null) =>
  cost === null ? "–" : Math.abs(cost) >= 1000 ? grouped(cost) : String(Number(cost.toPrecision(4)));
