import { add, fraction, largest, sum, upTo } from "../../data/util";
import { grouped, percent } from "../../format";
import { Card } from "../../parts/basics";
import type { Distribution, Scope } from "./data";

/** No row or column has a higher number. */
const SIDE = 256;
/** An axis reaches at least this far, so that a warp's charts all look alike. */
const WARP = 32;
/** The plot's size and margins, in the drawing's own units. */
const [WIDTH, HEIGHT, LEFT, BELOW, PADDING] = [396, 231, 44, 34, 8];

interface Cell {
  row: number;
  column: number;
  count: number;
}

/** A heat map for a matrix, or bars for a histogram. */
export function DistributionCard(props: { distribution: Distribution; scope: Scope; aside: string }) {
  const { description, rows, columns, bins } = props.distribution;
  const counts = new Map<number, number>();
  for (const [kernel, location, row, column, count] of bins) {
    if (props.scope({ kernel, location })) add(counts, row * SIDE + column, count);
  }
  if (counts.size === 0) return null;
  const cells = [...counts].map(([key, count]): Cell => ({ row: Math.floor(key / SIDE), column: key % SIDE, count }));
  const [all, most] = [sum([...counts.values()]), largest(counts.values())];
  const length = (side: "row" | "column") => 1 + Math.max(WARP, largest(cells.map((cell) => cell[side])));
  const [across, up] = columns ? [length("column"), length("row")] : [length("row"), 1];
  const [width, height] = [WIDTH / across, HEIGHT / up];
  const ticks = (length: number) => upTo(length).filter((at) => at % (4 * Math.ceil((length - 1) / WARP)) === 0);

  const mark = ({ row, column, count }: Cell) => {
    const share = fraction(count, most);
    const bar = Math.max(1, HEIGHT * share);
    const shape = columns
      ? { x: column * width, y: HEIGHT - (row + 1) * height, height, opacity: 0.15 + 0.85 * Math.sqrt(share) }
      : { x: row * width, y: HEIGHT - bar, height: bar };
    const where = columns ? `${rows} ${row}, ${columns} ${column}` : `${rows} ${row}`;
    return (
      <rect key={row * SIDE + column} class="bin" width={width} {...shape}>
        <title>{`${where}: ${grouped(count)} (${percent(count, all)})`}</title>
      </rect>
    );
  };
  const box = [-LEFT, -PADDING, WIDTH + LEFT + PADDING, HEIGHT + BELOW + PADDING];
  return (
    <Card title={description} aside={props.aside}>
      <svg class="distribution" viewBox={box.join(" ")} role="img" aria-label={description}>
        <rect class="ground" width={WIDTH} height={HEIGHT} />
        {cells.map(mark)}
        {ticks(across).map((at) => (
          <text key={at} x={(at + 0.5) * width} y={HEIGHT + 10}>
            {at}
          </text>
        ))}
        {(columns ? ticks(up) : []).map((at) => (
          <text key={at} x={-12} y={HEIGHT - (at + 0.5) * height}>
            {at}
          </text>
        ))}
        {!columns && (
          <text x={-20} y={4}>
            {percent(most, all, 0)}
          </text>
        )}
        <text x={WIDTH / 2} y={HEIGHT + 26}>
          {columns || rows} in each
        </text>
        <text transform={`translate(-34 ${HEIGHT / 2}) rotate(-90)`}>{columns ? `${rows} in each` : "share"}</text>
      </svg>
    </Card>
  );
}
