import { type Panel, usePage } from "../context";
import type { Metric } from "../data/payload";
import { counted, relativeMargin } from "../format";
import { Card, Facts, Note, Warnings } from "../parts/basics";
import { Table } from "../parts/table";

export const details: Panel = {
  id: "details",
  title: "Details",
  appears: () => true,
  View: Details,
  withoutStrip: true,
};

export const KINDS: Record<Metric["kind"], string> = {
  counted: "Exact: every event was seen",
  modelled: "From a model of the machine",
  estimated: "Extrapolated from samples; ± marks a 95% interval",
  measured: "Read from hardware",
};

function Details() {
  const { profile, costs } = usePage();
  const { details, facts, warnings } = profile.overview;
  const quoted = [...(profile.sources?.values() ?? [])].filter(({ excerpts }) => excerpts.length > 0);
  return (
    <>
      <Warnings warnings={warnings} />
      {details.length + facts.length > 0 && (
        <Card title="The run">
          <Facts facts={[...details, ...facts]} />
        </Card>
      )}
      <Card title="Metrics" aside="Of the whole run">
        <Table
          rows={profile.metrics}
          columns={[
            { title: "Metric", class: "text", cell: ({ name }) => name },
            { title: "Total", cell: ({ total }) => total },
            {
              title: "",
              class: "margin",
              cell: ({ name, margin }) => relativeMargin(margin, costs.whole.total(profile.metric(name)!)),
            },
            { title: "Unit", class: "text", cell: ({ unit }) => unit },
            { title: "Obtained", class: "text", cell: ({ kind }) => <abbr title={KINDS[kind]}>{kind}</abbr> },
            { title: "", class: "main", cell: ({ description, rate }) => description || rate },
          ]}
        />
      </Card>
      <Card title="What this page holds">
        <Note>
          The profile&apos;s names, paths, command line and disassembly, and{" "}
          {quoted.length > 0 ? `excerpts of ${counted(quoted.length, "source file")}` : "no source text"}. It loads
          nothing and sends nothing.
        </Note>
        {quoted.length > 0 && (
          <details>
            <summary>Source files</summary>
            <pre>{quoted.map(({ file }) => profile.path(file)).join("\n")}</pre>
          </details>
        )}
        <details>
          <summary>Licences of the libraries in this page</summary>
          <pre>{document.getElementById("notices")?.textContent}</pre>
        </details>
      </Card>
    </>
  );
}
