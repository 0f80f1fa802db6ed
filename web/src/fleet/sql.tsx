import { useLayoutEffect, useState } from "preact/hooks";
import { counted, grouped } from "../format";
import { Card, Facts, Note } from "../parts/basics";
import { useFleet } from "./context";
import { examples } from "./examples";
import { keepKeys } from "./picker";
import type { Side } from "./selection";
import { address, request, useFetched } from "./server";

const ROWS_AT_FIRST = 200;
const TABLES: [string, string][] = [
  ["samples", "time, service, host, labels['name'], metric, value, function, module, address, stack, category"],
  ["profiles", "upload, time, duration, service, host, labels['name'], metric, unit, kind, gauge, profile_type, value"],
];

interface Result {
  columns: string[];
  rows: unknown[][];
}

/** Sums of nanoseconds outgrow JavaScript's numbers, so they keep their digits where the browser allows. */
async function read(response: Response): Promise<Result> {
  const exact = (_: string, value: unknown, { source = "" }: { source?: string } = {}) =>
    /^-?\d{16,}$/.test(source) ? BigInt(source) : value;
  return JSON.parse(await response.text(), exact) as Result;
}

const isNumber = (cell: unknown) => typeof cell === "number" || typeof cell === "bigint";

function shown(cell: unknown) {
  if (cell === null) return <small>NULL</small>;
  if (typeof cell === "string") return cell;
  if (isNumber(cell)) return String(cell);
  return JSON.stringify(cell, (_, part: unknown) => (typeof part === "bigint" ? String(part) : part));
}

export function Sql({ side, metric }: { side: Side; metric: string }) {
  const { state, update, now } = useFleet();
  const offered = examples(side, metric);
  const [draft, setDraft] = useState<string | undefined>(undefined);
  const [[runs, failure], setAttempt] = useState<[number, string?]>([0]);
  useLayoutEffect(() => setDraft(undefined), [state.sql]);
  const text = draft ?? state.sql ?? Object.values(offered)[0]!;
  const url = state.sql === undefined ? undefined : address("sql", { format: "columns" });
  const { value, error, isLoading } = useFetched(url, read, now + runs, state.sql);

  const run = (sql: string) => {
    setDraft(undefined);
    setAttempt([runs + 1]);
    update({ sql: sql.trim() });
  };
  const download = async () => {
    const response = await request(address("sql", { format: "csv" }), { method: "POST", body: state.sql });
    const href = URL.createObjectURL(await response.blob());
    Object.assign(document.createElement("a"), { href, download: "result.csv" }).click();
    URL.revokeObjectURL(href);
  };
  const keys = (event: KeyboardEvent) => {
    keepKeys(event);
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) run(text);
  };

  return (
    <>
      <Card>
        <textarea
          aria-label="Query"
          rows={Math.min(20, Math.max(6, text.split("\n").length))}
          spellcheck={false}
          value={text}
          onInput={({ currentTarget }) => setDraft(currentTarget.value)}
          onKeyDown={keys}
        />
        <div class="toolbar">
          <button class="button primary" onClick={() => run(text)} title="Ctrl+Enter">
            Run
          </button>
          <select aria-label="Examples" value="" onChange={({ currentTarget }) => run(offered[currentTarget.value]!)}>
            <option value="" disabled>
              Examples
            </option>
            {Object.keys(offered).map((title) => (
              <option key={title}>{title}</option>
            ))}
          </select>
          <span class="matched" role="status">
            {isLoading ? "Running…" : value && counted(value.rows.length, "row")}
          </span>
          {value && !isLoading && (
            <button
              class="button"
              onClick={() => void download().catch((error: unknown) => setAttempt([runs, (error as Error).message]))}
            >
              Download CSV
            </button>
          )}
        </div>
        <Facts facts={TABLES} />
        <Note>Each metric has rows of its own, so choose one before adding values. cpu is in nanoseconds.</Note>
      </Card>
      <div class="stack" id="sql" aria-busy={isLoading}>
        {(error ?? failure) !== undefined && (
          <pre class="warning" role="alert">
            {error ?? failure}
          </pre>
        )}
        {value && <Rows key={state.sql} {...value} />}
      </div>
    </>
  );
}

function Rows({ columns, rows }: Result) {
  const [limit, setLimit] = useState(ROWS_AT_FIRST);
  const visible = rows.slice(0, limit);
  const classes = columns.map((_, column) => (visible.some((row) => isNumber(row[column])) ? undefined : "text"));
  return (
    <Card class="result">
      <div class="table">
        <table>
          <thead>
            <tr>
              {columns.map((name, column) => (
                <th key={column} class={classes[column]}>
                  {name}
                </th>
              ))}
            </tr>
          </thead>
          <tbody>
            {visible.map((row, position) => (
              <tr key={position}>
                {row.map((cell, column) => (
                  <td key={column} class={classes[column]}>
                    {shown(cell)}
                  </td>
                ))}
              </tr>
            ))}
          </tbody>
        </table>
      </div>
      {rows.length === 0 && <Note>The query gave no rows.</Note>}
      {rows.length > limit && (
        <button class="more" onClick={() => setLimit(limit * 3)}>
          Show more ({grouped(rows.length - limit)} left)
        </button>
      )}
    </Card>
  );
}
