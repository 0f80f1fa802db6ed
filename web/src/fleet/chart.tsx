// One side over time, as stacked bars. Dragging across them chooses a range.

import { useMemo, useState } from "preact/hooks";
import uPlot from "uplot";
import { largest, sum, upTo } from "../data/util";
import { amount } from "../format";
import { Facts, type Point, Swatch, Tooltip } from "../parts/basics";
import { Plot, type PlotOptions } from "../parts/plot";
import { useFleet } from "./context";
import { DAY, edited, HOUR, MINUTE, moment, parametersOf, rangeText, SECOND, type Side } from "./selection";
import { narrowed } from "./selector";
import { address, json, type Series, type StoredMetric, useFetched } from "./server";

const HEIGHT = 130;
const MOST_BARS = 100;
const MOST_LAYERS = 8;
const STEPS = [
  ...[10, 30].map((count) => count * SECOND),
  ...[1, 2, 5, 10, 30].map((count) => count * MINUTE),
  ...[1, 2, 6, 12].map((count) => count * HOUR),
];
/** A shorter drag is a click. */
const LEAST_PIXELS = 4;

interface Layer {
  /** Undefined for the rest together. */
  value: string | undefined;
  label: string;
  colour: string;
  heights: number[];
}

/** The largest few series, and the rest as one. */
function layersOf(series: Series[], by: string, starts: number[], step: number): Layer[] {
  const heightsOf = (all: Series[]) => {
    const heights = starts.map(() => 0);
    for (const [time, value] of all.flatMap(({ points }) => points)) {
      const bar = Math.floor((time - starts[0]!) / step);
      if (bar in heights) heights[bar]! += value;
    }
    return heights;
  };
  const totals = new Map(series.map((it) => [it, sum(it.points.map(([, value]) => value))]));
  const ranked = series.toSorted((first, second) => totals.get(second)! - totals.get(first)!);
  const layers = ranked.slice(0, MOST_LAYERS).map((it, rank): Layer => {
    const value = Object.values(it.labels)[0] ?? "";
    return { value, label: value || `no ${by}`, colour: `--series-${rank}`, heights: heightsOf([it]) };
  });
  const rest = ranked.slice(MOST_LAYERS);
  if (rest.length === 0) return layers;
  return [...layers, { value: undefined, label: `${rest.length} more`, colour: "--neutral", heights: heightsOf(rest) }];
}

/** What a bar's sum is divided by, and how the result reads. */
function scaleOf({ metric, unit, gauge }: StoredMetric, step: number) {
  if (gauge) return { divisor: 1, caption: "on average", text: (height: number) => amount(height, unit) };
  if (metric === "cpu" && unit === "nanoseconds") {
    const text = (cores: number) => (cores < 1000 ? String(Number(cores.toPrecision(3))) : amount(cores));
    return { divisor: step * 1e6, caption: "in cores", text };
  }
  return { divisor: step / SECOND, caption: "a second", text: (height: number) => amount(height, unit) };
}

