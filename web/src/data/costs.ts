import { BOTTLENECKS, bottleneckShares, weightedSum } from "./breakdown";
import { type Narrowed, narrow } from "./narrow";
import type { Part } from "./payload";
import type { Profile } from "./profile";
import type { Selection } from "./timeline";
import type { Measure } from "./tree";
import { cached, fraction, gather, sum } from "./util";

/** A profile's costs, in all or in a selection of its timeline. Each sum is made when first wanted. */
export class Costs {
  /** Those of the whole run. */
  readonly whole: Costs;
  private readonly mask: Uint8Array | undefined;

  constructor(
    readonly profile: Profile,
    part?: { of: Costs; selection: Selection },
  ) {
    this.whole = part?.of ?? this;
    this.mask = part && profile.timeline?.mask(part.selection);
  }

  get isFiltered(): boolean {
    return this.whole !== this;
  }

  private readonly narrowed = cached((metric: number): Narrowed => {
    const { profile, mask } = this;
    if (!mask || !profile.timeline) return { own: profile.selfCosts(metric), isExact: true };
    return narrow(profile, profile.timeline, mask, metric);
  });

  /** Whether the selection's costs were scaled from shares, and not added up. */
  isScaled(metric: number): boolean {
    return !this.narrowed(metric).isExact;
  }

  /** Self costs. */
  ofNodes(metric: number): Float64Array {
    return this.narrowed(metric).own;
  }

  readonly total = cached((metric: number) => sum(this.ofNodes(metric)));
  readonly nodeTotals = cached((metric: number) => this.profile.nodes().measure(this.ofNodes(metric)).total);

  readonly ofLocations = cached((metric: number) =>
    gather(this.ofNodes(metric), this.profile.locationOfNode(), this.profile.locations.line.length),
  );

  readonly ofStacks = cached((metric: number): Measure => {
    const { stacks, stackOfNode } = this.profile;
    return stacks.tree.measure(gather(this.ofNodes(metric), stackOfNode, stacks.tree.size));
  });

  readonly ofFunctions = cached((metric: number): Measure => {
    const [{ stacks, functions }, { own, total }] = [this.profile, this.ofStacks(metric)];
    return {
      own: gather(own, stacks.function, functions.length),
      total: stacks.tree.totalsBy(total, stacks.function, functions.length),
    };
  });

  /** The half-width of the 95% interval of the total, or of a function's self cost. 0 if there is none. */
  margin(metric: number, id?: number): number {
    const { profile, whole } = this;
    const sampling = this.narrowed(metric).margins;
    const [value, ofRun, ofSelection] =
      id === undefined
        ? [(costs: Costs) => costs.total(metric), profile.metrics[metric]!.margin, sampling?.total]
        : [
            (costs: Costs) => costs.ofFunctions(metric).own[id]!,
            profile.margins(metric).get(id),
            sampling?.byFunction[id],
          ];
    // A part of the run has that part of the samples, and so of the variance.
    return Math.hypot((ofRun ?? 0) * Math.sqrt(fraction(value(this), value(whole))), ofSelection ?? 0);
  }

  /** Instructions per cycle of whatever `cost` adds up, if the profile has both. */
  ipc(cost: (metric: number) => number): number | undefined {
    const [instructions, cycles] = [this.profile.metric("instructions"), this.profile.metric("cycles")];
    if (instructions === undefined || cycles === undefined || cost(cycles) === 0) return undefined;
    return cost(instructions) / cost(cycles);
  }

  private readonly ofOwners = cached(() => {
    const { profile } = this;
    return gather(this.ofStacks(profile.defaultMetric).own, profile.owners(), profile.functions.length);
  });

  /** The graph's figures for the run or one function. In a selection, each function's count by its share in it. */
  readonly breakdown = cached((id: number | undefined): Part | undefined => {
    const { findings, parts } = this.profile;
    if (!findings) return undefined;
    if (!this.isFiltered) return id === undefined ? findings.whole : parts.get(id);
    const chosen = [...parts].filter(([owner]) => id === undefined || owner === id);
    const share = (owner: number) => fraction(this.ofOwners()[owner]!, this.whole.ofOwners()[owner]!);
    return weightedSum(
      findings.whole,
      chosen.map(([owner, part]) => [part, share(owner)]),
    );
  });

  /** For each of `BOTTLENECKS`, the cycles of each stack, divided as those of its function are. */
  readonly bottlenecks = cached((): Measure[] | undefined => {
    const { profile } = this;
    if (!profile.findings) return undefined;
    const [cycles, owners] = [this.ofStacks(profile.defaultMetric).own, profile.owners()];
    const shares = BOTTLENECKS.map(() => new Float64Array(profile.functions.length));
    for (const [id, part] of profile.parts) {
      bottleneckShares(profile.findings, part).forEach((share, kind) => (shares[kind]![id] = share));
    }
    return shares.map((share) =>
      profile.stacks.tree.measure(cycles.map((cost, stack) => cost * share[owners[stack]!]!)),
    );
  });
}
