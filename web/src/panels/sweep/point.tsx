// One point of a sweep: its dot in a plot, and all that is known of it.

import { useState } from "preact/hooks";
import { relativeMargin, times } from "../../format";
import { Card, Facts, Link, Note, type Point as Place, Tooltip } from "../../parts/basics";
import { exact, measureOf, price, type Shown } from "./data";

export interface Dot {
  index: number;
  x: number;
  y: number;
}

/** How near the pointer must be to a dot. */
const REACH = 18;
/** A dot on the front covers those that nearly tie with it, so it counts as this much nearer. */
const HEAD_START = 2;

/** Handlers for a plot that find the nearest dot, and its tooltip. */
export function usePointer(dots: Dot[], { sweep, findings, select }: Shown) {
  const [hovered, setHovered] = useState<{ index: number; at: Place } | null>(null);
  const front = new Set(findings.pareto);
  const nearest = (event: MouseEvent) => {
    const { left, top } = (event.currentTarget as Element).getBoundingClientRect();
    const distance = ({ index, x, y }: Dot) =>
      Math.hypot(event.clientX - left - x, event.clientY - top - y) - (front.has(index) ? HEAD_START : 0);
    const near = dots.filter((dot) => distance(dot) < REACH);
    return near.sort((first, second) => distance(first) - distance(second))[0]?.index;
  };
  const handlers = {
    onMouseMove(event: MouseEvent) {
      const index = nearest(event);
      setHovered(index === undefined ? null : { index, at: event });
    },
    onMouseLeave: () => setHovered(null),
    onClick(event: MouseEvent) {
      const index = nearest(event);
      if (index !== undefined) select(index);
    },
    class: hovered ? "pointing" : "",
  };
  const point = hovered && sweep.points[hovered.index]!;
  const tooltip = point && (
    <Tooltip at={hovered.at}>
      <Facts facts={Object.entries(point.values)} />
      <b>
        {exact(measureOf(point, findings.measure), findings.measure)} {findings.measure !== "time" && findings.measure}
        {point.cost !== null && `, at a cost of ${price(point.cost)}`}
      </b>
    </Tooltip>
  );
  return { handlers, tooltip };
}

export function Ring({ dot }: { dot: Dot | undefined }) {
  return dot ? <circle class="ring" cx={dot.x} cy={dot.y} r={8} /> : null;
}

export function PointCard({ sweep, findings, selected }: Shown) {
  if (selected === undefined) return null;
  const point = sweep.points[selected]!;
  const rank = findings.ranking.indexOf(selected);
  const results = Object.keys(sweep.metrics).flatMap((name): [string, string][] => {
    const total = point.totals[name];
    const margin = name === "cycles" ? relativeMargin(point.cycles_margin ?? 0, total ?? 0) : "";
    return total === undefined ? [] : [[name, `${exact(total, name)} ${margin}`]];
  });
  if (point.seconds !== null) results.unshift(["time", exact(point.seconds, "time")]);
  if (point.speedup !== null) results.unshift(["speed-up", times(point.speedup)]);
  if (point.cost !== null) results.unshift(["cost", price(point.cost)]);
  return (
    <Card
      title={rank === 0 ? "The best point" : rank > 0 ? `Number ${rank + 1} of ${findings.ranking.length}` : "Point"}
      aside={findings.pareto.includes(selected) && <span class="badge">On the front</span>}
      class="sweep-point"
    >
      <Facts facts={Object.entries(point.values).map(([key, value]) => [key, <b key={key}>{value}</b>])} />
      <Facts facts={results} />
      <code>
        {`whyslow run ${sweep.commands[selected]!} …`.split(/(?= --| -m )/).map((option, index) => (
          <span key={index}>{option}</span>
        ))}
      </code>
      <Note>
        {selected === sweep.profiled ? "The other panels show " : "That profiles it. The other panels show "}
        <Link to={selected === sweep.profiled ? { tab: "verdict" } : { point: sweep.profiled }}>
          {selected === sweep.profiled ? "this point's profile" : "the first point"}
        </Link>
        .
      </Note>
    </Card>
  );
}
