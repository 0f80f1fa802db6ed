// The totals of each named region, and of two profiles, how those changed.

import { type Panel, usePage } from "../context";
import { amount, grouped, growth, percent, relativeMargin } from "../format";
import { Bar, Card, Link } from "../parts/basics";
import { Table } from "../parts/table";

export interface Region {
  name: string;
  entries: number;
  totals: Record<string, number>;
  margins?: Record<string, number>;
}

const IN_A_SUMMARY = 8;

export const regions: Panel = {
  id: "regions",
  title: "Regions",
  appears: ({ sections }) => sections.regions.length > 0,
  View: () => (
    <Card title="Regions" aside="Of the whole run, each with those inside it">
      <Totals sortKey="regions" />
    </Card>
  ),
  Summary: () => (
    <Card title="Regions" aside={<Link to={{ tab: "regions" }}>All of them</Link>}>
      <Totals most={IN_A_SUMMARY} />
    </Card>
  ),
  withoutStrip: true,
};

function Totals({ most, ...order }: { most?: number; sortKey?: string }) {
  const { contents, profile, metric, unit } = usePage();
  const name = profile.overview.metrics[metric]!.name;
  const cost = (region: Region) => region.totals[name] ?? 0;
  const all = profile.sections.regions;
  const largest = all.reduce((most, region) => Math.max(most, cost(region)), 0);
  const whole = Number(profile.overview.metrics[metric]!.total.replaceAll(",", ""));
  const sides = contents.profiles.map(({ sections }) => new Map(sections.regions.map((it) => [it.name, cost(it)])));
  const change = (region: Region) => {
    const [old, now] = sides.map((side) => side.get(region.name));
    return old === undefined ? "new" : now === undefined ? "gone" : growth(old, now);
  };
  return (
    <Table
      {...order}
      rows={all.slice(0, most)}
      columns={[
        { title: "Share", cell: (region) => percent(cost(region), whole) },
        { title: "", class: "graphic minor", cell: (region) => <Bar value={cost(region)} whole={largest} /> },
        { title: name, sortBy: cost, cell: (region) => amount(cost(region), unit) },
        { title: "", class: "margin", cell: (region) => relativeMargin(region.margins?.[name] ?? 0, cost(region)) },
        sides.length > 1 && { title: "Change", hint: "From the old profile to the new", cell: change },
        { title: "Entries", class: "minor", sortBy: ({ entries }) => entries, cell: ({ entries }) => grouped(entries) },
        { title: "Region", class: "main", sortBy: (region) => region.name, cell: (region) => region.name },
      ]}
    />
  );
}
