import { amount } from "../format";
import type { Pair, Reader, TimelineData } from "./payload";
import { add, cached } from "./util";

/** What the user picked on the timeline. Null stands for all. */
export interface Selection {
  /** The first slice, and the one after the last. */
  range: Pair<number> | null;
  lanes: number[] | null;
}

export interface Track {
  name: string;
  description: string;
  accumulates: boolean;
  times: Float64Array;
  values: Float64Array;
  /** Set if it was made from the weights of the entries. */
  metric?: number;
}

/** Times are counted from the start of the first slice. */
export class Timeline {
  readonly slices: number;
  /** Their names. Threads often share one, and then get numbers. */
  readonly lanes: string[];

  constructor(
    readonly data: TimelineData,
    private readonly reader: Reader,
  ) {
    this.slices = Math.max(1, Math.ceil(data.span[1] / data.step));
    const namesakes = new Map<string, number>();
    data.lanes.forEach((name) => add(namesakes, name, 1));
    this.lanes = data.lanes.map((name, lane) => (namesakes.get(name)! > 1 || !name ? `${name} #${lane + 1}` : name));
  }

  /** Whether it divides the tree, which tracks alone do not. */
  get hasEntries(): boolean {
    return this.data.metrics.length > 0 && this.data.entries.node.length > 0;
  }

  readonly entries = cached(() => {
    const { slice, lane, node } = this.data.entries;
    return { slice: this.reader.indices(slice), lane: this.reader.indices(lane), node: this.reader.indices(node) };
  });

  readonly tracks = cached((): Track[] =>
    this.data.tracks.map((track) => ({
      ...track,
      times: this.reader.numbers(track.times),
      values: this.reader.numbers(track.values),
    })),
  );

  /** The metric whose weights stand for `metric`: itself, or else the first. */
  standIn(metric: number): number {
    return this.data.metrics.includes(metric) ? metric : (this.data.metrics[0] ?? metric);
  }

  readonly weights = cached((metric: number) => {
    const column = this.data.entries.weights[this.data.metrics.indexOf(this.standIn(metric))];
    return column ? this.reader.numbers(column) : new Float64Array(this.data.entries.node.length);
  });

  /** For each entry, 1 if it is selected. */
  mask({ range, lanes }: Selection): Uint8Array {
    const { slice, lane } = this.entries();
    const [[from, to], chosen] = [range ?? [0, Infinity], new Set(lanes)];
    const mask = new Uint8Array(slice.length);
    for (let entry = 0; entry < mask.length; entry++) {
      mask[entry] = Number(slice[entry]! >= from && slice[entry]! < to && (!lanes || chosen.has(lane[entry]!)));
    }
    return mask;
  }

  /** The times that some slices cover. */
  times(range: Pair<number> | null): Pair<number> {
    const { span, step } = this.data;
    const [from, to] = range ?? [0, this.slices];
    const start = Math.max(span[0], from * step);
    return [start, Math.max(start + 1, Math.min(span[1], to * step))];
  }

  /** What to add to a time before showing it. A count is what a trigger would name; a clock's zero means nothing. */
  get offset(): number {
    return this.data.axis === "nanoseconds" ? -this.data.span[0] : this.data.origin;
  }

  length(time: number): string {
    return this.data.axis === "nanoseconds" ? amount(time, "nanoseconds") : `${amount(time)} ${this.data.axis}`;
  }

  /** A time, in enough digits to tell it from one that is `within` away. */
  moment(time: number, within: number): string {
    const shown = time + this.offset;
    const digits = Math.max(3, Math.ceil(Math.log10(Math.max(1, shown / within))) + 1);
    return amount(shown, this.data.axis === "nanoseconds" ? "nanoseconds" : "count", digits);
  }
}

/** The events of an accumulating track between two times, or the mean of a level. */
export function summarise({ times, values, accumulates }: Track, start: number, [from, to]: Pair<number>): number {
  let [total, covered] = [0, 0];
  for (let point = 0; point < times.length; point++) {
    const [time, value] = [times[point]!, values[point]!];
    const [begins, ends] = accumulates ? [times[point - 1] ?? start, time] : [time, times[point + 1] ?? Infinity];
    const overlap = Math.max(0, Math.min(ends, to) - Math.max(begins, from));
    covered += overlap;
    if (!accumulates) total += value * overlap;
    else if (ends > begins) total += (value * overlap) / (ends - begins);
    else if (time >= from && time <= to) total += value;
  }
  return accumulates || covered === 0 ? total : total / covered;
}
