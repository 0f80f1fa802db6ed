// Where the program allocates, and which data its misses are for.

import { type Panel, usePage } from "../context";
import type { Unit } from "../data/payload";
import { amount, baseName } from "../format";
import { Card } from "../parts/basics";
import { Table, type TableColumn } from "../parts/table";

type Cost =
  "allocations" | "allocated_bytes" | "peak_bytes" | "short_lived_blocks" | "l1d_misses_by_data" | "llc_misses_by_data";

/** A site that allocates, or other data. */
export type Datum = { name: string; file?: string; line?: number } & Partial<Record<Cost, number>>;

export const heap: Panel = {
  id: "heap",
  title: "Heap and data",
  appears: ({ sections }) => sections.data.length > 0,
  View: Heap,
  withoutStrip: true,
  withoutMetric: true,
};

function column(title: string, cost: Cost, unit: Unit = "count"): TableColumn<Datum> {
  return { title, sortBy: (datum) => datum[cost] ?? 0, cell: (datum) => amount(datum[cost] ?? 0, unit) };
}

function Heap() {
  const { data } = usePage().profile.sections;
  const having = (cost: Cost) => data.filter((it) => it[cost]).sort((a, b) => b[cost]! - a[cost]!);
  const place = (title: string): TableColumn<Datum>[] => [
    { title: "Line", class: "text minor", cell: ({ file, line }) => line && `${baseName(file ?? "")}:${line}` },
    { title, class: "main", sortBy: ({ name }) => name, cell: ({ name }) => name },
  ];
  return (
    <>
      <Card title="Allocation sites" aside="The nearest line outside the standard libraries">
        <Table
          rows={having("allocations")}
          sortKey="sites"
          sortedBy="Allocations"
          limit={20}
          columns={[
            column("Allocations", "allocations"),
            column("Bytes", "allocated_bytes", "bytes"),
            column("At peak", "peak_bytes", "bytes"),
            column("Short-lived", "short_lived_blocks"),
            ...place("Function"),
          ]}
        />
      </Card>
      <Card title="Misses by data" aside="Modelled">
        <Table
          rows={having("l1d_misses_by_data")}
          sortKey="data"
          sortedBy="First level"
          limit={20}
          columns={[
            column("First level", "l1d_misses_by_data"),
            column("Last level", "llc_misses_by_data"),
            ...place("Data, or where it was allocated"),
          ]}
        />
      </Card>
    </>
  );
}
