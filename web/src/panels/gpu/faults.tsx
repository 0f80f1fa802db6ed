import { usePage } from "../../context";
import { sum } from "../../data/util";
import { counted, grouped, percent } from "../../format";
import { Bar, Card, Choice, Note } from "../../parts/basics";
import { Table } from "../../parts/table";
import { usePlaceColumns } from "./columns";
import type { Gpu, Scope } from "./data";

const MASKED = "masked";

export function Outcomes({ gpu }: { gpu: Gpu }) {
  const all = sum(gpu.outcomes.map(([, runs]) => runs));
  if (all === 0) return null;
  return (
    <Card title="Outcomes" aside={counted(all, "run")} class="gpu-outcomes">
      <Table
        rows={gpu.outcomes}
        columns={[
          { title: "Outcome", class: "text", cell: ([name]) => name },
          { title: "Runs", cell: ([, runs]) => grouped(runs) },
          { title: "Share", cell: ([, runs]) => percent(runs, all) },
          { title: "95% interval", cell: ([, , ends]) => ends?.map((end) => percent(end, 1)).join(" to ") },
          {
            title: "",
            class: "main",
            cell: ([name, runs, ends]) => (
              <Bar
                value={runs / all}
                behind={ends?.[1] ?? 0}
                whole={1}
                colour={name === MASKED ? "--retiring" : "--worse"}
              />
            ),
          },
        ]}
      />
    </Card>
  );
}

export function Injections({ gpu, scope }: { gpu: Gpu; scope: Scope }) {
  const { state, update } = usePage();
  const { line, instruction } = usePlaceColumns(gpu);
  if (gpu.injections.length === 0) return null;
  const showsAll = state.faults === "all";
  const choice = (
    <Choice
      label="Faults"
      options={{ "": "With an effect", all: "All" }}
      value={showsAll ? "all" : ""}
      onChange={(faults) => update({ faults })}
    />
  );
  return (
    <Card title="Faults" aside={choice} class="gpu-faults">
      <Table
        rows={gpu.injections.filter((it) => scope(it) && (showsAll || it.outcome !== MASKED))}
        limit={20}
        sortKey="faultsort"
        sortedBy="-Number"
        columns={[
          { title: "Number", cell: ({ number }) => number, sortBy: ({ number }) => number },
          { title: "Outcome", class: "text", cell: ({ outcome }) => outcome, sortBy: ({ outcome }) => outcome },
          line,
          { title: "Fault", class: "text", cell: ({ fault, victim }) => <abbr title={victim}>{fault}</abbr> },
          { ...instruction, class: "text minor" },
          { title: "Evidence", class: "main", cell: ({ evidence }) => <span title={evidence}>{evidence}</span> },
        ]}
      />
      <Note>
        To see one again, add <code>--replay NUMBER</code> to the command that made this profile.
      </Note>
    </Card>
  );
}
