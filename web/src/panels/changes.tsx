// Two profiles side by side.

import { useMemo } from "preact/hooks";
import { type Panel, usePage } from "../context";
import { BOTTLENECKS, bottleneckShares } from "../data/breakdown";
import type { ChangedMetric, Changes, Pair, Unit } from "../data/payload";
import { search } from "../data/search";
import { fraction, largest, upTo } from "../data/util";
import { amount, baseName, counted, growth, points, signed, times } from "../format";
import { Card, Legend, Link, Note, Warnings } from "../parts/basics";
import { Table, type TableColumn } from "../parts/table";
import { TopDownBar } from "../parts/topdown";
import { ChangedFlame, useFunctionLinks } from "./changed-flame";
import { isDenominator } from "./functions";

export const changes: Panel = {
  id: "changes",
  title: "Changes",
  appears: (_, contents) => contents.changes !== null,
  View: Comparison,
  withoutStrip: true,
};

const SIDES = ["Old", "New"];

export interface Compared {
  changes: Changes;
  metric: ChangedMetric;
  unit: Unit;
}

function Comparison() {
  const { contents, costs, profile, metric: chosen } = usePage();
  const changes = contents.changes!;
  const unitOf = ({ name }: ChangedMetric) => profile.metrics[profile.metric(name)!]!.unit;
  const metric = changes.metrics.find(({ name }) => name === profile.metrics[chosen]!.name) ?? changes.metrics[0]!;
  const compared = { changes, metric, unit: unitOf(metric) };
  const [old, now] = metric.totals;
  const isTime = metric.name === "cycles" || compared.unit === "nanoseconds";
  return (
    <>
      <p class="headline">
        {old === now ? `There is no change in ${metric.name}` : `The change in ${metric.name} is `}
        {old !== now && <b class={mood(now - old, metric.margin)}>{growth(old, now)}</b>}
        {old !== now && Math.abs(now - old) <= metric.margin
          ? ", which is inside the sampling interval."
          : isTime && now > 0 && old / now >= 1.05
            ? `: the new run is ${times(old / now)} as fast.`
            : "."}
      </p>
      {metric.name !== profile.metrics[chosen]!.name && (
        <Note warning>
          Only one profile has {profile.metrics[chosen]!.name}, so this compares {metric.name}.
        </Note>
      )}
      {costs.isFiltered && <Note warning>This compares the whole runs: the timeline's selection does not apply.</Note>}
      <Warnings warnings={changes.warnings} />
      <div class="tiles">
        {changes.metrics
          .filter((it) => it === metric || !isDenominator(profile, it.name))
          .map((it) => {
            const [{ name, totals, margin }, unit] = [it, unitOf(it)];
            return (
              <Link key={name} to={{ metric: name }} class="tile" current={it === metric}>
                <span class="label">{name}</span>
                <span class={`value ${mood(totals[1] - totals[0], margin)}`}>
                  {growth(...totals)} <small>{points(margin, totals[0])}</small>
                </span>
                <small>
                  {amount(totals[0], unit)} → {amount(totals[1], unit)}
                </small>
              </Link>
            );
          })}
      </div>
      <Runs />
      <ChangedFlame {...compared} />
      <ChangedFunctions {...compared} />
    </>
  );
}

export const mood = (change: number, margin: number) =>
  Math.abs(change) <= margin ? "" : change > 0 ? "worse" : "better";

function Runs() {
  const { profiles } = usePage().contents;
  const longest = largest(profiles.map(({ findings }) => findings?.whole.cycles[0] ?? 0));
  return (
    <Card title="The runs" aside={longest > 0 && <Legend items={BOTTLENECKS} />}>
      {profiles.map(({ overview, findings }, side) => (
        <div key={side} class="run">
          <p>
            <Link
              to={{ tab: "verdict", side: side === 0 ? "old" : "", fn: "", at: "", zoom: "", focus: "", scope: "" }}
            >
              <b>{SIDES[side]}</b>
            </Link>{" "}
            {overview.title}
          </p>
          {findings && (
            <div style={{ width: `${100 * fraction(findings.whole.cycles[0], longest)}%` }}>
              <TopDownBar large cycles={bottleneckShares(findings, findings.whole)} />
            </div>
          )}
        </div>
      ))}
    </Card>
  );
}

export function ChangedFunctions({ changes, metric, unit }: Compared) {
  const { contents, state } = usePage();
  const { reader } = contents;
  const links = useFunctionLinks(changes);
  const { own, total, margins } = useMemo(
    () => ({
      own: metric.own.map((column) => reader.numbers(column)) as Pair<Float64Array>,
      total: metric.total.map((column) => reader.numbers(column)) as Pair<Float64Array>,
      margins: reader.numbers(metric.margins),
    }),
    [reader, metric],
  );
  const change = ([old, now]: Pair<Float64Array>, id: number) => now[id]! - old[id]!;
  const rows = useMemo(() => {
    const matches = search(changes.functions, state.search);
    const ids = upTo(margins.length).filter((id) => (change(own, id) || change(total, id)) && (matches?.[id] ?? true));
    // As in the terminal, changes that sampling would explain come last.
    const isClear = (id: number) => Number(Math.abs(change(own, id)) > margins[id]!);
    const size = (id: number) => Math.abs(change(own, id));
    return ids.sort((first, second) => isClear(second) - isClear(first) || size(second) - size(first));
  }, [changes, own, total, margins, state.search]);
  const most = largest(rows.map((id) => Math.abs(change(own, id))));

  const name = (id: number) => {
    const { name, short, was, mark, origin } = changes.functions[id]!;
    return (
      <>
        <Link to={links(id).f!} class="name" title={name}>
          {short ?? name}
        </Link>{" "}
        {mark && <span class="badge">{mark}</span>} <small>{was ? `was ${was}` : baseName(origin)}</small>
      </>
    );
  };
  const bar = (id: number) => {
    const size = 50 * fraction(Math.abs(change(own, id)), most);
    const [left, colour] = change(own, id) > 0 ? [50, "--worse"] : [50 - size, "--better"];
    return (
      <span class="bar" style={{ color: `var(${colour})` }}>
        <i style={{ left: `${left}%`, width: `${size}%` }} />
      </span>
    );
  };
  return (
    <Card title="Functions" aside={`${counted(rows.length, "function")} changed`}>
      <Table
        rows={rows}
        sortKey="order"
        limit={25}
        columns={[
          { title: "Function", class: "main", cell: name, sortBy: (id) => changes.functions[id]!.name.toLowerCase() },
          ...SIDES.map((title, side): TableColumn<number> => {
            const cost = (id: number) => own[side]![id]!;
            return { title: `${title} self`, class: "minor", sortBy: cost, cell: (id) => amount(cost(id), unit) };
          }),
          {
            title: "Change",
            sortBy: (id) => change(own, id),
            cell: (id) => <b class={mood(change(own, id), margins[id]!)}>{signed(change(own, id), unit)}</b>,
          },
          { title: "", class: "margin", cell: (id) => margins[id]! > 0 && `±${amount(margins[id]!, unit)}` },
          { title: "", class: "graphic minor", cell: bar },
          { title: "", class: "minor", cell: (id) => growth(own[0][id]!, own[1][id]!) },
          { title: "With callees", sortBy: (id) => change(total, id), cell: (id) => signed(change(total, id), unit) },
        ]}
      />
      {metric.margin > 0 && <Note>A change without colour is inside its 95% interval.</Note>}
    </Card>
  );
}
