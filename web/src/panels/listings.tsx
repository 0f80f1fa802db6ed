// The two panes of the source panel.

import type { ComponentChildren } from "preact";
import { useMemo } from "preact/hooks";
import { usePage } from "../context";
import { type Annotation, type InstructionSpot, means, type Spot } from "../data/annotation";
import type { Profile } from "../data/profile";
import { cached, fraction, largest, rankedKeys, sum } from "../data/util";
import { amount, baseName, percent } from "../format";
import { FunctionLink } from "../parts/basics";
import { highlight } from "../parts/code";
import { Listing } from "../parts/listing";
import { otherMetrics } from "./functions";

/** Lines shown around each that ran. */
const CONTEXT = 8;
const LINES_COLOURED_AT_ONCE = 500;
/** Beside the other pane there is room for only the metrics that this function has the largest part of. */
const METRICS_IN_HALF = 3;
const LEAST_PART_IN_HALF = 0.01;
const METRICS_IN_WHOLE = 6;

interface PaneProps {
  id: number;
  annotation: Annotation;
  /** The chosen location. */
  at: number | undefined;
  choose: (spot: Spot | undefined) => void;
  isWide: boolean;
}

interface Row {
  spot?: Spot | undefined;
  /** A line's number or an address. Without one, the row is an interlude. */
  gutter?: string;
  text: () => ComponentChildren;
}

const GAP: Row = { text: () => "⋮" };

export function Lines(props: PaneProps) {
  const { profile } = usePage();
  const { annotation, at } = props;
  const rows = useMemo(() => {
    const cost = (lines: Map<number, Spot>) => sum([...lines.values()].map(({ total }) => total));
    const files = [...annotation.files].sort(([, first], [, second]) => cost(second) - cost(first));
    return files.flatMap(([file, lines]) => rowsOfFile(profile, file, lines));
  }, [profile, annotation]);
  const { file, line } = profile.locations;
  const chosen = at === undefined ? undefined : annotation.files.get(file[at]!)?.get(line[at]!);
  return <Pane {...props} label="Source" rows={rows} chosen={chosen} />;
}

function rowsOfFile(profile: Profile, file: number, spots: Map<number, Spot>): Row[] {
  const path = profile.path(file);
  const shown = new Set(spots.keys());
  for (const line of spots.keys()) {
    for (let near = line - CONTEXT; near <= line + CONTEXT; near++) {
      if (profile.sourceLine(file, near) !== undefined) shown.add(near);
    }
  }
  const excerpts = profile.sources?.get(file)?.excerpts ?? [];
  const coloured = cached((lines: string[]) =>
    cached((start: number) => highlight(lines.slice(start, start + LINES_COLOURED_AT_ONCE), path)),
  );
  const text = (line: number) => {
    const excerpt = excerpts.findLast(([first]) => first <= line);
    const index = line - (excerpt?.[0] ?? 0);
    const offset = index % LINES_COLOURED_AT_ONCE;
    return excerpt && coloured(excerpt[1])(index - offset)[offset];
  };
  const rows = [...shown]
    .sort((first, second) => first - second)
    .flatMap((line, index) => [
      ...(index > 0 && excerpts.length > 0 && !shown.has(line - 1) ? [GAP] : []),
      { spot: spots.get(line), gutter: String(line), text: () => text(line) },
    ]);
  return [{ text: () => <b title={path}>{baseName(path)}</b> }, ...rows];
}

export function Assembly(props: PaneProps) {
  const { profile } = usePage();
  const { id, annotation, at } = props;
  const { file, line, instruction, function: functions } = profile.locations;
  const rows = useMemo(() => {
    const ordered = [...annotation.instructions].sort(([first], [second]) => first - second);
    const inlined = (spot: InstructionSpot | undefined) => spot && functions[spot.innermost];
    return ordered.flatMap(([index, spot], position): Row[] => {
      const [previous, before] = ordered[position - 1] ?? [];
      const text = () => highlight([profile.disassembly[index]!], "")[0];
      const hasGap = before && (previous !== index - 1 || profile.instructions().gap[index]);
      const inner = inlined(spot)!;
      const remark = () =>
        inner === id ? (
          `in ${profile.shortName(id)}`
        ) : (
          <>
            inlined <FunctionLink id={inner} tab="source" />
          </>
        );
      return [
        ...(hasGap ? [GAP] : []),
        ...(inner !== (inlined(before) ?? id) ? [{ text: remark }] : []),
        { spot, gutter: profile.address(index), text },
      ];
    });
  }, [profile, annotation, id, functions]);
  const chosen = at === undefined ? undefined : annotation.instructions.get(instruction[at]!);
  const isRelated = ({ location }: Spot) =>
    at !== undefined && line[at]! > 0 && line[location] === line[at] && file[location] === file[at];
  return <Pane {...props} label="Assembly" rows={rows} chosen={chosen} isRelated={isRelated} />;
}

