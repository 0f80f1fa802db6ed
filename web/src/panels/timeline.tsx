import { useMemo, useState } from "preact/hooks";
import { type Panel, usePage } from "../context";
import type { Pair } from "../data/payload";
import { summarise, type Track } from "../data/timeline";
import { gather, ranked, sum } from "../data/util";
import { amount, counted, percent } from "../format";
import { useSize } from "../hooks";
import { Card, Choice, Legend, Link } from "../parts/basics";
import { rangeIn } from "../state";
import { ceiling, columns, Lane, slicesPerColumn } from "../timeline/lane";
import { Scrubber } from "../timeline/scrubber";
import { SelectionBar, SliceTip, usePhases } from "../timeline/strip";
import { metricTrack, TRACK_HEIGHT, TrackPlot, TrackTip } from "../timeline/track";
import { Flame } from "./flame";
import { isDenominator } from "./functions";

export const timeline: Panel = {
  id: "timeline",
  title: "Timeline",
  appears: ({ timeline }) => timeline !== null && (timeline.hasEntries || timeline.data.tracks.length > 0),
  View: Timeline,
  withoutStrip: true,
};

function Timeline() {
  const { profile } = usePage();
  return (
    <>
      <Rows />
      {profile.timeline!.hasEntries && <Flame />}
    </>
  );
}

/** Of lanes, and of tracks, until more are asked for. */
const ROWS_AT_FIRST = 12;

function Rows() {
  const { profile, costs, selection, metric, state, update } = usePage();
  const [timeline, phases] = [profile.timeline!, usePhases()];
  const [ref, width] = useSize<HTMLDivElement>();
  const [limit, setLimit] = useState(ROWS_AT_FIRST);
  const window = useMemo(
    (): Pair<number> => rangeIn(state.window, timeline.slices) ?? [0, timeline.slices],
    [state.window, timeline],
  );
  const size = slicesPerColumn(window, width);

  const weights = useMemo(
    () => gather(timeline.weights(metric), timeline.entries().lane, timeline.lanes.length),
    [timeline, metric],
  );
  const lanes = useMemo(() => {
    const busiest = ranked(weights).slice(0, limit);
    return busiest
      .sort((first, second) => first - second)
      .map((lane) => ({ lane, shown: columns(timeline, phases.weigh([lane]), window, size) }));
  }, [timeline, phases, weights, limit, window, size]);
  const top = useMemo(() => ceiling(lanes.map(({ shown }) => shown)), [lanes]);
  const allTracks = useMemo(() => {
    const { axis, metrics, tracks } = timeline.data;
    // The lanes show the chosen metric already, and that of the axis would be flat.
    const names = [axis, profile.metrics[metric]!.name, ...tracks.map(({ name }) => name)];
    const others = metrics
      .map((it) => [it, profile.metrics[it]!.name] as const)
      .filter(([, name]) => !names.includes(name) && !isDenominator(profile, name));
    return [...timeline.tracks(), ...others.map(([it, name]) => metricTrack(timeline, it, name, selection.lanes))];
  }, [profile, timeline, metric, selection.lanes]);
  const tracks = allTracks.slice(0, limit);
  const hidden = ranked(weights).length - lanes.length + allTracks.length - tracks.length;
  const height = lanes.length > 4 ? 38 : lanes.length > 1 ? 60 : 110;

  const toggle = (lane: number) => {
    const chosen = selection.lanes ?? [];
    update({ lanes: (chosen.includes(lane) ? chosen.filter((it) => it !== lane) : [...chosen, lane]).join(".") });
  };
  const tooltip = (time: number, row: string | undefined) => {
    if (row === undefined) return undefined;
    const lane = lanes[Number(row)]?.lane;
    if (lane === undefined) return <TrackTip track={tracks[Number(row) - lanes.length]!} time={time} />;
    return <SliceTip lanes={[lane]} {...{ phases, time, window, size }} />;
  };
  const summary = (track: Track) => {
    if (track.metric !== undefined)
      return `${costs.isScaled(track.metric) ? "≈" : ""}${amount(costs.total(track.metric), profile.metrics[track.metric]!.unit)} in all`;
    return `${amount(summarise(track, timeline.data.span[0], timeline.times(selection.range)))} ${track.accumulates ? "in all" : "on average"}`;
  };
  const range = selection.range?.join("-");

  return (
    <Card>
      <div class="toolbar">
        {profile.findings && timeline.hasEntries && (
          <div class="field">
            Colour
            <Choice
              label="Colour of the lanes"
              options={{ function: "Function", bottleneck: "Bottleneck" }}
              value={state.paint ?? "function"}
              onChange={(paint) => update({ paint })}
            />
          </div>
        )}
        <SelectionBar />
        {range && range !== state.window && <Link to={{ window: range }}>Zoom to the range</Link>}
        {state.window && <Link to={{ window: "" }}>Show all</Link>}
      </div>
      {timeline.hasEntries && <Legend items={phases.legend} />}
      <div class="timeline">
        <div class="labels">
          {lanes.map(({ lane }) => (
            <button
              key={lane}
              style={{ height }}
              title={`${timeline.lanes[lane]!}: click to select`}
              aria-pressed={selection.lanes?.includes(lane) ?? false}
              onClick={() => toggle(lane)}
            >
              <span>{timeline.lanes[lane]}</span>
              <small>{percent(weights[lane]!, sum(weights))}</small>
            </button>
          ))}
          {tracks.map((track, index) => (
            <div key={index} style={{ height: TRACK_HEIGHT }} title={`${track.name}\n${track.description}`}>
              <span>{track.name}</span>
              <small>{summary(track)}</small>
            </div>
          ))}
        </div>
        <div ref={ref}>
          <Scrubber {...{ timeline, window, tooltip }}>
            {lanes.map(({ lane, shown }, row) => (
              <div key={lane} data-row={row} class={selection.lanes?.includes(lane) === false ? "unchosen" : ""}>
                <Lane columns={shown} ceiling={top} phases={phases} height={height} />
              </div>
            ))}
            {tracks.map((track, index) => (
              <div key={`track ${index}`} data-row={lanes.length + index}>
                <TrackPlot track={track} window={window} />
              </div>
            ))}
          </Scrubber>
        </div>
      </div>
      {hidden > 0 && (
        <button class="more" onClick={() => setLimit(limit * 3)}>
          Show more ({counted(hidden, "row")} left)
        </button>
      )}
    </Card>
  );
}
