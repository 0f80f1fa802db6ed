// Every point by cost and measure, with the front as a staircase.

import { usePage } from "../../context";
import { amount, counted } from "../../format";
import { useSize } from "../../hooks";
import { Card, Legend, Note } from "../../parts/basics";
import { Gridlines, gutter, labels, scaleOf } from "./axis";
import { brief, measureOf, type Shown } from "./data";
import { Ring, usePointer } from "./point";

const [HEIGHT, TOP, BOTTOM] = [450, 22, 408];
const COLOURS = 9;

export function Pareto(shown: Shown) {
  const { sweep, findings, selected } = shown;
  const { state, update } = usePage();
  const [ref, width] = useSize<HTMLDivElement>();
  const priced = findings.ranking.filter((index) => sweep.points[index]!.cost !== null);
  const cost = (index: number) => sweep.points[index]!.cost!;
  const value = (index: number) => measureOf(sweep.points[index]!, findings.measure)!;

  const across = scaleOf(priced.map(cost), width < 500 ? 4 : 8);
  const up = scaleOf(priced.map(value), 6);
  const texts = labels(up.ticks, (tick, digits) => brief(tick, findings.measure, digits));
  const costs = labels(across.ticks, (tick, digits) =>
    Math.abs(tick) < 1e4 ? String(Number(tick.toPrecision(digits))) : amount(tick, "count", digits),
  );
  const [left, right] = [gutter(texts), width - 8];
  const x = (cost: number) => left + (right - left) * across.share(cost);
  const y = (value: number) => BOTTOM - (BOTTOM - TOP) * up.share(value);
  const dot = (index: number) => ({ index, x: x(cost(index)), y: y(value(index)) });
  const [dots, front] = [priced.map(dot), findings.pareto.map(dot)];
  const stairs = `M${front[0]!.x} ${TOP}${front.map(({ x, y }) => `H${x}V${y}`).join("")}H${right}`;
  const { handlers, tooltip } = usePointer(dots, shown);

  const few = sweep.parameters.filter(({ values }) => values.length > 1 && values.length <= COLOURS);
  const strongest = findings.sensitivity.map(({ key }) => few.find((it) => it.key === key)).find(Boolean);
  const colouring = few.find(({ key }) => key === state.hue) ?? strongest;
  const colour = (index: number) =>
    `var(--series-${colouring?.values.indexOf(sweep.points[index]!.values[colouring.key]!) ?? 1})`;
  const logarithmic = (is: boolean) => (is ? " (logarithmic)" : "");

  return (
    <Card title="Pareto front" aside={`${counted(front.length, "point")} on it`} class="sweep-pareto">
      {colouring && (
        <div class="toolbar">
          <label class="field">
            Colour
            <select value={colouring.key} onChange={({ currentTarget }) => update({ hue: currentTarget.value })}>
              {few.map(({ key }) => (
                <option key={key}>{key}</option>
              ))}
            </select>
          </label>
          <Legend items={colouring.values.map((label, index) => ({ label, colour: `--series-${index}` }))} />
        </div>
      )}
      <div ref={ref} class="sweep-plot">
        <svg width={width} height={HEIGHT} role="img" aria-label={`${findings.measure} against cost`} {...handlers}>
          <path class="beaten" d={`${stairs}V${TOP}Z`} />
          <Gridlines ticks={up.ticks} texts={texts} y={y} left={left} right={right} />
          <line class="base" x1={left} x2={right} y1={BOTTOM} y2={BOTTOM} />
          {across.ticks.map((tick, index) => (
            <g key={tick}>
              <line class="base" x1={x(tick)} x2={x(tick)} y1={BOTTOM} y2={BOTTOM + 4} />
              <text x={x(tick)} y={BOTTOM + 14}>
                {costs[index]}
              </text>
            </g>
          ))}
          <text class="start" x={0} y={7}>
            {findings.measure + logarithmic(up.isLogarithmic)}
          </text>
          <text x={(left + right) / 2} y={HEIGHT - 8}>
            cost{logarithmic(across.isLogarithmic)}
          </text>
          <path class="stairs" d={stairs} />
          {dots.map(({ index, x, y }) => (
            <circle key={index} class="dot" cx={x} cy={y} r={dots.length > 500 ? 2 : 4} fill={colour(index)} />
          ))}
          {front.map(({ index, x, y }) => (
            <circle key={index} class="front" cx={x} cy={y} r={5} fill={colour(index)} />
          ))}
          <Ring dot={dots.find(({ index }) => index === selected)} />
        </svg>
        {tooltip}
      </div>
      <Note>
        The cost is <code>{sweep.cost_formula}</code>. For any point in the shade, one on the line is as good and costs
        no more.
      </Note>
    </Card>
  );
}
