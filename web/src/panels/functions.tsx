import { useMemo } from "preact/hooks";
import { type Panel, usePage } from "../context";
import { bottleneck, BOTTLENECKS, bottleneckShares } from "../data/breakdown";
import type { Costs } from "../data/costs";
import type { Profile } from "../data/profile";
import { search } from "../data/search";
import { add, ranked, upTo } from "../data/util";
import { amount, baseName, counted, percent, points, relativeMargin } from "../format";
import { Bar, Card, Facts, FunctionLink, Legend, Link, Note, SearchField } from "../parts/basics";
import { Table, type TableColumn } from "../parts/table";
import { TopDownBar } from "../parts/topdown";
import { indexIn } from "../state";

export const functions: Panel = {
  id: "functions",
  title: "Functions",
  appears: ({ stacks }) => stacks.tree.size > 0,
  View: Functions,
};

const MOST_OTHER_METRICS = 5;

/** The function in the URL, or else the hottest. */
export function useChosenFunction(): number | undefined {
  const { profile, costs, metric, state } = usePage();
  const hottest = useMemo(() => ranked(costs.ofFunctions(metric).own)[0], [costs, metric]);
  return indexIn(state.fn, profile.functions.length) ?? hottest;
}

/** Whether a metric matters mostly as what misses are a share of. */
export function isDenominator(profile: Profile, name: string): boolean {
  const misses = name === "branches" ? "branch_misses" : ["loads", "stores"].includes(name) ? "l1d_misses" : undefined;
  return profile.metric(misses) !== undefined;
}

/** The metrics that help to explain the chosen one, with their headings: the misses if there are any. */
export function otherMetrics({ profile }: Costs, chosen: number): [metric: number, heading: string][] {
  const others = profile.metrics
    .map(({ name }, metric): [number, string] => [metric, name])
    .filter(([it]) => it !== chosen);
  const misses = others.filter(([, name]) => name.endsWith("_misses"));
  return misses.length > 0 ? misses.map(([metric, name]) => [metric, name.replace(/_misses$/, "")]) : others;
}

/** Empty for a function that the graph did not see, or counted as part of the one that it was inlined into. */
function ownBottlenecks({ profile: { findings, parts } }: Costs, id: number): number[] {
  const part = parts.get(id);
  return findings && part ? bottleneckShares(findings, part) : [];
}

export function useFunctionColumns(isLinked: boolean) {
  const { profile, costs, metric } = usePage();
  const [{ own, total }, whole] = [costs.ofFunctions(metric), costs.total(metric)];
  const ipc = (id: number) => costs.ipc((metric) => costs.ofFunctions(metric).own[id]!);
  const cycles = (id: number) => ownBottlenecks(costs, id);
  const about = costs.isScaled(metric) ? "≈" : "";
  const column = (column: TableColumn<number>) => column;
  return {
    name: column({
      title: "Function",
      class: "main",
      sortBy: (id) => profile.functions[id]!.name.toLowerCase(),
      cell: (id) => (
        <>
          {isLinked ? (
            <FunctionLink id={id} />
          ) : (
            <span title={profile.functions[id]!.name}>{profile.shortName(id)}</span>
          )}{" "}
          <small>{profile.functions[id]!.mark}</small>
        </>
      ),
    }),
    self: column({
      title: "Self",
      hint: "Spent in the function itself",
      sortBy: (id) => own[id]!,
      cell: (id) => about + percent(own[id]!, whole),
    }),
    margin: column({ title: "", class: "margin", cell: (id) => points(costs.margin(metric, id), whole) }),
    bar: column({
      title: "",
      class: "graphic minor",
      cell: (id) => <Bar value={own[id]!} behind={total[id]} whole={whole} />,
    }),
    total: column({
      title: "Total",
      hint: "With its callees, and what was inlined into it",
      sortBy: (id) => total[id]!,
      cell: (id) => about + percent(total[id]!, whole),
    }),
    ipc:
      costs.ipc(costs.total) !== undefined &&
      column({
        title: "IPC",
        hint: "Instructions per cycle",
        class: "minor",
        sortBy: (id) => ipc(id) ?? -1,
        cell: (id) => ipc(id)?.toFixed(2),
      }),
    bottlenecks:
      profile.findings !== null &&
      column({
        title: "Top-Down",
        class: "graphic",
        sortBy: (id) => bottleneck(cycles(id))?.reduce((kind, share) => kind + share) ?? -1,
        cell: (id) => <TopDownBar cycles={cycles(id)} />,
      }),
  };
}