function Pane(
  props: PaneProps & { label: string; rows: Row[]; chosen: Spot | undefined; isRelated?: (spot: Spot) => boolean },
) {
  const { profile, costs, metric } = usePage();
  const { rows, chosen, isWide, annotation } = props;
  const whole = costs.total(metric);
  const heat = useMemo(() => rows.map(({ spot }) => spot?.own[metric]), [rows, metric]);
  const { others, hottest, hasTotals, gutter } = useMemo(() => {
    const spots = [...annotation.instructions.values()];
    const part = (other: number) => fraction(sum(spots.map(({ own }) => own[other]!)), costs.total(other));
    const others = otherMetrics(costs, metric).filter(([other]) => part(other) > (isWide ? 0 : LEAST_PART_IN_HALF));
    others.sort(([first], [second]) => part(second) - part(first));
    return {
      others: others.slice(0, isWide ? METRICS_IN_WHOLE : METRICS_IN_HALF),
      hottest: largest(heat.map((cost) => cost ?? 0)),
      hasTotals: rows.some(({ spot }) => spot && spot.total - spot.own[metric]! >= whole / (isWide ? 2000 : 200)),
      gutter: `${largest(rows.map(({ gutter }) => gutter?.length ?? 0)) + 2}ch`,
    };
  }, [annotation, costs, metric, isWide, rows, heat, whole]);
  // Means over a line say less than those of its instructions, and source text needs the room.
  const timingInHalf = props.label === "Assembly" ? ["critical", "slack"] : [];
  const timing = profile.criticality() ? (isWide ? ["critical", "local", "global"] : timingInHalf) : [];
  const shown = (cost: number) => cost >= whole / 2000 && percent(cost, whole);
  const room = (heading: string) => ({ minWidth: `${heading.length + 1}ch` });

  const row = (index: number) => {
    const { spot, gutter: number, text } = rows[index]!;
    const own = spot?.own[metric] ?? 0;
    const [critical, ...slack] = (spot && means(spot)) ?? [];
    const slacks = slack.slice(isWide ? 0 : 1).map((cycles) => cycles.toFixed(cycles < 9.95 ? 1 : 0));
    const mood = spot && spot === chosen ? "chosen" : spot && props.isRelated?.(spot) ? "related" : "";
    return (
      <div class={`row ${mood} ${spot ? "ran" : number ? "idle" : "interlude"}`}>
        <span class="cell heat" style={{ "--share": `${Math.round(75 * Math.sqrt(fraction(own, hottest)))}%` }}>
          {shown(own)}
        </span>
        {hasTotals && <span class="cell">{spot && spot.total > own * 1.001 && shown(spot.total)}</span>}
        {others.map(([other, heading]) => (
          <span key={other} class="cell minor" style={room(heading)}>
            {spot && spot.own[other]! >= 0.5 && amount(Math.round(spot.own[other]!), profile.metrics[other]!.unit)}
          </span>
        ))}
        {timing.map((heading, column) => (
          <span key={heading} class={`cell minor ${column === 0 && critical! >= 0.5 ? "critical" : ""}`}>
            {column === 0 ? critical !== undefined && percent(critical, 1, 0) : slacks[column - 1]}
          </span>
        ))}
        <span class="gutter" style={{ width: gutter }}>
          {number}
        </span>
        <span class="text">{text()}</span>
        {spot && <Callees spot={spot} />}
      </div>
    );
  };
  const heading = (
    <>
      <span class="cell">self</span>
      {hasTotals && <span class="cell">total</span>}
      {others.map(([other, heading]) => (
        <span key={other} class="cell minor" style={room(heading)} title={profile.metrics[other]!.name}>
          {heading}
        </span>
      ))}
      {timing.map((heading) => (
        <span key={heading} class="cell minor">
          {heading.replace("critical", "crit.")}
        </span>
      ))}
      <span class="gutter" style={{ width: gutter }} />
      <span class="text">{props.label}</span>
    </>
  );
  const current = chosen ? rows.findIndex(({ spot }) => spot === chosen) : -1;
  return (
    <Listing
      {...{ heading, heat, row, current }}
      label={props.label}
      onChoose={(index) => props.choose(rows[index]!.spot)}
    />
  );
}

function Callees({ spot }: { spot: Spot & { calls?: number } }) {
  const callees = rankedKeys(spot.callees).filter((id) => spot.callees.get(id)! > 0);
  return (
    <span class="callees">
      {callees.slice(0, 3).map((id) => (
        <span key={id}>
          → <FunctionLink id={id} tab="source" />{" "}
        </span>
      ))}
      {callees.length > 3 && `and ${callees.length - 3} more `}
      {!!spot.calls && `×${amount(spot.calls)}`}
    </span>
  );
}
