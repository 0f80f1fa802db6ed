// The verdict's advice.

import { useMemo } from "preact/hooks";
import { usePage } from "../context";
import { speedup } from "../data/breakdown";
import type { Costs } from "../data/costs";
import type { Figure, Findings, Fix } from "../data/payload";
import { fraction } from "../data/util";
import { percent, points, share, times } from "../format";
import { Card, Facts, Link, Note, PlaceLink, Prose } from "../parts/basics";
import { Code } from "../parts/code";
import { Table } from "../parts/table";

interface Props {
  findings: Findings;
  /** Of the run, or of the selection. */
  cycles: number;
}

interface Ranked {
  fix: Fix;
  /** As `whyslow explain` numbers it. */
  number: number;
  saving: Figure;
  together: Figure | undefined;
}

/** The part of the cycles at a fix's place that lies in the selection. */
function shareInSelection(costs: Costs, { location, extent }: Fix): number {
  const { locations, defaultMetric } = costs.profile;
  const keys = { function: [], line: ["file", "line"], instruction: ["instruction"] } as const;
  const columns = [locations.function, ...keys[extent].map((key) => locations[key])];
  const cycles = (of: Costs) =>
    of
      .ofLocations(defaultMetric)
      .reduce((sum, cost, other) => (columns.every((it) => it[other] === it[location]) ? sum + cost : sum), 0);
  return fraction(cycles(costs), cycles(costs.whole));
}

function useRanking({ findings, cycles }: Props): [leading: Ranked[], smaller: Ranked[]] {
  const { costs } = usePage();
  return useMemo(() => {
    const all = findings.fixes.map((fix, index): Ranked => {
      const part = costs.isFiltered ? shareInSelection(costs, fix) : 1;
      const scale = ([value, margin]: Figure): Figure => [value * part, margin * Math.sqrt(part)];
      return {
        fix,
        number: index + 1,
        saving: scale(fix.saving),
        together: fix.together ? scale(fix.together[1]) : undefined,
      };
    });
    if (!costs.isFiltered) return [all.filter(({ fix }) => fix.leading), all.filter(({ fix }) => !fix.leading)];
    const worth = ({ saving, together }: Ranked) => (together ?? saving)[0];
    const here = all.filter((it) => worth(it) > cycles / 2000).sort((first, second) => worth(second) - worth(first));
    return [here.slice(0, 3), here.slice(3)];
  }, [findings, costs, cycles]);
}

/** The second sentence of the headline. */
export function BestGain(props: Props) {
  const { costs } = usePage();
  const [[best]] = useRanking(props);
  const ratio = best ? speedup((best.together ?? best.saving)[0], props.cycles) : 1;
  if (!best || ratio < 1.01) return <>No one fix stands out.</>;
  return (
    <>
      {best.together ? "Two fixes together" : "One fix"} would make {costs.isFiltered ? "it about" : "the run"}{" "}
      <b>{times(ratio)} as fast</b>.
    </>
  );
}

export function Fixes(props: Props) {
  const { profile, costs } = usePage();
  const [leading, smaller] = useRanking(props);
  const { findings, cycles } = props;
  const link = ({ fix }: Ranked) => ({ tab: "source", fn: profile.locations.function[fix.location], at: fix.location });
  return (
    <Card title="What to fix" aside="Each with that one delay gone, and all else as it is">
      {costs.isFiltered && (
        <Note>
          <b>Approximate.</b> Each fix was evaluated on the whole run. Its saving here is scaled by the share of its
          cycles that lie in the selection.
        </Note>
      )}
      {leading.length === 0 && <p>No one place is worth a fix: the time is spread out, or goes to useful work.</p>}
      {leading.map((ranked) => {
        const { fix, number, saving, together } = ranked;
        const gain = together ?? saving;
        return (
          <article key={number} class="fix">
            <span class="number">{number}</span>
            <h3>
              <Link to={link(ranked)}>{fix.title}</Link>
            </h3>
            <p class="gain">
              <b>
                {costs.isFiltered && "≈"}
                {times(speedup(gain[0], cycles))}
              </b>
              <small>saves {share(gain, cycles)}</small>
            </p>
            <div class="body">
              <Excerpt location={fix.location} />
              {fix.caller !== null && <Excerpt label="reached from " location={fix.caller} />}
              {fix.together && (
                <p>
                  <b>Together with fix {fix.together[0]}.</b> Alone it saves {share(saving, cycles)}.
                </p>
              )}
              {saving[0] > 0 && saving[0] <= saving[1] && <Note>This rests on few samples.</Note>}
              <Facts
                facts={[
                  ["Why", fix.why],
                  ["Try", <Prose key="try" text={fix.remedy} />],
                ]}
              />
            </div>
          </article>
        );
      })}
      {!costs.isFiltered &&
        findings.remarks.map((remark) => (
          <p key={remark} class="remark">
            <Prose text={remark} />
          </p>
        ))}
      {smaller.length > 0 && (
        <Table
          rows={smaller}
          limit={5}
          columns={[
            { title: "Smaller fixes", class: "main", cell: (it) => <Link to={link(it)}>{it.fix.title}</Link> },
            { title: "Saves", cell: ({ saving }) => percent(saving[0], cycles) },
            { title: "", class: "margin", cell: ({ saving }) => points(saving[1], cycles) },
          ]}
        />
      )}
    </Card>
  );
}

function Excerpt({ label, location }: { label?: string; location: number }) {
  const { profile } = usePage();
  return (
    <div class="excerpt">
      <span>
        {label}
        <PlaceLink location={location} />
      </span>
      <Code {...profile.codeAt(location)} />
    </div>
  );
}
