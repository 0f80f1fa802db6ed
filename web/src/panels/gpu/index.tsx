// A GPU study by kernel, line and instruction. Choosing a kernel or a line narrows all that lies below it.

import { type Panel, usePage } from "../../context";
import { capitalised, grouped } from "../../format";
import { Card, Facts, Link, Note, Warnings } from "../../parts/basics";
import { Table } from "../../parts/table";
import { indexIn } from "../../state";
import { figures, usePlaceColumns } from "./columns";
import type { Gpu, Row, Scope } from "./data";
import { DistributionCard } from "./distribution";
import { Injections, Outcomes } from "./faults";

const IN_A_SUMMARY = 5;
const AT_FIRST = 12;

export const gpu: Panel = {
  id: "gpu",
  title: "GPU",
  appears: ({ sections }) => sections.gpu !== null,
  View: Study,
  Summary,
};

function Summary() {
  const gpu = usePage().profile.sections.gpu!;
  const { line, kernel, source } = usePlaceColumns(gpu);
  const worst = gpu.lines.filter(({ heat }) => heat > 0).slice(0, IN_A_SUMMARY);
  return (
    <>
      <Timings gpu={gpu} />
      <Outcomes gpu={gpu} />
      {worst.length > 0 && (
        <Card
          title={`${capitalised(gpu.superlative)} lines`}
          aside={<Link to={{ tab: "gpu" }}>The whole study</Link>}
          class="gpu-lines"
        >
          <Table rows={worst} columns={[line, kernel, ...figures(gpu, worst), source]} />
        </Card>
      )}
      <Uncounted gpu={gpu} scope={() => true} />
    </>
  );
}

function Study() {
  const { profile, state, update } = usePage();
  const gpu = profile.sections.gpu!;
  const columns = usePlaceColumns(gpu);
  const chosen = (rows: Row[], key: string) => rows[indexIn(state[key], rows.length) ?? -1];
  const [kernel, line] = [chosen(gpu.kernels, "kernel"), chosen(gpu.lines, "line")];

  const { file: files, line: numbers } = profile.locations;
  const inKernel: Scope = (place) => !kernel || place.kernel === kernel.kernel;
  const onLine: Scope = ({ kernel, location }) =>
    kernel === line?.kernel && files[location] === files[line.location] && numbers[location] === numbers[line.location];
  const scope = line ? onLine : inKernel;
  const scopeName = line ? profile.place(line.location) : kernel ? gpu.labels[kernel.kernel]! : "All kernels";
  const [lines, instructions] = [gpu.lines.filter(inKernel), gpu.instructions.filter(scope)];

  const launches = new Map(gpu.launches.map(([id, profiled, all]) => [id, [...new Set([profiled, all])]]));
  const hint = (what: string, isChosen: boolean) =>
    isChosen ? <Link to={{ [what]: "", line: "" }}>Show all</Link> : `Click a ${what} to narrow what follows`;
  return (
    <>
      {gpu.headline && <p class="headline">{gpu.headline}</p>}
      <Warnings warnings={profile.overview.warnings} />
      <Timings gpu={gpu} />
      <Outcomes gpu={gpu} />
      {gpu.timings.length === 0 && (
        <Card title="Kernels" aside={hint("kernel", !!kernel)} class="gpu-kernels">
          <Table
            rows={gpu.kernels}
            limit={AT_FIRST}
            sortKey="kernelsort"
            selected={kernel}
            onSelect={(row) => update({ kernel: row === kernel ? "" : gpu.kernels.indexOf(row), line: "" })}
            columns={[
              { title: "Kernel", class: "main", cell: ({ kernel }) => columns.name(kernel) },
              { title: "Launches", cell: ({ kernel }) => launches.get(kernel)?.map(grouped).join(" of ") },
              ...figures(gpu, gpu.kernels),
            ]}
          />
          <Note>{gpu.columns.map(([heading, meaning]) => `${heading}: ${meaning}.`).join(" ")}</Note>
        </Card>
      )}
      {lines.length > 0 && profile.hasLines && (
        <Card title={`${capitalised(gpu.superlative)} lines`} aside={hint("line", !!line)} class="gpu-lines">
          <Table
            rows={lines}
            limit={AT_FIRST}
            sortKey="linesort"
            selected={line}
            onSelect={(row) => update({ line: row === line ? "" : gpu.lines.indexOf(row) })}
            columns={[columns.line, !kernel && columns.kernel, ...figures(gpu, lines), columns.source]}
          />
        </Card>
      )}
      <div class="columns even">
        {gpu.distributions.map((distribution, index) => (
          <DistributionCard key={index} distribution={distribution} scope={scope} aside={scopeName} />
        ))}
      </div>
      {instructions.length > 0 && (
        <Card title="Instructions" aside={scopeName} class="gpu-instructions">
          <Table<Row>
            rows={instructions}
            limit={AT_FIRST}
            sortKey="instructionsort"
            columns={[
              columns.line,
              !kernel && !line && columns.kernel,
              ...figures(gpu, instructions),
              columns.instruction,
              instructions.some(({ values }) => values) && {
                title: "Values",
                hint: "In hexadecimal. An x is a digit that changes",
                class: "text",
                cell: ({ values }) => <code title={values}>{values}</code>,
              },
            ]}
          />
        </Card>
      )}
      <Injections gpu={gpu} scope={scope} />
      <Uncounted gpu={gpu} scope={scope} />
      <Card title="About the study" class="gpu-facts">
        <Facts facts={profile.overview.facts} />
      </Card>
    </>
  );
}

function Timings({ gpu }: { gpu: Gpu }) {
  const { name } = usePlaceColumns(gpu);
  if (gpu.timings.length === 0) return null;
  const cells = gpu.timing_headings.map((title, index) => ({
    title,
    cell: ([, cells]: Gpu["timings"][number]) => cells[index],
  }));
  return (
    <Card title="Kernel times" aside="Uninstrumented" class="gpu-timings">
      <Table rows={gpu.timings} columns={[{ title: "Kernel", class: "main", cell: ([id]) => name(id) }, ...cells]} />
      <Note>
        Registers and local memory (spills and other stack) are for each thread, and shared memory for each block.
        Occupancy is the most that the launch&apos;s resources allow.
      </Note>
    </Card>
  );
}

function Uncounted({ gpu, scope }: { gpu: Gpu; scope: Scope }) {
  const { line, kernel, instruction } = usePlaceColumns(gpu);
  const all = gpu.uncounted.map(([place, reason, executions]) => ({ ...place, reason, executions }));
  const rows = all.filter(scope);
  if (rows.length === 0) return null;
  return (
    <Card title="Uncounted" aside="The study cannot see into these" class="gpu-uncounted">
      <Table<(typeof rows)[number]>
        rows={rows}
        limit={IN_A_SUMMARY}
        columns={[
          line,
          kernel,
          { title: "What", class: "text", cell: ({ reason }) => <span title={reason}>{reason}</span> },
          rows[0]!.executions !== null && { title: "By warps", cell: ({ executions }) => grouped(executions ?? 0) },
          instruction,
        ]}
      />
    </Card>
  );
}
