import { useMemo } from "preact/hooks";
import uPlot from "uplot";
import { usePage } from "../context";
import type { Pair } from "../data/payload";
import type { Timeline, Track } from "../data/timeline";
import { fraction, gather, largest } from "../data/util";
import { amount } from "../format";
import { Plot, type PlotOptions } from "../parts/plot";

export const TRACK_HEIGHT = 44;

/** The weights of each metric in the selected lanes, as tracks. That of the axis would be flat. */
export function metricTracks(timeline: Timeline, names: string[], lanes: number[] | null): Track[] {
  const mask = timeline.mask({ range: null, lanes });
  const times = Float64Array.from({ length: timeline.slices }, (_, slice) => timeline.times([slice, slice + 1])[1]);
  const metrics = timeline.data.metrics.filter((metric) => names[metric] !== timeline.data.axis);
  return metrics.map((metric) => {
    const weights = timeline.weights(metric).map((weight, entry) => weight * mask[entry]!);
    const values = gather(weights, timeline.entries().slice, timeline.slices);
    return { name: names[metric]!, description: "", accumulates: true, times, values };
  });
}

/** The height of a track at one of its points: a level, or events per unit of time since the point before. */
function heightAt({ times, values, accumulates }: Track, point: number, timeline: Timeline): number {
  if (!accumulates) return values[point]!;
  return fraction(values[point]!, times[point]! - (times[point - 1] ?? timeline.data.span[0]));
}

function inWords(track: Track, height: number, { data: { axis } }: Timeline): string {
  if (!track.accumulates) return amount(height);
  if (axis === "nanoseconds") return `${amount(height * 1e9)} a second`;
  return height >= 0.1 ? `${amount(height)} per ${axis.slice(0, -1)}` : `${amount(height * 1000)} per 1,000 ${axis}`;
}

export function TrackTip({ track, time }: { track: Track; time: number }) {
  const timeline = usePage().profile.timeline!;
  const point = track.accumulates
    ? track.times.findIndex((it) => it >= time)
    : track.times.findLastIndex((it) => it <= time);
  return (
    <>
      <b class="name">{track.name}</b>
      {track.description && <small>{track.description}</small>}
      <p>
        {point < 0 ? "Nothing" : inWords(track, heightAt(track, point, timeline), timeline)} at{" "}
        {timeline.moment(time, timeline.data.step)}
      </p>
    </>
  );
}

export function TrackPlot({ track, window: [from, to] }: { track: Track; window: Pair<number> }) {
  const { profile, colour } = usePage();
  const timeline = profile.timeline!;
  const [options, data, peak] = useMemo(() => {
    const [times, heights] = [[...track.times], [...track.values].map((_, point) => heightAt(track, point, timeline))];
    // A step needs both its ends.
    if (track.accumulates) {
      times.unshift(timeline.data.span[0]);
      heights.unshift(heights[0] ?? 0);
    } else {
      times.push(timeline.data.span[1]);
      heights.push(heights.at(-1) ?? 0);
    }
    const [start, end] = timeline.times([from, to]);
    const peak = largest(heights.filter((_, at) => (times[at + 1] ?? Infinity) > start && (times[at - 1] ?? 0) < end));
    const paths = uPlot.paths.stepped!({ align: track.accumulates ? -1 : 1 });
    const options: PlotOptions = {
      height: TRACK_HEIGHT,
      padding: [2, 0, 0, 0],
      legend: { show: false },
      cursor: { show: false },
      axes: [{ show: false }, { show: false }],
      scales: { x: { time: false, range: [start, end] }, y: { range: [0, peak || 1] } },
      series: [{}, { paths, stroke: colour("--accent"), fill: colour("--tint"), width: 1.25, points: { show: false } }],
    };
    return [options, [times, heights] as uPlot.AlignedData, peak] as const;
  }, [track, timeline, from, to, colour]);
  return (
    <>
      <Plot options={options} data={data} />
      <small class="peak">peak {inWords(track, peak, timeline)}</small>
    </>
  );
}
