// The small timeline above the other panels, and what it shares with the large one.

import { useMemo } from "preact/hooks";
import { usePage } from "../context";
import type { Pair } from "../data/payload";
import { rankedKeys, sum } from "../data/util";
import { counted, percent } from "../format";
import { useSize } from "../hooks";
import { Link, Swatch } from "../parts/basics";
import { ceiling, columns, Lane, slicesPerColumn } from "./lane";
import { type Phases, phases } from "./phases";
import { Scrubber } from "./scrubber";

const FUNCTIONS_IN_A_TOOLTIP = 5;

export function usePhases(): Phases {
  const { profile, metric, state } = usePage();
  const [standIn, byBottleneck] = [
    profile.timeline!.standIn(metric),
    state.paint === "bottleneck" && !!profile.findings,
  ];
  return useMemo(() => phases(profile, profile.timeline!, standIn, byBottleneck), [profile, standIn, byBottleneck]);
}

export function Strip() {
  const { profile, selection } = usePage();
  const [timeline, found] = [profile.timeline!, usePhases()];
  const [ref, width] = useSize<HTMLDivElement>();
  const window = useMemo((): Pair<number> => [0, timeline.slices], [timeline]);
  const size = slicesPerColumn(window, width);
  const weights = useMemo(() => found.weigh(selection.lanes), [found, selection.lanes]);
  const shown = useMemo(() => columns(timeline, weights, window, size), [timeline, weights, window, size]);
  const tooltip = (time: number) => <SliceTip phases={found} lanes={selection.lanes} {...{ time, window, size }} />;
  return (
    <section class="strip" aria-label="Timeline">
      <SelectionBar />
      <div ref={ref}>
        <Scrubber {...{ timeline, window, tooltip }}>
          <Lane columns={shown} ceiling={ceiling([shown])} phases={found} height={42} />
        </Scrubber>
      </div>
    </section>
  );
}

/** What is selected, and how well the other panels can follow it. */
export function SelectionBar() {
  const { profile, costs, selection, metric } = usePage();
  const [timeline, { range, lanes }] = [profile.timeline!, selection];
  const { axis, resolution } = timeline.data;
  const standIn = profile.metrics[timeline.standIn(metric)]!.name;
  if (!range && !lanes) {
    const effect = timeline.hasEntries ? "to filter every panel" : "to add up the counters";
    return (
      <p class="selection">
        <span>
          {timeline.hasEntries && standIn !== axis && `${standIn} over `}
          {timeline.length(timeline.times(null)[1] - timeline.times(null)[0])}
        </span>
        <small class="minor">Drag over a range {effect}</small>
      </p>
    );
  }
  const [from, to] = timeline.times(range);
  const parts = [
    range &&
      `${timeline.moment(from, to - from)} to ${timeline.moment(to, to - from)}${axis === "nanoseconds" ? "" : ` ${axis}`}`,
    lanes && (lanes.length === 1 ? timeline.lanes[lanes[0]!] : counted(lanes.length, "lane")),
  ];
  const basis = `${resolution === "sampled" ? "samples" : "share"} of ${standIn}`;
  return (
    <p class="selection active">
      <b>{parts.filter(Boolean).join(", ")}</b>
      {costs.isFiltered && (
        <span>
          {percent(costs.total(metric), costs.whole.total(metric))} of {profile.metrics[metric]!.name}
        </span>
      )}
      <Link to={{ range: "", lanes: "" }}>Clear</Link>
      {costs.isScaled(metric) && <small>≈ Estimated: each frame&apos;s costs are scaled by its {basis} here</small>}
      {!timeline.hasEntries && <small>Stacks have no times here, so the other panels show the whole run</small>}
    </p>
  );
}

interface TipProps {
  phases: Phases;
  lanes: number[] | null;
  time: number;
  window: Pair<number>;
  /** Slices in a column. */
  size: number;
}

export function SliceTip({ phases, lanes, time, window, size }: TipProps) {
  const { profile } = usePage();
  const timeline = profile.timeline!;
  const slice = Math.min(Math.floor(time / timeline.data.step), window[1] - 1);
  const first = slice - ((slice - window[0]) % size);
  const sums = phases.functionsIn(first, first + size, lanes);
  const total = sum([...sums.values()]);
  return (
    <>
      <b>{timeline.moment(time, timeline.data.step)}</b>
      {total === 0 && <small>Nothing was counted.</small>}
      {rankedKeys(sums)
        .slice(0, total > 0 ? FUNCTIONS_IN_A_TOOLTIP : 0)
        .map((id) => (
          <p key={id} class="entry">
            {phases.colourOf(id) && <Swatch colour={phases.colourOf(id)!} />}
            <span>{profile.shortName(id)}</span> {percent(sums.get(id)!, total, 0)}
          </p>
        ))}
    </>
  );
}
