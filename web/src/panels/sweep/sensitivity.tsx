// A small plot for each parameter, all on one scale: the measure at each of its values.

import { percent } from "../../format";
import { useSize } from "../../hooks";
import { Card, Note } from "../../parts/basics";
import { Gridlines, gutter, labels, type Scale, scaleOf } from "./axis";
import { brief, type Effect, measureOf, type Shown } from "./data";
import { Ring, usePointer } from "./point";

const [HEIGHT, TOP, BOTTOM] = [200, 6, 176];
/** Beyond this many, a bar from the least to the most stands for the points. */
const MOST_DOTS = 400;
const WELL_EXPLAINED = 0.9;
const LETTER_WIDTH = 6.5;

export function Sensitivity(shown: Shown) {
  const { sensitivity, explained, ranking } = shown.findings;
  if (sensitivity.length === 0) return null;
  const extremes = sensitivity.flatMap(({ values }) => values.flatMap((it) => [it.least, it.typical, it.most]));
  const scale = scaleOf(extremes, 5);
  const measure = shown.findings.measure + (scale.isLogarithmic ? " (logarithmic)" : "");
  return (
    <Card title="Sensitivity" aside={`${measure}, by each parameter's value`} class="sweep-sensitivity">
      <div class="sweep-multiples">
        {sensitivity.map((effect) => (
          <Parameter key={effect.key} effect={effect} scale={scale} shown={shown} />
        ))}
      </div>
      <Note>
        The line is what a value gives when the other parameters are average, and{" "}
        {ranking.length > MOST_DOTS ? "the bars span its points" : "the dots are its points"}.{" "}
        {explained !== null &&
          explained < WELL_EXPLAINED &&
          `Taken one by one, the parameters explain ${percent(explained, 1, 0)} of the variance; the rest is in combinations.`}
      </Note>
    </Card>
  );
}

function Parameter({ effect, scale, shown }: { effect: Effect; scale: Scale; shown: Shown }) {
  const { sweep, findings, selected } = shown;
  const [ref, width] = useSize<HTMLDivElement>();
  const texts = labels(scale.ticks, (tick, digits) => brief(tick, findings.measure, digits));
  const [left, right] = [gutter(texts), width - 4];
  const band = Math.max(0, right - left) / effect.values.length;
  const x = (place: number) => left + band * (place + 0.5);
  const y = (value: number) => BOTTOM - (BOTTOM - TOP) * scale.share(value);

  const places = new Map(effect.values.map(({ value }, place) => [value, place]));
  const hasDots = findings.ranking.length <= MOST_DOTS;
  const drawn = findings.ranking.filter((index) => hasDots || index === selected);
  const dots = drawn.map((index) => {
    const point = sweep.points[index]!;
    // Steps of the golden ratio spread the dots evenly, whatever their number.
    const shift = sweep.parameters.length > 1 ? (((index * 0.618) % 1) - 0.5) * Math.min(band / 2, 36) : 0;
    return { index, x: x(places.get(point.values[effect.key]!)!) + shift, y: y(measureOf(point, findings.measure)!) };
  });
  const { handlers, tooltip } = usePointer(dots, shown);

  // Names each need a label, however short. Of many numbers, some are enough.
  const longest = effect.values.reduce((most, { value }) => Math.max(most, value.length), 1);
  const stride = effect.values.length > 6 ? Math.ceil((LETTER_WIDTH * (Math.min(longest, 10) + 1)) / (band || 1)) : 1;
  const room = Math.max(2, Math.floor((band * stride) / LETTER_WIDTH));
  const fitted = (text: string) => (text.length > room ? `…${text.slice(1 - room)}` : text);
  return (
    <div>
      <div class="heading">
        <h3>{effect.key}</h3>
        <span class="aside" title="What its best value saves over its worst">
          {effect.saving < 0.0005 ? "no difference" : `saves up to ${percent(effect.saving, 1)}`}
        </span>
      </div>
      <div ref={ref} class="sweep-plot">
        <svg width={width} height={HEIGHT} role="img" aria-label={`${findings.measure} by ${effect.key}`} {...handlers}>
          <Gridlines ticks={scale.ticks} texts={texts} y={y} left={left} right={right} />
          <line class="base" x1={left} x2={right} y1={BOTTOM} y2={BOTTOM} />
          {!hasDots &&
            effect.values.map(({ least, most }, place) => (
              <line key={place} class="span" x1={x(place)} x2={x(place)} y1={y(least)} y2={y(most)} />
            ))}
          {dots.map(({ index, x, y }) => (
            <circle key={index} class="faint" cx={x} cy={y} r={2.5} />
          ))}
          <polyline class="trend" points={effect.values.map((it, place) => `${x(place)},${y(it.typical)}`).join(" ")} />
          {effect.values.map(({ value, typical }, place) => (
            <g key={value}>
              <title>{`${value}: ${brief(typical, findings.measure)}`}</title>
              <circle class="typical" cx={x(place)} cy={y(typical)} r={Math.min(4, band / 2)} />
              {place % stride === 0 && (
                <text x={x(place)} y={BOTTOM + 13}>
                  {fitted(value)}
                </text>
              )}
            </g>
          ))}
          <Ring dot={dots.find(({ index }) => index === selected)} />
        </svg>
        {tooltip}
      </div>
    </div>
  );
}
