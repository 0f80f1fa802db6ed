// A long list of rows of one height, of which only those in sight are in the document.

import type { ComponentChildren } from "preact";
import { useLayoutEffect, useMemo, useState } from "preact/hooks";
import { clamp, largest } from "../data/util";
import { onKey, useSize } from "../hooks";

const ROW_HEIGHT = 21;
const SPARE_ROWS = 12;
const MARKS = 120;

interface Props {
  label: string;
  heading: ComponentChildren;
  /** For each row, its cost, or undefined if it cannot be chosen. */
  heat: (number | undefined)[];
  row: (index: number) => ComponentChildren;
  /** The row to keep in sight, or -1. */
  current: number;
  onChoose: (index: number) => void;
}

export function Listing({ label, heading, heat, row, current, onChoose }: Props) {
  const [ref, , height] = useSize<HTMLDivElement>();
  const [top, setTop] = useState(0);
  useLayoutEffect(() => {
    const element = ref.current!;
    const below = current * ROW_HEIGHT - element.scrollTop;
    if (current >= 0 && (below < 0 || below > element.clientHeight - 3 * ROW_HEIGHT)) {
      element.scrollTop = current * ROW_HEIGHT - element.clientHeight / 3;
    }
    setTop(element.scrollTop);
  }, [ref, current, heat]);

  // For each stretch of the list, its hottest row.
  const marks = useMemo(() => {
    const hottest = new Map<number, number>();
    heat.forEach((cost, index) => {
      const mark = Math.floor((index * MARKS) / heat.length);
      if ((cost ?? 0) > (heat[hottest.get(mark) ?? -1] ?? 0)) hottest.set(mark, index);
    });
    return [...hottest.values()];
  }, [heat]);
  const most = largest(marks.map((index) => heat[index]!));

  const step = (by: number) => {
    let index = current + by;
    while (index >= 0 && index < heat.length && heat[index] === undefined) index += by;
    if (heat[index] !== undefined) onChoose(index);
  };
  const first = clamp(Math.floor(top / ROW_HEIGHT) - SPARE_ROWS, 0, heat.length);
  const shown = heat.slice(first, first + Math.ceil(height / ROW_HEIGHT) + 2 * SPARE_ROWS);
  return (
    <div class="listing">
      <div
        ref={ref}
        class="scroller"
        tabIndex={0}
        role="region"
        aria-label={label}
        onScroll={({ currentTarget }) => setTop(currentTarget.scrollTop)}
        onKeyDown={(event) => onKey(event, { ArrowDown: () => step(1), ArrowUp: () => step(-1) })}
      >
        <div class="rows">
          <div class="row head">{heading}</div>
          <div style={{ height: heat.length * ROW_HEIGHT, paddingTop: first * ROW_HEIGHT }}>
            {shown.map((cost, offset) => (
              <div
                key={first + offset}
                onClick={({ target }) =>
                  cost === undefined || (target as Element).closest("a") || onChoose(first + offset)
                }
              >
                {row(first + offset)}
              </div>
            ))}
          </div>
        </div>
      </div>
      {heat.length * ROW_HEIGHT > height && (
        <div class="minimap" aria-hidden="true">
          {marks.map((index) => (
            <i
              key={index}
              style={{ top: `${(100 * index) / heat.length}%`, opacity: Math.sqrt(heat[index]! / most) }}
              onClick={() => onChoose(index)}
            />
          ))}
        </div>
      )}
    </div>
  );
}
