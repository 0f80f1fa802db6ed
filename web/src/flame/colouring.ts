// The ways to colour a profile's flame graph.

import { bottleneck, BOTTLENECKS } from "../data/breakdown";
import type { Costs } from "../data/costs";
import type { Profile } from "../data/profile";
import { add, clamp, ranked, rankedKeys } from "../data/util";
import { baseName } from "../format";
import type { Box } from "./boxes";
import type { Look } from "./draw";

export const SERIES = 9;
export const series = (rank: number) => (rank >= 0 && rank < SERIES ? `--series-${rank}` : "--neutral");
export const PLAIN: Look = { colour: "--neutral", strength: 0.7 };
/** An IPC this many times the run's, or this small a part of it, gets the full colour. */
const IPC_RANGE = 2.5;

export interface Colouring {
  look: (box: Box) => Look;
  legend: readonly { colour: string; label: string }[];
}

/** Those that suit a profile, by their key in the URL. The first is the default. */
export function colourings(profile: Profile): Record<string, string> {
  const hasIpc = profile.metric("cycles") !== undefined && profile.metric("instructions") !== undefined;
  const modules = new Set(profile.functions.map(({ module }) => profile.path(module)).filter(Boolean)).size;
  return {
    ...(profile.findings && { bottleneck: "Bottleneck" }),
    ...(modules > 1 && { module: "Module" }),
    function: "Function",
    ...(modules > 0 && { module: "Module" }),
    ...(hasIpc && { ipc: "IPC" }),
  };
}

export function colouring(key: string, costs: Costs, metric: number): Colouring {
  if (key === "bottleneck") return byBottleneck(costs);
  if (key === "ipc") return byIpc(costs);
  return key === "module" ? byModule(costs.whole, metric) : byFunction(costs.whole, metric);
}

function byBottleneck(costs: Costs): Colouring {
  const measures = costs.bottlenecks() ?? [];
  return {
    look: (box) => {
      const found = bottleneck(measures.map((measure) => box.total(measure)));
      return found ? { colour: BOTTLENECKS[found[0]]!.colour, strength: clamp(0.2 + found[1], 0, 0.9) } : PLAIN;
    },
    legend: [...BOTTLENECKS.slice(1), { ...BOTTLENECKS[0], label: "None: mostly useful work" }],
  };
}

function byIpc(costs: Costs): Colouring {
  const middle = costs.whole.ipc(costs.whole.total) ?? 1;
  return {
    look: (box) => {
      const ipc = costs.ipc((metric) => box.total(costs.ofStacks(metric)));
      if (ipc === undefined) return PLAIN;
      return diverging(-Math.log(ipc / middle) / Math.log(IPC_RANGE));
    },
    legend: [
      { colour: "--worse", label: `${(middle / IPC_RANGE).toFixed(2)} or less` },
      { colour: "--neutral", label: `${middle.toFixed(2)}, as the run` },
      { colour: "--better", label: `${(middle * IPC_RANGE).toFixed(2)} or more` },
    ],
  };
}

/** From -1, the best, to 1. */
export function diverging(badness: number): Look {
  if (!(Math.abs(badness) >= 0.08)) return PLAIN;
  return { colour: badness > 0 ? "--worse" : "--better", strength: 0.15 + 0.75 * Math.min(1, Math.abs(badness)) };
}

/** Neighbours of one colour differ a little, so that they can be told apart. */
const shade = (id: number) => ((id * 0.618) % 1) * 0.25;

function byModule(whole: Costs, metric: number): Colouring {
  const { profile } = whole;
  const sums = new Map<number, number>();
  whole.ofFunctions(metric).own.forEach((cost, id) => add(sums, profile.functions[id]!.module, cost));
  const modules = rankedKeys(sums).slice(0, SERIES);
  return {
    look: ({ id }) => {
      if (id < 0) return PLAIN;
      return { colour: series(modules.indexOf(profile.functions[id]!.module)), strength: 0.5 + shade(id) };
    },
    legend: modules.map((module, rank) => ({
      colour: series(rank),
      label: baseName(profile.path(module)) || "unknown",
    })),
  };
}

function byFunction(whole: Costs, metric: number): Colouring {
  const hottest = ranked(whole.ofFunctions(metric).own).slice(0, SERIES);
  return {
    look: ({ id }) => {
      if (id < 0) return PLAIN;
      const rank = hottest.indexOf(id);
      return rank < 0 ? { colour: "--sand", strength: 0.5 + 1.6 * shade(id) } : { colour: series(rank), strength: 0.8 };
    },
    legend: hottest.map((id, rank) => ({ colour: series(rank), label: whole.profile.shortName(id) })),
  };
}
