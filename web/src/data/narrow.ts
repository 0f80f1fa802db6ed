// The part of each node's cost that lies in a selection of the timeline.

import type { Profile } from "./profile";
import type { Timeline } from "./timeline";
import { fraction, gather, sum } from "./util";

const DEVIATIONS = 1.96;

export interface Narrowed {
  /** By node. */
  own: Float64Array;
  isExact: boolean;
  /** Half-widths of 95% intervals from the timeline's own sampling, if it is sampled. */
  margins?: { total: number; byFunction: Float64Array };
}

/** For each node, the first of its frame: the nodes of one function under one call site, and what is inlined there. */
export function framesOf(profile: Profile): Int32Array {
  const { stackOfNode, stacks } = profile;
  const tree = profile.nodes();
  const frames = new Int32Array(tree.size);
  const latest = new Int32Array(profile.functions.length).fill(-1);
  for (let parent = -1; parent < tree.size; parent++) {
    const end = parent < 0 ? tree.size : tree.end[parent]!;
    for (let node = parent + 1; node < end; node = tree.end[node]!) {
      const stack = stackOfNode[node]!;
      if (parent >= 0 && stacks.inlined[stack]) {
        frames[node] = frames[parent]!;
        continue;
      }
      const id = stacks.function[stack]!;
      if (latest[id]! < 0 || tree.parent[latest[id]!] !== parent) latest[id] = node;
      frames[node] = latest[id]!;
    }
  }
  return frames;
}

export function narrow(profile: Profile, timeline: Timeline, mask: Uint8Array, metric: number): Narrowed {
  const { resolution } = timeline.data;
  const [nodes, weights] = [timeline.entries().node, timeline.weights(metric)];
  const chosen = weights.map((weight, entry) => weight * mask[entry]!);
  const costs = profile.selfCosts(metric);
  if (resolution === "nodes" && timeline.standIn(metric) === metric) {
    return { own: gather(chosen, nodes, costs.length), isExact: true };
  }

  const [tree, frames] = [profile.nodes(), profile.frames()];
  const groups = nodes.map((node) => frames[node]!);
  const [inside, all, squares] = [chosen, weights, weights.map((weight) => weight * weight)].map((values) =>
    gather(values, groups, tree.size),
  ) as [Float64Array, Float64Array, Float64Array];
  const [insideBelow, allBelow] = [inside.slice(), all.slice()];
  const caller = (frame: number) => (tree.parent[frame]! < 0 ? -1 : frames[tree.parent[frame]!]!);
  for (let frame = tree.size - 1; frame >= 0; frame--) {
    if (frames[frame] !== frame || caller(frame) < 0) continue;
    insideBelow[caller(frame)]! += insideBelow[frame]!;
    allBelow[caller(frame)]! += allBelow[frame]!;
  }

  // A frame without entries takes the share of the nearest subtree that has some, be that its own.
  const overall = fraction(sum(chosen), sum(weights));
  const [inherited, shares] = [new Float64Array(tree.size), new Float64Array(tree.size)];
  for (let frame = 0; frame < tree.size; frame++) {
    if (frames[frame] !== frame) continue;
    const above = inherited[caller(frame)] ?? overall;
    inherited[frame] = allBelow[frame] ? insideBelow[frame]! / allBelow[frame]! : above;
    shares[frame] = all[frame] ? inside[frame]! / all[frame]! : inherited[frame]!;
  }
  const own = costs.map((cost, node) => cost * shares[frames[node]!]!);
  if (resolution !== "sampled") return { own, isExact: false };

  // A share is a proportion of samples, smoothed so that none of a few is not taken for certainty. An entry may hold
  // many samples but counts as one, so the interval errs on the wide side.
  const errors = costs.map((cost, node) => {
    if (cost === 0) return 0;
    const frame = frames[node]!;
    const samples = fraction(all[frame]! ** 2, squares[frame]!);
    const share = (shares[frame]! * samples + 0.5) / (samples + 1);
    return DEVIATIONS * cost * Math.sqrt((share * (1 - share)) / (samples + 1));
  });
  const squared = (values: Float64Array) => values.map((value) => value * value);
  const { stacks, stackOfNode, functions } = profile;
  const byStack = squared(gather(errors, stackOfNode, stacks.tree.size));
  const byFunction = gather(byStack, stacks.function, functions.length).map(Math.sqrt);
  const total = Math.sqrt(sum(squared(gather(errors, frames, tree.size))));
  return { own, isExact: false, margins: { total, byFunction } };
}
