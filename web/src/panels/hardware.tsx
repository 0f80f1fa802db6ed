// What the machine's added hardware did, and the instructions that would be worth adding.

import { type Panel, usePage } from "../context";
import type { Profile } from "../data/profile";
import { amount, baseName, counted, grouped, percent } from "../format";
import { Bar, Card, Link, Note, PlaceLink, Prose } from "../parts/basics";
import { Table } from "../parts/table";

interface Line {
  function: string;
  file?: string;
  line?: number;
  uses: number;
}

interface Pattern {
  pattern: string;
  saving: number;
  uses: number;
  operations: number;
  inputs: number;
  latency: number;
  toml: string;
  lines: Line[];
}

export interface Custom {
  cycles: number;
  lines: string[];
  note: string | null;
  patterns: Pattern[];
}

const IN_A_SUMMARY = 3;
const TITLE = "Instructions worth adding";

export const hardware: Panel = {
  id: "hardware",
  title: "Hardware",
  appears: ({ sections }) => sections.custom !== null,
  View: Hardware,
  Summary,
  withoutStrip: true,
};

function Summary() {
  const custom = usePage().profile.sections.custom!;
  if (custom.patterns.length === 0) return null;
  return (
    <Card title={TITLE} aside={<Link to={{ tab: "hardware" }}>Their lines and tables</Link>}>
      <Ranking custom={custom} patterns={custom.patterns.slice(0, IN_A_SUMMARY)} />
    </Card>
  );
}

function Hardware() {
  const custom = usePage().profile.sections.custom!;
  return (
    <>
      {custom.lines.length > 0 && (
        <Card title="Added hardware" aside="Of the whole run">
          {custom.lines.map((line, index) => (
            <p key={index}>{line}.</p>
          ))}
        </Card>
      )}
      <Card title={TITLE}>
        {custom.patterns.length > 0 && <Ranking custom={custom} patterns={custom.patterns} />}
        <Note>
          <Prose text={custom.note ?? "`whyslow run --patterns` searches for them."} />
        </Note>
      </Card>
      {custom.patterns.map((pattern, index) => (
        <Suggestion key={index} pattern={pattern} cycles={custom.cycles} />
      ))}
    </>
  );
}

function Ranking({ custom: { cycles }, patterns }: { custom: Custom; patterns: Pattern[] }) {
  return (
    <Table
      rows={patterns}
      columns={[
        { title: "Saves", cell: ({ saving }) => percent(saving, cycles) },
        { title: "", class: "graphic minor", cell: ({ saving }) => <Bar value={saving} whole={cycles} /> },
        { title: "Cycles", cell: ({ saving }) => grouped(saving) },
        { title: "Runs", class: "minor", cell: ({ uses }) => amount(uses) },
        { title: "Latency", cell: ({ latency }) => latency },
        { title: "Pattern", class: "main", cell: ({ pattern }) => <code>{pattern}</code> },
      ]}
    />
  );
}

function Suggestion({ pattern, cycles }: { pattern: Pattern; cycles: number }) {
  const shape = `${counted(pattern.operations, "operation")} on ${counted(pattern.inputs, "register")}`;
  return (
    <Card title={<code>{pattern.pattern}</code>} aside={`${shape}; saves ${percent(pattern.saving, cycles)}`}>
      <Table
        rows={pattern.lines}
        columns={[
          { title: "Runs", cell: ({ uses }) => amount(uses) },
          { title: "Line", class: "text", cell: (line) => <Place line={line} /> },
          { title: "Function", class: "main", cell: (line) => line.function },
        ]}
      />
      <pre>{pattern.toml}</pre>
    </Card>
  );
}

function locationOf(profile: Profile, { file, line }: Line): number {
  const { file: files, line: lines, function: functions } = profile.locations;
  const isThere = (location: number) => lines[location] === line && profile.path(files[location]!) === file;
  return functions.findIndex((_, location) => isThere(location));
}

function Place({ line }: { line: Line }) {
  const location = locationOf(usePage().profile, line);
  if (location >= 0) return <PlaceLink location={location} />;
  return <>{line.line && `${baseName(line.file ?? "")}:${line.line}`}</>;
}