export function Chart({ side, metric, by }: { side: Side; metric: StoredMetric; by: string }) {
  const { update, colour, now } = useFleet();
  const { from, to, prefix } = side;
  const least = (to - from) / MOST_BARS;
  const step = STEPS.find((step) => step >= least) ?? Math.ceil(least / DAY) * DAY;
  const url = address("series", { ...parametersOf(side), metric: metric.metric, step, by });
  const { value: series, error, isLoading } = useFetched(url, json<Series[]>, now);
  const [pointer, setPointer] = useState<(Point & { bar: number }) | undefined>(undefined);

  const { starts, layers, scale, options, data } = useMemo(() => {
    const starts = upTo(Math.ceil((to - from) / step)).map((bar) => from + bar * step);
    const [layers, scale] = [layersOf(series ?? [], by, starts, step), scaleOf(metric, step)];
    // Each is painted from the axis up, so the tallest comes first.
    const tops = layers
      .map((_, last) => starts.map((_, bar) => sum(layers.slice(0, last + 1).map(({ heights }) => heights[bar]!))))
      .map((heights) => heights.map((height) => height / scale.divisor))
      .reverse();
    const axis = { stroke: colour("--soft"), font: `11px ${colour("--sans")}`, ticks: { show: false } };
    const choose = (plot: uPlot) => {
      const { left, width } = plot.select;
      const [start, end] = [left, left + width].map((x) => Math.round(plot.posToVal(x, "x")) * SECOND);
      if (width >= LEAST_PIXELS && start! < end!) update(edited({ prefix }, "time", rangeText(start!, end!)));
    };
    const paths = uPlot.paths.stepped!({ align: 1 });
    const options: PlotOptions = {
      height: HEIGHT,
      padding: [8, 16, 0, 0],
      legend: { show: false },
      cursor: { y: false, points: { show: false }, drag: { setScale: false } },
      tzDate: (seconds) => uPlot.tzDate(new Date(seconds * SECOND), "Etc/UTC"),
      scales: { x: { range: [from / SECOND, to / SECOND] }, y: { range: [0, largest(tops[0] ?? []) || 1] } },
      axes: [
        {
          ...axis,
          size: 22,
          gap: 4,
          space: 90,
          grid: { show: false },
          values: (_, times, __, ___, gap) => times.map((time) => tick(time, gap)),
        },
        {
          ...axis,
          size: 58,
          gap: 4,
          grid: { stroke: colour("--line"), width: 1 },
          values: (_, heights) => heights.map(scale.text),
        },
      ],
      series: [
        {},
        ...layers.toReversed().map((it) => ({ paths, fill: colour(it.colour), width: 0, points: { show: false } })),
      ],
      hooks: { setSelect: [choose] },
    };
    // A step needs both its ends.
    const times = [...starts, starts.at(-1)! + step].map((time) => time / SECOND);
    const data = [times, ...tops.map((heights) => [...heights, 0])] as uPlot.AlignedData;
    return { starts, layers, scale, options, data };
  }, [series, by, metric, from, to, step, prefix, colour, update]);

  const follow = ({ clientX, clientY, target, buttons }: PointerEvent) => {
    const box = (target as Element).closest(".u-over")?.getBoundingClientRect();
    const time = box && from + ((clientX - box.left) / box.width) * (to - from);
    const bar = time === undefined || buttons ? -1 : Math.floor((time - starts[0]!) / step);
    setPointer({ clientX, clientY, bar });
  };
  const tip = pointer && layers.filter(({ heights }) => heights[pointer.bar]);

  return (
    <div class="chart" aria-busy={isLoading} onPointerMove={follow} onPointerLeave={() => setPointer(undefined)}>
      <Plot options={options} data={data} />
      <ul class="legend">
        {layers.length > 0 && (
          <li>
            {metric.metric} {scale.caption}
            {metric.kind !== "measured" && `, ${metric.kind}`}
          </li>
        )}
        {layers.map(({ value, label, colour }) => (
          <li key={colour}>
            <Swatch colour={colour} />
            {value === undefined ? (
              <span>{label}</span>
            ) : (
              <button
                title="Show only this"
                onClick={() => update(edited(side, "query", narrowed(side.query, by, value)))}
              >
                {label}
              </button>
            )}
          </li>
        ))}
        <li class="hint" title={error}>
          <span>{error ?? "Drag to choose a range"}</span>
        </li>
      </ul>
      {pointer && tip && tip.length > 0 && (
        <Tooltip at={pointer}>
          <b>From {moment(starts[pointer.bar]!).replace("T", " ")}</b>
          <Facts facts={tip.map(({ label, heights }) => [label, scale.text(heights[pointer.bar]! / scale.divisor)])} />
        </Tooltip>
      )}
    </div>
  );
}

/** As much of a time as tells it from the next tick's. Both are in seconds. */
function tick(time: number, gap: number): string {
  const [date, clock] = moment(time * SECOND).split("T");
  if (gap * SECOND >= DAY || clock === "00:00:00") return date!;
  return gap * SECOND >= MINUTE ? clock!.slice(0, 5) : clock!;
}