function Functions() {
  const { profile, costs, metric, unit, state, update } = usePage();
  const chosen = useChosenFunction();
  const { name, self, margin, bar, total, ipc, bottlenecks } = useFunctionColumns(false);
  const rows = useMemo(() => {
    const [{ own, total }, matches] = [costs.ofFunctions(metric), search(profile.functions, state.search)];
    const ids = upTo(own.length).filter((id) => total[id]! > 0 && (matches?.[id] ?? true));
    return ids.sort((first, second) => own[second]! - own[first]! || total[second]! - total[first]!);
  }, [profile, costs, metric, state.search]);

  const amountColumn = (metric: number): TableColumn<number> => {
    const [{ own }, { name, unit }] = [costs.ofFunctions(metric), profile.metrics[metric]!];
    const cell = (id: number) => own[id]! >= 0.5 && amount(Math.round(own[id]!), unit);
    return {
      title: name.replace(/_(?=[^_]+$)/, "\n"),
      hint: `Self ${name}`,
      class: "minor",
      sortBy: (id) => own[id]!,
      cell,
    };
  };
  const calls = (id: number) => profile.functions[id]!.calls;
  const hasModules = profile.functions.some(({ module }) => module !== profile.functions[0]!.module);
  const hasCode = profile.hasLines || profile.hasAssembly;
  return (
    <div class="columns sidebar">
      <Card>
        <div class="toolbar">
          <span role="status">{counted(rows.length, "function")}</span>
          {bottlenecks && <Legend items={BOTTLENECKS} />}
          <span class="matched" />
          <SearchField />
        </div>
        <Table
          rows={rows}
          sortKey="sort"
          sortedBy="Self"
          selected={chosen}
          onSelect={(fn) => update({ fn, at: "" }, "replace")}
          onOpen={(fn) => hasCode && update({ tab: "source", fn, at: "" })}
          columns={[
            name,
            hasModules && {
              title: "Module",
              class: "text minor",
              sortBy: (id) => profile.moduleName(id),
              cell: (id) => <small>{profile.moduleName(id)}</small>,
            },
            self,
            margin,
            !bottlenecks && bar,
            total,
            { ...amountColumn(metric), class: unit === "count" ? "minor" : undefined },
            ipc,
            bottlenecks,
            ...otherMetrics(costs, metric)
              .slice(0, MOST_OTHER_METRICS)
              .map(([other]) => amountColumn(other)),
            !costs.isFiltered &&
              profile.calls().count.length > 0 && {
                title: "Calls",
                class: "minor",
                sortBy: (id) => calls(id) ?? -1,
                cell: (id) => !!calls(id) && amount(calls(id)!),
              },
          ]}
        />
      </Card>
      {chosen !== undefined && <Neighbourhood id={chosen} key={chosen} />}
    </div>
  );
}

interface Neighbour {
  id: number;
  cost: number;
  calls: number | undefined;
}

/** The callers and the callees of a function, each with the cost of the stacks that have that pair on them. */
function neighbours(costs: Costs, metric: number, id: number): Neighbour[][] {
  const { profile } = costs;
  const { tree, function: functions } = profile.stacks;
  const { location, callee, count } = profile.calls();
  const direction = (other: (caller: number, callee: number) => number) => {
    const groups = Int32Array.from(tree.parent, (parent, stack) => other(functions[parent] ?? -1, functions[stack]!));
    const sums = tree.totalsBy(costs.ofStacks(metric).total, groups, profile.functions.length);
    const calls = new Map<number, number>();
    count.forEach((times, row) => add(calls, other(profile.locations.function[location[row]!]!, callee[row]!), times));
    return ranked(sums).map((id) => ({ id, cost: sums[id]!, calls: costs.isFiltered ? undefined : calls.get(id) }));
  };
  return [direction((from, to) => (to === id ? from : -1)), direction((from, to) => (from === id ? to : -1))];
}

function Neighbourhood({ id }: { id: number }) {
  const { profile, costs, metric, unit } = usePage();
  const { name, mark, module, file, calls } = profile.functions[id]!;
  const [{ own, total }, whole] = [costs.ofFunctions(metric), costs.total(metric)];
  const [callers, callees] = useMemo(() => neighbours(costs, metric, id), [costs, metric, id]);

  const figure = (cost: number) =>
    `${percent(cost, whole)} · ${costs.isScaled(metric) ? "≈" : ""}${amount(cost, unit)}`;
  const facts: [string, string][] = [
    ["Self", `${figure(own[id]!)} ${relativeMargin(costs.margin(metric, id), own[id]!)}`],
    ["Total", figure(total[id]!)],
  ];
  if (calls && !costs.isFiltered) facts.push(["Calls", `${amount(calls)} · ${amount(total[id]! / calls, unit)} each`]);

  const list = (title: string, rows: Neighbour[]) =>
    rows.length > 0 && (
      <Table
        rows={rows}
        limit={8}
        columns={[
          { title, class: "main", cell: ({ id }) => <FunctionLink id={id} /> },
          rows.some(({ calls }) => calls) && { title: "Calls", cell: ({ calls }) => calls && amount(calls) },
          { title: "Total", cell: ({ cost }) => percent(cost, whole) },
          { title: "", class: "graphic", cell: ({ cost }) => <Bar value={cost} whole={total[id]!} /> },
        ]}
      />
    );
  const origin = [module, file].map((path) => baseName(profile.path(path)));
  return (
    <Card class="neighbourhood">
      <h2 class="name">{name}</h2>
      <Note>{[...origin, mark].filter(Boolean).join(" · ")}</Note>
      <Facts facts={facts} />
      <TopDownBar large cycles={ownBottlenecks(costs, id)} />
      <div class="actions">
        {(profile.hasLines || profile.hasAssembly) && <Link to={{ tab: "source", fn: id, at: "" }}>Source</Link>}
        <Link to={{ tab: "flame", focus: id, invert: 1, zoom: "" }}>Graph of callers</Link>
        <Link to={{ tab: "flame", focus: id, invert: "", zoom: "" }}>Graph of callees</Link>
        {profile.parts.has(id) && <Link to={{ tab: "causes", scope: id }}>What if</Link>}
      </div>
      {list("Callers", callers!)}
      {list("Callees", callees!)}
    </Card>
  );
}
