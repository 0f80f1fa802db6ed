// One function's costs, by source line and by instruction.

import type { Costs } from "./costs";
import { add, entry } from "./util";

export interface Spot {
  /** The costliest of the function's locations here, which stands for the spot in the URL. */
  location: number;
  /** By metric. A line leaves out what was inlined there, and an instruction includes it. */
  own: number[];
  /** Of the chosen metric, with callees. */
  total: number;
  /** The total of each function that is called or inlined here. */
  callees: Map<number, number>;
  /** The sums of `Profile.criticality`. */
  timing: number[];
  /** Nodes before this one lie under a node that `total` has counted. */
  openUntil: number;
}

export interface InstructionSpot extends Spot {
  /** Its location in the innermost inlined function. */
  innermost: number;
  calls: number;
}

export interface Annotation {
  /** By file and line. */
  files: Map<number, Map<number, Spot>>;
  /** By position in the profile's instructions. */
  instructions: Map<number, InstructionSpot>;
}

export function annotate(costs: Costs, id: number, metric: number): Annotation {
  const { profile } = costs;
  const { locations, stacks, stackOfNode } = profile;
  const [tree, locationOf, totals] = [profile.nodes(), profile.locationOfNode(), costs.nodeTotals(metric)];
  const columns = profile.metrics.map((_, index) => costs.ofNodes(index));
  const functionOf = (node: number) => stacks.function[stackOfNode[node]!]!;
  const addOwn = (spot: Spot, node: number) => columns.forEach((column, index) => (spot.own[index]! += column[node]!));
  const blank = (location: number): Spot => {
    return { location, own: columns.map(() => 0), total: 0, callees: new Map(), timing: [0, 0, 0, 0], openUntil: 0 };
  };
  /** False if recursion has counted the node already. */
  const addTotal = (spot: Spot, node: number) => {
    if (node < spot.openUntil) return false;
    spot.total += totals[node]!;
    spot.openUntil = tree.end[node]!;
    return true;
  };

  const found: Annotation = { files: new Map(), instructions: new Map() };
  const [inlinedInItself, weights] = [new Set<number>(), new Map<number, number>()];
  for (let node = 0; node < tree.size; node++) {
    if (functionOf(node) !== id) continue;
    const location = locationOf[node]!;
    add(weights, location, totals[node]!);
    if (locations.line[location]) {
      const lines = entry(found.files, locations.file[location]!, () => new Map<number, Spot>());
      const line = entry(lines, locations.line[location], () => blank(location));
      if (weights.get(location)! > weights.get(line.location)!) line.location = location;
      addOwn(line, node);
      if (addTotal(line, node)) tree.forChildren(node, (child) => add(line.callees, functionOf(child), totals[child]!));
    }
    if (inlinedInItself.has(node)) continue;
    const make = () => ({ ...blank(location), innermost: location, calls: 0 });
    const instruction = entry(found.instructions, locations.instruction[location]!, make);
    const isOutermost = addTotal(instruction, node);
    addOwn(instruction, node);
    for (let below = node + 1; below < tree.end[node]!;) {
      if (stacks.inlined[stackOfNode[below]!]) {
        if (functionOf(below) === id) inlinedInItself.add(below);
        instruction.innermost = locationOf[below]!;
        addOwn(instruction, below++);
      } else {
        if (isOutermost) add(instruction.callees, functionOf(below), totals[below]!);
        below = tree.end[below]!;
      }
    }
  }
  addWholeRun(costs, id, found);
  return found;
}

/** Adds what the profile knows only of the whole run. */
function addWholeRun({ profile }: Costs, id: number, { files, instructions }: Annotation) {
  const { locations } = profile;
  const [sums, calls] = [profile.criticality(), profile.calls()];
  sums?.[0]?.forEach((executions, location) => {
    if (executions === 0) return;
    const lines = locations.function[location] === id ? files.get(locations.file[location]!) : undefined;
    for (const spot of [lines?.get(locations.line[location]!), instructions.get(locations.instruction[location]!)]) {
      if (spot) sums.forEach((column, field) => (spot.timing[field]! += column[location]!));
    }
  });
  calls.location.forEach((location, row) => {
    const instruction = instructions.get(locations.instruction[location]!);
    if (instruction) instruction.calls += calls.count[row]!;
  });
}

/** Per execution: how often it is critical, and its local and global slack in cycles. */
export function means({ timing: [executions, ...sums] }: Spot): number[] | undefined {
  return executions ? sums.map((value) => value / executions) : undefined;
}
