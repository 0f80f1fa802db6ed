// The dependence graph's figures: Top-Down, costs of sets of causes, and what-ifs.

import type { Figure, Findings, Part } from "./payload";
import { clamp, fraction, largest, sum, upTo } from "./util";

/** Top-Down's first level, with the back end split in two. The first is useful work, and the rest are losses. */
export const BOTTLENECKS = [
  {
    key: "retiring",
    label: "Retiring",
    colour: "--retiring",
    meaning: "doing useful work",
    verdict: "spent on useful work",
  },
  {
    key: "frontend_bound",
    label: "Front end",
    colour: "--front-end",
    meaning: "waiting for instructions",
    verdict: "lost in fetching instructions",
  },
  {
    key: "bad_speculation",
    label: "Speculation",
    colour: "--speculation",
    meaning: "lost to wrong guesses",
    verdict: "lost to wrong guesses",
  },
  {
    key: "memory_bound",
    label: "Memory",
    colour: "--memory",
    meaning: "waiting for loads and stores",
    verdict: "lost waiting for memory",
  },
  {
    key: "core_bound",
    label: "Core",
    colour: "--core",
    meaning: "waiting for arithmetic",
    verdict: "lost waiting for arithmetic",
  },
] as const;

/** Code that loses less than this share of its slots to any one cause has no bottleneck. */
const LEAST_LOSS = 0.2;

export function slots(findings: Findings, part: Part, key: string): Figure {
  return part.topdown[findings.topdown.findIndex((node) => node.key === key)]!;
}

export function bottleneckShares(findings: Findings, part: Part): number[] {
  return BOTTLENECKS.map(({ key }) => fraction(slots(findings, part, key)[0], part.cycles[0]));
}

/** The position in `BOTTLENECKS` that characterises these cycles, and its share of them. */
export function bottleneck(cycles: number[]): [kind: number, share: number] | undefined {
  const [total, worst] = [sum(cycles), largest(cycles.slice(1))];
  if (total <= 0) return undefined;
  const kind = worst < LEAST_LOSS * total ? 0 : cycles.indexOf(worst, 1);
  return [kind, cycles[kind]! / total];
}

/** Parts, each counted by a share from 0 to 1. `shape` is any part. */
export function weightedSum(shape: Part, terms: [Part, number][]): Part {
  const margin = (of: (part: Part) => number) => Math.sqrt(sum(terms.map(([part, share]) => of(part) ** 2 * share)));
  const figure = (of: (part: Part) => Figure): Figure => [
    sum(terms.map(([part, share]) => of(part)[0] * share)),
    margin((part) => of(part)[1]),
  ];
  return {
    cycles: figure((part) => part.cycles),
    topdown: shape.topdown.map((_, index) => figure((part) => part.topdown[index]!)),
    costs: shape.costs.map((_, index) => figure((part) => part.costs[index]!)),
    interactions: shape.interactions.map((_, index) => margin((part) => part.interactions[index]!)),
  };
}

/** The cycles that go with a set of causes, if the graph evaluated it. A set has a bit for each cause. */
export function cost(findings: Findings, part: Part, set: number): Figure | undefined {
  return set === 0 ? [0, 0] : part.costs[findings.sets.indexOf(set)];
}

/** What removing two causes saves beyond removing each. */
export function interaction(findings: Findings, part: Part, first: number, second: number): Figure | undefined {
  const set = (1 << first) | (1 << second);
  const [both, one, other] = [set, 1 << first, 1 << second].map((subset) => cost(findings, part, subset));
  if (!both || !one || !other) return undefined;
  return [both[0] - one[0] - other[0], part.interactions[findings.sets.indexOf(set)]!];
}

export const members = (set: number) => upTo(8).filter((cause) => (set >> cause) & 1);

export type Prediction =
  | { isEvaluated: true; saving: Figure }
  /** `saving` is that of `subset`, and so a lower bound. `guess` is left out where it is impossible. */
  | { isEvaluated: false; saving: Figure; subset: number; guess: number | undefined };

export function predict(findings: Findings, part: Part, set: number): Prediction {
  const evaluated = cost(findings, part, set);
  if (evaluated) return { isEvaluated: true, saving: evaluated };
  const saving = (subset: number) => cost(findings, part, subset)?.[0] ?? 0;
  const subsets = findings.sets.filter((subset) => (subset & ~set) === 0);
  const subset = subsets.reduce((best, next) => (saving(next) > saving(best) ? next : best), 0);
  const causes = members(set);
  const pairs = causes.flatMap((first) =>
    causes.filter((it) => it > first).map((it) => interaction(findings, part, first, it)),
  );
  const added = sum(causes.map((cause) => saving(1 << cause))) + sum(pairs.map((pair) => pair?.[0] ?? 0));
  const isPossible = pairs.every((pair) => pair) && added > saving(subset) && added < 0.95 * part.cycles[0];
  return { isEvaluated: false, saving: cost(findings, part, subset)!, subset, guess: isPossible ? added : undefined };
}

/** How many times as fast `cycles` become without `saving`. */
export const speedup = (saving: number, cycles: number) => 1 / (1 - clamp(fraction(saving, cycles), -Infinity, 1));
