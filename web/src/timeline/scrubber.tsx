// The axis of time, and the dragging and keys that select a range of it.

import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { usePage } from "../context";
import type { Pair } from "../data/payload";
import type { Timeline } from "../data/timeline";
import { clamp, upTo } from "../data/util";
import { onKey, useSize } from "../hooks";
import { type Point, Tooltip } from "../parts/basics";

const PIXELS_PER_TICK = 110;
/** A shorter drag is a click, which clears the range. */
const SHORTEST_DRAG = 4;
const STEPS_ACROSS = 16;

interface Props {
  timeline: Timeline;
  /** The slices in sight. */
  window: Pair<number>;
  /** `row` is the `data-row` of the element under the pointer. */
  tooltip: (time: number, row: string | undefined) => ComponentChildren;
  children: ComponentChildren;
}

export function Scrubber({ timeline, window, tooltip, children }: Props) {
  const { selection, update } = usePage();
  const [ref, width] = useSize<HTMLDivElement>();
  const [pointer, setPointer] = useState<(Point & { row: string | undefined }) | undefined>(undefined);
  const [anchor, setAnchor] = useState<number | undefined>(undefined);
  const [start, end] = timeline.times(window);
  const across = (clientX: number) => clamp((clientX - ref.current!.getBoundingClientRect().left) / width, 0, 1);
  const timeAt = (clientX: number) => start + across(clientX) * (end - start);
  const offset = (time: number) => `${100 * clamp((time - start) / (end - start), 0, 1)}%`;
  const between = (first: number, second: number): Pair<number> | null => {
    if (Math.abs(first - second) < SHORTEST_DRAG) return null;
    const [from, to] = [Math.min(first, second), Math.max(first, second)].map((x) => timeAt(x) / timeline.data.step);
    const slice = Math.min(Math.round(from!), window[1] - 1);
    return [slice, to! * timeline.data.step >= end ? window[1] : Math.max(slice + 1, Math.round(to!))];
  };
  const range = anchor !== undefined && pointer ? between(anchor, pointer.clientX) : selection.range;
  const select = (range: Pair<number> | null, how?: "replace") => update({ range: range?.join("-") }, how);

  const keys = (event: KeyboardEvent) => {
    const step = Math.ceil((window[1] - window[0]) / STEPS_ACROSS);
    const move = (by: number) => {
      // The first key makes a range.
      const [from, to] = range ?? [window[0], window[0] + step];
      const shift = clamp(range ? by : 0, -from, timeline.slices - to);
      select(
        event.shiftKey ? [from, clamp(to + by, from + 1, timeline.slices)] : [from + shift, to + shift],
        "replace",
      );
    };
    onKey(event, { ArrowLeft: () => move(-step), ArrowRight: () => move(step), Escape: () => select(null) });
  };
  const follow = ({ clientX, clientY, target }: PointerEvent) =>
    setPointer({ clientX, clientY, row: (target as Element).closest<HTMLElement>("[data-row]")?.dataset.row });

  const rough = ((end - start) * PIXELS_PER_TICK) / Math.max(width, PIXELS_PER_TICK);
  const power = 10 ** Math.max(0, Math.floor(Math.log10(rough)));
  const spacing = power * [1, 2, 5, 10].find((factor) => power * factor >= rough)!;
  const firstTick = Math.ceil((start + timeline.offset) / spacing) * spacing - timeline.offset;
  const ticks = upTo(Math.floor((end - firstTick) / spacing) + 1).map((index) => firstTick + index * spacing);
  const tip = pointer && anchor === undefined && tooltip(timeAt(pointer.clientX), pointer.row);

  return (
    <div
      ref={ref}
      class="scrubber"
      tabIndex={0}
      role="application"
      aria-label="Timeline. The arrow keys move a range, and with Shift resize it."
      onKeyDown={keys}
      onPointerDown={(event) => {
        if (event.button !== 0) return;
        event.currentTarget.setPointerCapture(event.pointerId);
        setAnchor(event.clientX);
        follow(event);
      }}
      onPointerMove={follow}
      onPointerUp={({ clientX }) => {
        if (anchor !== undefined) select(between(anchor, clientX));
        setAnchor(undefined);
      }}
      onPointerCancel={() => setAnchor(undefined)}
      onPointerLeave={() => setPointer(undefined)}
    >
      {children}
      <div class="axis">
        {ticks.map((time) => (
          <span key={time} style={{ left: offset(time) }}>
            {(end - time) * width > 45 * (end - start) && timeline.moment(time, spacing).replace(/\.0+(?!\d)/, "")}
          </span>
        ))}
      </div>
      {range && (
        <>
          <i class="veil before" style={{ width: offset(timeline.times(range)[0]) }} />
          <i class="veil after" style={{ left: offset(timeline.times(range)[1]) }} />
        </>
      )}
      {pointer && <i class="hairline" style={{ left: `${100 * across(pointer.clientX)}%` }} />}
      {tip && <Tooltip at={pointer}>{tip}</Tooltip>}
    </div>
  );
}
