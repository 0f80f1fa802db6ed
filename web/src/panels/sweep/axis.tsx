// Scales with round ticks, and the grid that they draw.

export interface Scale {
  /** From 0 at the least value to 1 at the greatest. */
  share: (value: number) => number;
  ticks: number[];
  isLogarithmic: boolean;
}

/** Beyond this ratio, a linear scale would squeeze most points into a corner. */
const WIDE = 12;
const PADDING = 0.06;

export function scaleOf(values: number[], count: number): Scale {
  let least = values.reduce((a, b) => Math.min(a, b));
  let most = values.reduce((a, b) => Math.max(a, b));
  if (least === most) [least, most] = [least - (Math.abs(least) / 10 || 0), most + (Math.abs(most) / 10 || 1)];
  const isLogarithmic = least > 0 && most / least > WIDE;
  const warp = isLogarithmic ? Math.log10 : (value: number) => value;
  const span = warp(most) - warp(least);
  const share = (value: number) => PADDING + ((1 - 2 * PADDING) * (warp(value) - warp(least))) / span;
  const ticks = isLogarithmic ? decades(least, span, count) : steps(least, span, count);
  return { share, ticks: ticks.filter((tick) => share(tick) >= 0 && share(tick) <= 1), isLogarithmic };
}

function steps(least: number, span: number, count: number): number[] {
  const unit = 10 ** Math.floor(Math.log10(span / count));
  const step = unit * ([1, 2, 5].find((factor) => span / (factor * unit) <= count) ?? 10);
  const first = Math.floor(least / step);
  return Array.from({ length: count + 3 }, (_, index) => Number(((first + index) * step).toPrecision(14)));
}

function decades(least: number, span: number, count: number): number[] {
  const factors = span * 3 <= count + 1 ? [1, 2, 5] : span * 2 <= count + 1 ? [1, 3] : [1];
  const [first, stride] = [Math.floor(Math.log10(least)), Math.ceil(span / count)];
  const powers = Array.from({ length: count + 3 }, (_, index) => 10 ** (first + index * stride));
  return powers.flatMap((power) => factors.map((factor) => factor * power));
}

/** With as few digits as tell the ticks apart. */
export function labels(ticks: number[], write: (value: number, digits: number) => string): string[] {
  const all = [3, 4, 5, 6, 8, 10].map((digits) => ticks.map((tick) => write(tick, digits)));
  const found = all.find((texts) => new Set(texts).size === texts.length) ?? all.at(-1)!;
  return found.map((text) => text.replace(/\.0+(?!\d)|(\.\d*[1-9])0+(?!\d)/, "$1"));
}

interface Props {
  ticks: number[];
  texts: string[];
  y: (value: number) => number;
  left: number;
  right: number;
}

export function Gridlines({ ticks, texts, y, left, right }: Props) {
  return (
    <>
      {ticks.map((tick, index) => (
        <g key={tick}>
          <line class="grid" x1={left} x2={right} y1={y(tick)} y2={y(tick)} />
          <text class="end" x={left - 7} y={y(tick)}>
            {texts[index]}
          </text>
        </g>
      ))}
    </>
  );
}

/** The room that labels need to the left of a plot. */
export const gutter = (texts: string[]) => 14 + 6.5 * Math.max(3, ...texts.map((text) => text.length));
