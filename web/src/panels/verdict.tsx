import { useMemo } from "preact/hooks";
import { type Panel, usePage } from "../context";
import { bottleneck, BOTTLENECKS, bottleneckShares } from "../data/breakdown";
import { add, entry, ranked, rankedKeys } from "../data/util";
import { amount, percent, relativeMargin } from "../format";
import { Bar, Card, Facts, FunctionLink, Link, Note, PlaceLink, Prose, Warnings } from "../parts/basics";
import { Code } from "../parts/code";
import { Table } from "../parts/table";
import { TopDown, WeightedNote } from "../parts/topdown";
import { KINDS } from "./details";
import { BestGain, Fixes } from "./fixes";
import { Flame } from "./flame";
import { isDenominator, useFunctionColumns } from "./functions";

const HOTTEST = 8;

export function verdict(others: Panel[]): Panel {
  return { id: "verdict", title: "Verdict", appears: () => true, View: () => <Verdict others={others} /> };
}

function Verdict({ others }: { others: Panel[] }) {
  const { contents, profile, costs, metric } = usePage();
  const { findings, overview } = profile;
  const part = costs.breakdown(undefined);
  const isEmpty = costs.total(metric) === 0;
  return (
    <>
      <Headline />
      <Warnings warnings={overview.warnings} />
      <Totals />
      {others.map(({ Summary, ...panel }) => Summary && panel.appears(profile, contents) && <Summary key={panel.id} />)}
      {findings && part ? (
        <div class="columns">
          <Fixes findings={findings} cycles={part.cycles[0]} />
          <div class="stack">
            <Card title="How the core spent its time" aside="Top-Down">
              <TopDown findings={findings} part={part} />
              <WeightedNote />
            </Card>
            {!isEmpty && <HottestFunctions />}
            {!isEmpty && profile.hasLines && <HottestLines />}
          </div>
        </div>
      ) : (
        <>
          <div class="columns even">
            {!isEmpty && <HottestFunctions />}
            {!isEmpty && profile.hasLines && <HottestLines />}
          </div>
          {!isEmpty && <Flame />}
        </>
      )}
      {overview.facts.length > 0 && (
        <Card title="About the run">
          <Facts facts={overview.facts} />
        </Card>
      )}
      {findings && (
        <Note>
          <Prose text={findings.sampling} />
        </Note>
      )}
    </>
  );
}

function Headline() {
  const { profile, costs, metric } = usePage();
  const [part, { own }] = [costs.breakdown(undefined), costs.ofFunctions(metric)];
  const { findings } = profile;
  const worst = bottleneck(findings && part ? bottleneckShares(findings, part) : []);
  const where = costs.isFiltered ? "In the selection, " : "";
  if (findings && part && worst) {
    const { colour, verdict } = BOTTLENECKS[worst[0]]!;
    return (
      <p class="headline">
        {where}
        <mark style={{ color: `var(${colour})` }}>
          <span>{percent(worst[1], 1, 0)}</span>
        </mark>{" "}
        of the core&apos;s capacity is {verdict}. <BestGain findings={findings} cycles={part.cycles[0]} />
      </p>
    );
  }
  if (profile.sections.gpu?.headline) return <p class="headline">{profile.sections.gpu.headline}</p>;
  const [hottest] = ranked(own);
  const { name } = profile.metrics[metric]!;
  if (hottest === undefined)
    return (
      <p class="headline">
        No {name} were counted{where && " in the selection"}.
      </p>
    );
  return (
    <p class="headline">
      {where}
      <FunctionLink id={hottest} /> accounts for <b>{percent(own[hottest]!, costs.total(metric), 0)}</b> of {name}.
    </p>
  );
}

function Totals() {
  const { profile, costs, metric: chosen } = usePage();

  const shown = [...profile.metrics.entries()].filter(
    ([metric, { name }]) => metric === chosen || !isDenominator(profile, name),
  );
  shown.sort(([first], [second]) => Number(second === profile.defaultMetric) - Number(first === profile.defaultMetric));
  const ipc = costs.ipc(costs.total);
  return (
    <div class="tiles">
      {shown.map(([metric, { name, kind, unit, rate, description, total }]) => {
        const [value, isScaled] = [costs.total(metric), costs.isScaled(metric)];
        const ofRun = `${percent(value, costs.whole.total(metric))} of the run`;
        const inSelection = name === "instructions" && ipc ? `${ipc.toFixed(2)} per cycle; ${ofRun}` : ofRun;
        const obtained = isScaled ? "estimated" : kind;
        return (
          <Link key={name} to={{ metric: name }} class="tile" current={metric === chosen} title={`${total} in the run`}>
            <span class="label">
              <span>{name}</span> <abbr title={KINDS[obtained]}>{obtained}</abbr>
            </span>
            <span class="value">
              {isScaled && "≈"}
              {amount(value, unit)} <small>{relativeMargin(costs.margin(metric), value)}</small>
            </span>
            <small>{costs.isFiltered ? inSelection : (rate ?? (description !== name && description))}</small>
          </Link>
        );
      })}
    </div>
  );
}

function HottestFunctions() {
  const { profile, costs, metric } = usePage();
  const { name, self, margin, bar, ipc, bottlenecks, total } = useFunctionColumns(true);
  const rows = useMemo(() => ranked(costs.ofFunctions(metric).own).slice(0, HOTTEST), [costs, metric]);
  const aside = <Link to={{ tab: "functions" }}>All functions</Link>;
  return (
    <Card title={`Hottest functions by ${profile.metrics[metric]!.name}`} aside={aside}>
      <Table rows={rows} columns={[name, self, margin, !bottlenecks && bar, total, ipc, bottlenecks]} />
    </Card>
  );
}

function HottestLines() {
  const { profile, costs, metric } = usePage();
  const rows = useMemo(() => {
    const { file, line } = profile.locations;
    const [firstOnLine, sums] = [new Map<string, number>(), new Map<number, number>()];
    costs.ofLocations(metric).forEach((cost, location) => {
      if (cost === 0 || !line[location]) return;
      const first = entry(firstOnLine, `${file[location]!}:${line[location]}`, () => location);
      add(sums, first, cost);
    });
    return rankedKeys(sums)
      .slice(0, HOTTEST)
      .map((location) => ({ location, cost: sums.get(location)! }));
  }, [profile, costs, metric]);
  const whole = costs.total(metric);
  const hasCode = rows.some(({ location }) => profile.codeAt(location).text !== "");
  if (rows.length === 0) return null;
  return (
    <Card title="Hottest lines">
      <Table
        rows={rows}
        columns={[
          { title: "Self", cell: ({ cost }) => percent(cost, whole) },
          { title: "", class: "graphic minor", cell: ({ cost }) => <Bar value={cost} whole={rows[0]!.cost} /> },
          { title: "Line", class: "text", cell: ({ location }) => <PlaceLink location={location} /> },
          {
            title: "",
            class: "main",
            cell: ({ location }) =>
              hasCode ? (
                <Code {...profile.codeAt(location)} />
              ) : (
                profile.shortName(profile.locations.function[location]!)
              ),
          },
        ]}
      />
    </Card>
  );
}
