// How long single calls, interrupts and stretches with interrupts masked took. Choosing a row shows its histogram.

import { type Panel, usePage } from "../context";
import type { Figures, Series, WorstCases } from "../data/worst";
import { largest } from "../data/util";
import { amount, grouped, percent } from "../format";
import { Card, Link, Note } from "../parts/basics";
import { Table, type TableColumn } from "../parts/table";
import { indexIn } from "../state";

const KINDS = [
  ["functions", "Calls", "Function"],
  ["interrupts", "Interrupts", "Handler"],
  ["masked", "Interrupts masked", "Masked by"],
] as const;
/** The plot's size and margins, in the drawing's own units. */
const [WIDTH, HEIGHT, SIDE, BELOW] = [396, 110, 36, 32];

export const worst: Panel = {
  id: "worst",
  title: "Worst cases",
  appears: ({ sections }) => sections.worst !== null && all(sections.worst).length > 0,
  View: Cases,
  Summary,
  withoutStrip: true,
};

const all = (cases: WorstCases) => KINDS.flatMap(([kind]) => cases[kind]);
const label = ({ name, detail }: Series) => (detail ? `${name} (${detail})` : name);
const figure = (value: number | undefined) => (value === undefined ? "–" : grouped(value));

function columns(heading: string, rows: Series[]): (TableColumn<Series> | false)[] {
  const origin = ({ slowest }: Series) => [slowest?.from, slowest?.core].filter(Boolean).join(" on ");
  const isPreempted = rows.some(({ preempted }) => preempted > 0);
  return [
    { title: heading, class: "main", cell: label },
    { title: "Count", cell: ({ count }) => grouped(count) },
    { title: "Min", class: "minor", cell: ({ min }) => figure(min) },
    { title: "Median", cell: ({ median }) => figure(median) },
    { title: "99%", cell: ({ p99 }) => figure(p99) },
    { title: "Max", cell: ({ max }) => <b>{figure(max)}</b> },
    { title: "Max at", hint: "When the slowest began", cell: ({ slowest }) => figure(slowest?.at) },
    isPreempted && {
      title: "Max elapsed",
      hint: "With the interrupts and other tasks that ran meanwhile",
      cell: ({ elapsed }) => figure(elapsed?.max),
    },
    { title: "From", hint: "The slowest one's caller, or what it interrupted", class: "text", cell: origin },
  ];
}

function Summary() {
  const cases = usePage().profile.sections.worst!;
  const [interrupt, masked] = [cases.interrupts[0], cases.masked[0]];
  const rows = [
    ...cases.functions,
    ...(interrupt ? [{ ...interrupt, name: `Slowest handler: ${interrupt.name}` }] : []),
    ...(masked ? [{ ...masked, name: `Longest masked: ${masked.name}` }] : []),
  ];
  return (
    <Card title={`Worst cases, in ${cases.unit}`} aside={<Link to={{ tab: "worst" }}>All of them</Link>} class="worst">
      <Table rows={rows} columns={columns("What", rows)} />
    </Card>
  );
}

function Cases() {
  const { profile, costs, state, update } = usePage();
  const cases = profile.sections.worst!;
  const rows = all(cases);
  const chosen = rows[indexIn(state.series, rows.length) ?? 0]!;
  const whole = costs.whole.total(profile.metric(cases.unit) ?? 0);
  return (
    <>
      <Note>
        Times are in {cases.unit}, over the whole run. They include callees, and leave out interrupts and other tasks
        unless they say “elapsed”.
        {cases.idle > 0 && ` Idle: ${grouped(cases.idle)} ${cases.unit} (${percent(cases.idle, whole)}).`}
      </Note>
      <div class="columns">
        {chosen.bars && <Histogram title={label(chosen)} figures={chosen as Figures} unit={cases.unit} />}
        {chosen.preempted > 0 && chosen.elapsed && (
          <Histogram
            title={`Elapsed, with ${grouped(chosen.preempted)} pre-empted`}
            figures={chosen.elapsed}
            unit={cases.unit}
          />
        )}
      </div>
      {KINDS.filter(([kind]) => cases[kind].length > 0).map(([kind, title, heading]) => (
        <Card key={kind} title={title} class={`worst-${kind}`}>
          <Table
            rows={cases[kind]}
            columns={columns(heading, cases[kind])}
            limit={12}
            selected={chosen}
            onSelect={(row) => update({ series: rows.indexOf(row) })}
          />
          {cases[kind]
            .filter(({ caveats }) => caveats.length > 0)
            .map((row, index) => (
              <Note key={index}>{`${label(row)}: ${row.caveats.join("; ")}.`}</Note>
            ))}
        </Card>
      ))}
    </>
  );
}

/** Heights are logarithmic, so that a single slow call shows beside thousands of quick ones. */
function Histogram({ title, figures, unit }: { title: string; figures: Figures; unit: string }) {
  const { min, median, p99, max, slowest } = figures;
  const [step, counts] = figures.bars;
  const [most, width] = [largest(counts), Math.min(WIDTH / counts.length, WIDTH / 8)];
  const bar = (count: number, index: number) => {
    const height = (HEIGHT * Math.log1p(count)) / Math.log1p(most);
    const [first, last] = [min + index * step, Math.min(max, min + (index + 1) * step - 1)];
    const span = first === last ? grouped(first) : `${grouped(first)} to ${grouped(last)}`;
    return (
      <rect key={index} class="bin" x={index * width} y={HEIGHT - height} width={width} height={height}>
        <title>{`${span} ${unit}: ${grouped(count)}`}</title>
      </rect>
    );
  };
  return (
    <Card title={title} aside={`Median ${grouped(median)}, 99% ${grouped(p99)}, slowest at ${grouped(slowest.at)}`}>
      <svg
        class="distribution"
        viewBox={[-SIDE, -8, WIDTH + 2 * SIDE, HEIGHT + BELOW + 8].join(" ")}
        role="img"
        aria-label={`Histogram of ${title}`}
      >
        <rect class="ground" width={WIDTH} height={HEIGHT} />
        {counts.map((count, index) => count > 0 && bar(count, index))}
        <text x={-SIDE / 2} y={4}>
          {amount(most)}
        </text>
        <text x={width / 2} y={HEIGHT + 10}>
          {grouped(min)}
        </text>
        {max > min && (
          <text x={(counts.length - 0.5) * width} y={HEIGHT + 10}>
            {grouped(max)}
          </text>
        )}
        <text x={WIDTH / 2} y={HEIGHT + 24}>
          {unit}; counts on a logarithmic scale
        </text>
      </svg>
    </Card>
  );
}
