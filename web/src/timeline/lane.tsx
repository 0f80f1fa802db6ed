import { useLayoutEffect, useRef } from "preact/hooks";
import { usePage } from "../context";
import type { Pair } from "../data/payload";
import type { Timeline } from "../data/timeline";
import { largest, nearlyLargest, sum, upTo } from "../data/util";
import { fit } from "../flame/draw";
import { prepare, useSize } from "../hooks";
import type { Phases } from "./phases";

const THINNEST_COLUMN = 3;
/** Of the weight, for a phase to be named after a colour. */
const LEAST_LEAD = 0.2;
const BLOCK_WIDTH = 32;
const SHORTEST_LABEL = 45;
const LABEL_HEIGHT = 15;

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
  return nearlyLargest(lanes.flat().map(({ rates }) => sum(rates)));
}

/** The stretches in which one colour leads, found in blocks of `size` columns so that noise does not break them up. */
function stretches(columns: Column[], size: number): { kind: number; times: Pair<number> }[] {
  const found: { kind: number; times: Pair<number> }[] = [];
  for (let first = 0; first < columns.length; first += size) {
    const block = columns.slice(first, first + size);
    const sums = block[0]!.rates.map((_, kind) => sum(block.map(({ rates }) => rates[kind]!)));
    // The last colour is that of all the rest.
    const most = largest(sums.slice(0, -1));
    if (most <= LEAST_LEAD * sum(sums)) continue;
    const [kind, open, end] = [sums.indexOf(most), found.at(-1), block.at(-1)!.times[1]];
    if (open?.kind === kind) open.times[1] = end;
    else found.push({ kind, times: [block[0]!.times[0], end] });
  }
  return found;
}

interface Props {
  columns: Column[];
  ceiling: number;
  phases: Phases;
  height: number;
}

export function Lane({ columns, ceiling, phases: { legend }, height }: Props) {
  const { colour } = usePage();
  const [frame, width] = useSize<HTMLDivElement>();
  const canvas = useRef<HTMLCanvasElement>(null);
  useLayoutEffect(() => {
    const context = prepare(canvas.current!, width, height);
    const [start, end] = [columns[0]!.times[0], columns.at(-1)!.times[1]];
    const x = (time: number) =>
      Math.round((devicePixelRatio * width * (time - start)) / (end - start)) / devicePixelRatio;
    for (const { times, rates } of columns) {
      const scale = (height - LABEL_HEIGHT) / Math.max(ceiling, sum(rates));
      let y = height;
      rates.forEach((rate, kind) => {
        if (rate === 0) return;
        context.fillStyle = colour(legend[kind]!.colour);
        context.fillRect(x(times[0]), (y -= rate * scale), x(times[1]) - x(times[0]), rate * scale + 0.3);
      });
    }
    context.font = `11px ${colour("--sans")}`;
    for (const { kind, times } of stretches(columns, Math.ceil((BLOCK_WIDTH * columns.length) / Math.max(1, width)))) {
      const [left, room] = [x(times[0]) + 3, x(times[1]) - x(times[0]) - 17];
      if (room < SHORTEST_LABEL) continue;
      context.fillStyle = colour(legend[kind]!.colour);
      context.fillRect(left, 4, 7, 7);
      context.fillStyle = colour("--text");
      context.fillText(fit(context, legend[kind]!.label, room), left + 11, 11.5);
    }
  }, [columns, ceiling, legend, width, height, colour]);
  return (
    <div ref={frame} class="lane">
      <canvas ref={canvas} style={{ height }} />
    </div>
  );
}
