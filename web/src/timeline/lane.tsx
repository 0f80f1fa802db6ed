import { useLayoutEffect, useRef } from "preact/hooks";
import { usePage } from "../context";
import type { Pair } from "../data/payload";
import type { Timeline } from "../data/timeline";
import { largest, sum, upTo } from "../data/util";
import { prepare, useSize } from "../hooks";
import type { Phases } from "./phases";

const THINNEST_COLUMN = 3;

export interface Column {
  times: Pair<number>;
  /** For each colour, its weight per unit of time. */
  rates: number[];
}

/** How many slices go into a column, for a window of them that is `width` pixels wide. */
export function slicesPerColumn([from, to]: Pair<number>, width: number): number {
  return Math.max(1, Math.ceil(((to - from) * THINNEST_COLUMN) / Math.max(1, width)));
}

export function columns(timeline: Timeline, weights: Float64Array, [from, to]: Pair<number>, size: number): Column[] {
  const colours = weights.length / timeline.slices;
  return upTo(Math.ceil((to - from) / size)).map((index) => {
    const [first, end] = [from + index * size, Math.min(to, from + (index + 1) * size)];
    const times = timeline.times([first, end]);
    const weight = (colour: number) => sum(upTo(end - first).map((it) => weights[(first + it) * colours + colour]!));
    return { times, rates: upTo(colours).map((colour) => weight(colour) / (times[1] - times[0])) };
  });
}

/** The rate that fills a lane. The few highest columns are cut off, so that a spike does not flatten the rest. */
export function ceiling(lanes: Column[][]): number {
  const peak = (lane: Column[]) => {
    const heights = lane.map(({ rates }) => sum(rates)).filter((height) => height > 0);
    return heights.sort((first, second) => second - first)[Math.floor(heights.length / 50)] ?? 0;
  };
  return largest(lanes.map(peak));
}

interface Props {
  columns: Column[];
  ceiling: number;
  legend: Phases["legend"];
  height: number;
}

export function Lane({ columns, ceiling, legend, height }: Props) {
  const { colour } = usePage();
  const [frame, width] = useSize<HTMLDivElement>();
  const canvas = useRef<HTMLCanvasElement>(null);
  useLayoutEffect(() => {
    const context = prepare(canvas.current!, width, height);
    const [start, end] = [columns[0]!.times[0], columns.at(-1)!.times[1]];
    const x = (time: number) =>
      Math.round((devicePixelRatio * width * (time - start)) / (end - start)) / devicePixelRatio;
    for (const { times, rates } of columns) {
      const scale = height / Math.max(ceiling, sum(rates));
      let y = height;
      rates.forEach((rate, kind) => {
        if (rate === 0) return;
        context.fillStyle = colour(legend[kind]!.colour);
        context.fillRect(x(times[0]), (y -= rate * scale), x(times[1]) - x(times[0]), rate * scale + 0.3);
      });
    }
  }, [columns, ceiling, legend, width, height, colour]);
  return (
    <div ref={frame} class="lane">
      <canvas ref={canvas} style={{ height }} />
    </div>
  );
}
