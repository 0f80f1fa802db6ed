// The columns that the study's tables share.

import { usePage } from "../../context";
import { largest } from "../../data/util";
import { Bar, PlaceLink } from "../../parts/basics";
import { Code } from "../../parts/code";
import type { TableColumn } from "../../parts/table";
import type { Gpu, Place, Row } from "./data";

/** The study's figures, and a bar for each row's share of what it takes for bad. */
export function figures(gpu: Gpu, rows: Row[]): TableColumn<Row>[] {
  const most = largest(rows.map(({ heat }) => heat));
  return [
    { title: "", class: "graphic minor", cell: ({ heat }) => <Bar value={heat} whole={most} /> },
    ...gpu.columns.map(([title, hint], index) => ({
      title,
      hint,
      cell: ({ cells }: Row) => cells[index]![0],
      sortBy: ({ cells }: Row) => cells[index]![1] ?? -1,
    })),
  ];
}

export function usePlaceColumns(gpu: Gpu) {
  const { profile } = usePage();
  const name = (kernel: number) => <span title={profile.functions[kernel]!.name}>{gpu.labels[kernel]}</span>;
  const line: TableColumn<Place> = {
    title: "Line",
    class: "text",
    cell: ({ location }) => (profile.locations.line[location] ? <PlaceLink location={location} /> : "(no line)"),
  };
  const kernel: TableColumn<Place> | false = gpu.kernels.length > 1 && {
    title: "Kernel",
    class: "text minor",
    cell: ({ kernel }) => name(kernel),
  };
  const source: TableColumn<Place> = {
    title: "",
    class: "main",
    cell: ({ location }) => {
      const code = profile.codeAt(location);
      return code.path !== "" && <Code {...code} />;
    },
  };
  const instruction: TableColumn<Place> = {
    title: "Instruction",
    class: "main",
    cell: ({ instruction }) => <Code text={instruction} path="" />,
  };
  return { name, line, kernel, source, instruction };
}
