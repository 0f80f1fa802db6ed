// What the lanes show: each slice's weight, divided among a few colours.

import { BOTTLENECKS, bottleneckShares } from "../data/breakdown";
import type { Profile } from "../data/profile";
import type { Timeline } from "../data/timeline";
import { add, cached, fraction, gather, ranked, rankedKeys } from "../data/util";
import { SERIES, series } from "../flame/colouring";

export interface Phases {
  /** In the order in which they are stacked. */
  legend: readonly { colour: string; label: string }[];
  /** The weight of each slice and colour in some lanes, or in all, slice by slice. */
  weigh: (lanes: number[] | null) => Float64Array;
  /** The functions with the most weight in some slices, with their weights. */
  functionsIn: (from: number, to: number, lanes: number[] | null) => Map<number, number>;
  colourOf: (id: number) => string | undefined;
}

/** Samples say when a function ran, but the profile knows better what it cost in all. */
function weightsByCost(profile: Profile, timeline: Timeline, metric: number, functions: ArrayLike<number>) {
  const weights = timeline.weights(metric);
  if (timeline.data.resolution !== "sampled") return weights;
  const count = profile.functions.length;
  const owners = profile.stackOfNode.map((stack) => profile.stacks.function[stack]!);
  const costs = gather(profile.selfCosts(timeline.standIn(metric)), owners, count);
  const sampled = gather(weights, functions, count);
  return weights.map((weight, entry) => weight * fraction(costs[functions[entry]!]!, sampled[functions[entry]!]!));
}

export function phases(profile: Profile, timeline: Timeline, metric: number, byBottleneck: boolean): Phases {
  const { slice, lane, node } = timeline.entries();
  const stacks = node.map((node) => profile.stackOfNode[node]!);
  const functions = stacks.map((stack) => profile.stacks.function[stack]!);
  const weights = weightsByCost(profile, timeline, metric, functions);
  // Entries are in order of time.
  const starts = new Uint32Array(timeline.slices + 1);
  slice.forEach((slice) => starts[slice + 1]!++);
  for (let index = 0; index < timeline.slices; index++) starts[index + 1]! += starts[index]!;
  const forEntries = (from: number, to: number, lanes: number[] | null, visit: (entry: number) => void) => {
    const chosen = new Uint8Array(timeline.data.lanes.length).fill(lanes ? 0 : 1);
    lanes?.forEach((lane) => (chosen[lane] = 1));
    const end = starts[Math.min(to, timeline.slices)]!;
    for (let entry = starts[from]!; entry < end; entry++) if (chosen[lane[entry]!]) visit(entry);
  };
  const functionsIn = (from: number, to: number, lanes: number[] | null) => {
    const sums = new Map<number, number>();
    forEntries(from, to, lanes, (entry) => add(sums, functions[entry]!, weights[entry]!));
    return sums;
  };

  // A function that leads a phase earns a colour before one that is only a little of every phase.
  const merit = gather(weights, functions, profile.functions.length);
  for (let index = 0; index < timeline.slices; index++) {
    const sums = functionsIn(index, index + 1, null);
    for (const leader of rankedKeys(sums).slice(0, 1)) merit[leader]! += 4 * sums.get(leader)!;
  }
  const leaders = ranked(merit).slice(0, SERIES);
  const { findings, parts } = profile;
  const [named, sharesOf] =
    findings && byBottleneck
      ? [BOTTLENECKS, (id: number) => (parts.has(id) ? bottleneckShares(findings, parts.get(id)!) : [])]
      : [
          leaders.map((id, rank) => ({ colour: series(rank), label: profile.shortName(id) })),
          (id: number) => leaders.map((leader) => Number(leader === id)),
        ];
  const [shares, legend] = [cached(sharesOf), [...named, { colour: "--neutral", label: "other" }]];
  const keys = byBottleneck ? stacks.map((stack) => profile.owners()[stack]!) : functions;

  const weigh = (lanes: number[] | null) => {
    const sums = new Float64Array(timeline.slices * legend.length);
    forEntries(0, timeline.slices, lanes, (entry) => {
      let [cell, rest] = [slice[entry]! * legend.length, 1];
      for (const share of shares(keys[entry]!)) {
        sums[cell++]! += share * weights[entry]!;
        rest -= share;
      }
      sums[(slice[entry]! + 1) * legend.length - 1]! += Math.max(0, rest) * weights[entry]!;
    });
    return sums;
  };
  return { legend, weigh, functionsIn, colourOf: (id) => (byBottleneck ? undefined : series(leaders.indexOf(id))) };
}
