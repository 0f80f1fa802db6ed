import { useMemo } from "preact/hooks";
import uPlot from "uplot";
import { usePage } from "../context";
import type { Pair } from "../data/payload";
import type { Timeline, Track } from "../data/timeline";
import { fraction, gather, largest, nearlyLargest } from "../data/util";
import { amount } from "../format";
import { Plot, type PlotOptions } from "../parts/plot";

export const TRACK_HEIGHT = 44;

/** A track's top is at most this many times the height that nearly all its points stay under. */
const HEADROOM = 3;

/** The weights of a metric in some lanes, or in all. */
export function metricTrack(timeline: Timeline, metric: number, name: string, lanes: number[] | null): Track {
  const mask = timeline.mask({ range: null, lanes });
  const times = Float64Array.from({ length: timeline.slices }, (_, slice) => timeline.times([slice, slice + 1])[1]);
  const weights = timeline.weights(metric).map((weight, entry) => weight * mask[entry]!);
  const values = gather(weights, timeline.entries().slice, timeline.slices);
  const description = timeline.data.resolution === "sampled" ? "Estimated from samples" : "";
  return { name, description, accumulates: true, times, values, metric };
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
  const [options, data, top] = useMemo(() => {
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
    const seen = heights.filter((_, at) => (times[at + 1] ?? Infinity) > start && (times[at - 1] ?? 0) < end);
    const top = Math.min(largest(seen), HEADROOM * nearlyLargest(seen));
    const paths = uPlot.paths.stepped!({ align: track.accumulates ? -1 : 1 });
    const options: PlotOptions = {
      height: TRACK_HEIGHT,
      padding: [2, 0, 0, 0],
      legend: { show: false },
      cursor: { show: false },
      axes: [{ show: false }, { show: false }],
      scales: { x: { time: false, range: [start, end] }, y: { range: [0, top || 1] } },
      series: [{}, { paths, stroke: colour("--accent"), fill: colour("--tint"), width: 1.25, points: { show: false } }],
    };
    return [options, [times, heights] as uPlot.AlignedData, top] as const;
  }, [track, timeline, from, to, colour]);
  return (
    <>
      <Plot options={options} data={data} />
      <small class="scale">{inWords(track, top, timeline)}</small>
    </>
  );
}
