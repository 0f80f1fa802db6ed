import { useMemo } from "preact/hooks";
import { type Panel, usePage } from "../context";
import { annotate, type Annotation, means, type Spot } from "../data/annotation";
import { ranked } from "../data/util";
import { amount, percent } from "../format";
import { useKeys } from "../hooks";
import { Card, Choice, Link, Note, Prose } from "../parts/basics";
import { indexIn } from "../state";
import { useChosenFunction } from "./functions";
import { Assembly, Lines } from "./listings";

export const source: Panel = {
  id: "source",
  title: "Source",
  appears: (profile) => profile.hasLines || profile.hasAssembly,
  View: Source,
};

const FUNCTIONS_TO_PICK = 200;
const HOT_SPOTS = 6;

function Source() {
  const id = useChosenFunction();
  return id === undefined ? <Note>Nothing was counted here.</Note> : <Annotated id={id} />;
}

function Annotated({ id }: { id: number }) {
  const { profile, costs, metric, state, update } = usePage();
  const { locations } = profile;
  const annotation = useMemo(() => annotate(costs, id, metric), [costs, id, metric]);
  const hot = useMemo(() => hottest(annotation, metric), [annotation, metric]);
  const at = indexIn(state.at, locations.line.length) ?? hot[0]?.location;
  const line = at === undefined ? undefined : annotation.files.get(locations.file[at]!)?.get(locations.line[at]!);
  const instruction = at === undefined ? undefined : annotation.instructions.get(locations.instruction[at]!);
  const position = hot.indexOf((line ?? instruction)!);
  const choose = (spot: Spot | undefined) => spot && update({ fn: id, at: spot.location }, "replace");
  useKeys({ n: () => choose(hot[position + 1]), p: () => choose(hot[position - 1]) });

  const hasLines = annotation.files.size > 0;
  const hasAssembly = [...annotation.instructions.keys()].some((index) => profile.disassembly[index]);
  const hasBoth = hasLines && hasAssembly;
  const show = hasBoth ? (state.show ?? "both") : hasLines ? "source" : "assembly";
  const [showsLines, showsAssembly] = [show !== "assembly", show !== "source"];
  const pane = { id, annotation, at, choose, isWide: !(showsLines && showsAssembly) };

  const [{ own, total }, whole] = [costs.ofFunctions(metric), costs.total(metric)];
  const toPick = useMemo(() => [...new Set([...ranked(own).slice(0, FUNCTIONS_TO_PICK), id])], [own, id]);
  const fixes = [...(profile.findings?.fixes.entries() ?? [])].filter(
    ([, { location, leading }]) => leading && locations.function[location] === id,
  );
  const misses = profile.metrics.flatMap(({ name }) => /^(.*)_misses$/.exec(name)?.[1] ?? []);
  const notes = new Set([...annotation.files.keys()].flatMap((file) => profile.sources?.get(file)?.note ?? []));
  if (!profile.sources) notes.add("This page was made with `--no-source`.");
  return (
    <Card>
      <div class="toolbar">
        <select
          class="picker"
          aria-label="Function"
          value={id}
          onChange={({ currentTarget }) => update({ fn: currentTarget.value, at: "" })}
        >
          {toPick.map((other) => (
            <option key={other} value={other}>
              {profile.shortName(other).slice(0, 100)} · {percent(own[other]!, whole)}
            </option>
          ))}
        </select>
        <span class="figure">{percent(total[id]!, whole)} with callees</span>
        <Link to={{ tab: "functions", fn: id }}>Callers and callees</Link>
        <span class="matched" />
        {hasBoth && (
          <Choice
            label="Show"
            options={{ both: "Both", source: "Source", assembly: "Assembly" }}
            value={show}
            onChange={(show) => update({ show })}
          />
        )}
      </div>
      <div class="chips">
        <span>Hottest</span>
        {hot.slice(0, HOT_SPOTS).map((spot, rank) => (
          <button key={spot.location} aria-pressed={rank === position} onClick={() => choose(spot)}>
            {profile.place(spot.location)} <b>{percent(spot.own[metric]! || spot.total, whole)}</b>
          </button>
        ))}
        {fixes.map(([index, { location, title }]) => (
          <Link key={index} to={{ at: location }} class="badge" title={title}>
            Fix {index + 1}
          </Link>
        ))}
      </div>
      <div class={pane.isWide ? "panes" : "panes two"}>
        {showsLines && <Lines {...pane} />}
        {showsAssembly && <Assembly {...pane} />}
      </div>
      {showsLines && line && <Figures label={profile.place(line.location)} spot={line} />}
      {showsAssembly && instruction && (
        <Figures label={`0x${profile.address(locations.instruction[instruction.location]!)}`} spot={instruction} />
      )}
      {!hasLines && <Note>There are no source lines for this function; compile it with -g.</Note>}
      {hasLines &&
        [...notes].map((note) => (
          <Note key={note}>
            <Prose text={note} />
          </Note>
        ))}
      {profile.criticality() && (
        <Note>
          {misses.length > 0 && `${misses.join(", ")}: misses. `} Critical: how often any delay here would lengthen the
          run. Slack: the cycles that could be lost before holding up another instruction (local) or the run (global).
          {costs.isFiltered && <b> Both, and calls, are of the whole run, not the selection.</b>}
        </Note>
      )}
    </Card>
  );
}

/** Lines, or else instructions, by self cost and then by total. */
function hottest({ files, instructions }: Annotation, metric: number): Spot[] {
  const spots =
    files.size > 0 ? [...files.values()].flatMap((lines) => [...lines.values()]) : [...instructions.values()];
  const hot = spots.filter(({ total }) => total > 0);
  return hot.sort((first, second) => second.own[metric]! - first.own[metric]! || second.total - first.total);
}

/** All that is known of the chosen line or instruction. */
function Figures({ label, spot }: { label: string; spot: Spot }) {
  const { profile, costs } = usePage();
  const [critical, local, global] = means(spot) ?? [];
  const figures = profile.metrics.flatMap(({ name, unit }, metric) => {
    const cost = Math.round(spot.own[metric]!);
    return cost > 0 ? [[(costs.isScaled(metric) ? "≈" : "") + amount(cost, unit), name]] : [];
  });
  if (critical !== undefined) {
    figures.push(
      [percent(critical, 1, 0), "critical"],
      [local!.toFixed(1), "local slack"],
      [global!.toFixed(1), "global slack"],
    );
  }
  return (
    <p class="figures">
      <code>{label}</code>
      {figures.map(([value, name]) => (
        <span key={name}>
          <b>{value}</b> {name}
        </span>
      ))}
    </p>
  );
}
