// A sweep: its Pareto front, what each parameter does, and its points. A point chosen in one part shows in all.

import { type Panel, usePage } from "../../context";
import { counted, relativeMargin, times } from "../../format";
import { Bar, Card, Note, Warnings } from "../../parts/basics";
import { Table, type TableColumn } from "../../parts/table";
import { indexIn } from "../../state";
import { exact, measureOf, price, type Shown, type Sweep } from "./data";
import { Pareto } from "./pareto";
import { PointCard } from "./point";
import { Sensitivity } from "./sensitivity";

const AT_FIRST = 40;

export const sweep: Panel = {
  id: "sweep",
  title: "Sweep",
  appears: ({ sections }) => sections.sweep !== null,
  View: Study,
  withoutStrip: true,
  withoutMetric: true,
};

function Study() {
  const { profile, state, update } = usePage();
  const sweep = profile.sections.sweep!;
  const named = (name: string | undefined) => sweep.measures.find(({ measure }) => measure === name);
  const findings = named(state.measure) ?? named(sweep.measure) ?? sweep.measures[0]!;
  const selected = indexIn(state.point, sweep.points.length) ?? findings.ranking[0];
  const shown: Shown = { sweep, findings, selected, select: (point) => update({ point }, "replace") };
  const hasFront = findings.pareto.length > 0;
  return (
    <>
      <p class="headline">{findings.headline}</p>
      <div class="toolbar">
        <label class="field">
          Rank by
          <select value={findings.measure} onChange={({ currentTarget }) => update({ measure: currentTarget.value })}>
            {sweep.measures.map(({ measure }) => (
              <option key={measure}>{measure}</option>
            ))}
          </select>
        </label>
        <span class="aside">
          A sweep of {sweep.extent}; cycles are {sweep.metrics.cycles}.
          {sweep.cost_formula === null && " With --cost it also finds the Pareto front."}
        </span>
      </div>
      <Warnings warnings={sweep.warnings} />
      <div class="columns sidebar sweep-top">
        {hasFront ? <Pareto {...shown} /> : <Sensitivity {...shown} />}
        <PointCard {...shown} />
      </div>
      {hasFront && <Sensitivity {...shown} />}
      <Points {...shown} />
      <Missing sweep={sweep} />
    </>
  );
}

function valueColumns({ parameters, points }: Sweep): TableColumn<number>[] {
  return parameters.map(({ key, values }) => {
    const value = (index: number) => points[index]!.values[key]!;
    const places = new Map(values.map((value, place) => [value, place]));
    return {
      title: key,
      class: "text",
      cell: (index) => <span title={value(index)}>{value(index)}</span>,
      // As text, so that the first value comes first.
      sortBy: (index) => String(places.get(value(index))).padStart(6),
    };
  });
}

function Points({ sweep, findings: { measure, ranking, pareto }, selected, select }: Shown) {
  const at = (index: number) => sweep.points[index]!;
  const number = (name: string): TableColumn<number> => ({
    title: name,
    cell: (index) => exact(measureOf(at(index), name), name),
    sortBy: (index) => measureOf(at(index), name) ?? -1,
  });
  const [front, worst] = [new Set(pareto), ranking.length > 0 ? measureOf(at(ranking.at(-1)!), measure)! : 0];
  const others = ["cycles", "time", ...Object.keys(sweep.metrics).filter((name) => name.endsWith("_misses"))];
  const ipc = (index: number) => (at(index).totals.instructions ?? 0) / (at(index).totals.cycles ?? 0) || 0;
  return (
    <Card title="Points" aside="Best first" class="sweep-points">
      <Table<number>
        rows={ranking}
        limit={AT_FIRST}
        sortKey="pointsort"
        selected={selected}
        onSelect={select}
        columns={[
          ...valueColumns(sweep),
          number(measure),
          ["cycles", "time"].includes(measure) && {
            title: "",
            class: "margin",
            cell: (index) => relativeMargin(at(index).cycles_margin ?? 0, at(index).totals.cycles ?? 0),
          },
          {
            title: " ",
            class: "graphic minor",
            cell: (index) => <Bar value={measureOf(at(index), measure)!} whole={worst} />,
          },
          {
            title: "speed-up",
            hint: "In time, over the first point",
            cell: (index) => (at(index).speedup === null ? "–" : times(at(index).speedup!)),
            sortBy: (index) => at(index).speedup ?? 0,
          },
          pareto.length > 0 && {
            title: "cost",
            cell: (index) => price(at(index).cost),
            sortBy: (index) => at(index).cost ?? -Infinity,
          },
          pareto.length > 0 && {
            title: "Pareto",
            class: "text",
            cell: (index) => front.has(index) && <span class="badge">front</span>,
            sortBy: (index) => Number(front.has(index)),
          },
          { title: "IPC", class: "minor", cell: (index) => ipc(index).toFixed(2), sortBy: ipc },
          ...others.filter((name) => name !== measure).map((name) => ({ ...number(name), class: "minor" as const })),
        ]}
      />
    </Card>
  );
}

function Missing({ sweep }: { sweep: Sweep }) {
  const rows = sweep.points.flatMap(({ status }, index) => (status === "failed" ? [index] : []));
  const pending = sweep.points.filter(({ status }) => status === "pending").length;
  const why = (index: number) => sweep.points[index]!.error;
  return (
    <>
      {rows.length > 0 && (
        <Card title="Failed" aside={counted(rows.length, "point")} class="sweep-failed">
          <Table
            rows={rows}
            limit={10}
            columns={[...valueColumns(sweep), { title: "Why", class: "main", cell: why }]}
          />
        </Card>
      )}
      {pending > 0 && <Note warning>{counted(pending, "point")} not run yet. The same command goes on with them.</Note>}
    </>
  );
}
