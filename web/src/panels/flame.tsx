import { useCallback, useMemo } from "preact/hooks";
import { type Panel, usePage } from "../context";
import { bottleneck, BOTTLENECKS } from "../data/breakdown";
import { search } from "../data/search";
import { sum } from "../data/util";
import { Box } from "../flame/boxes";
import { colouring, colourings } from "../flame/colouring";
import { FlameGraph } from "../flame/graph";
import { amount, counted, percent, relativeMargin } from "../format";
import { useKeys } from "../hooks";
import { Card, Choice, Facts, Legend, Link, SearchField } from "../parts/basics";
import { TopDownBar } from "../parts/topdown";
import { type Edit, indexIn } from "../state";

export const flame: Panel = {
  id: "flame",
  title: "Flame graph",
  appears: ({ stacks }) => stacks.tree.size > 0,
  View: Flame,
};

export function Flame() {
  const { profile, costs, metric, unit, state, update } = usePage();
  const { stacks, functions } = profile;
  const [isInverted, focus] = [state.invert === "1", indexIn(state.focus, functions.length)];
  const root = useMemo(() => {
    const others = [profile.metric("cycles"), profile.metric("instructions")].map((it) => costs.ofStacks(it ?? metric));
    return Box.root({ stacks, width: costs.ofStacks(metric), isInverted, focus, others });
  }, [profile, stacks, costs, metric, isInverted, focus]);

  const options = useMemo(() => colourings(profile), [profile]);
  const keys = Object.keys(options);
  const key = keys.find((key) => key === state.colour) ?? keys[0]!;
  const { look, legend } = useMemo(() => colouring(key, costs, metric), [key, costs, metric]);
  const label = useCallback(({ id }: Box) => (id < 0 ? "all" : profile.shortName(id)), [profile]);
  const matches = useMemo(() => search(functions, state.search), [functions, state.search]);
  const matched = useMemo(() => {
    const outermost = matches && stacks.tree.outermost((stack) => matches[stacks.function[stack]!]!);
    return outermost && sum(outermost.map((stack) => costs.ofStacks(metric).total[stack]!));
  }, [matches, stacks, costs, metric]);

  const invert = () => update({ invert: isInverted ? "" : 1, zoom: "" });
  useKeys({ i: invert, c: () => update({ colour: keys[(keys.indexOf(key) + 1) % keys.length] }) });
  const hasCode = profile.hasLines || profile.hasAssembly;
  const links = ({ id }: Box): Record<string, Edit> =>
    id < 0 ? {} : { f: { tab: "functions", fn: id }, ...(hasCode && { s: { tab: "source", fn: id, at: "" } }) };

  const status = (box: Box) => {
    const { s: source, f: neighbours } = links(box);
    return (
      <>
        <b class="name">{label(box)}</b>
        <span class="figure">
          {percent(box.width, costs.total(metric))} · {costs.isScaled(metric) && "≈"}
          {amount(box.width, unit)} {profile.metrics[metric]!.name}{" "}
          {box.id < 0 && relativeMargin(costs.margin(metric), box.width)}
        </span>
        {source && <Link to={source}>Source</Link>}
        {neighbours && <Link to={neighbours}>Callers and callees</Link>}
        {box.id >= 0 && box.id !== focus && <Link to={{ focus: box.id, zoom: "" }}>Merge all its calls</Link>}
        {focus !== undefined && <Link to={{ focus: "", zoom: "" }}>Show all functions</Link>}
      </>
    );
  };

  return (
    <Card>
      <div class="toolbar">
        <Choice
          label="Direction"
          options={{ down: "Call tree", up: "Inverted" }}
          value={isInverted ? "up" : "down"}
          onChange={invert}
        />
        {keys.length > 1 && (
          <div class="field">
            Colour
            <Choice label="Colour" options={options} value={key} onChange={(colour) => update({ colour })} />
          </div>
        )}
        <span class="matched" role="status">
          {matched !== undefined &&
            `${counted(sum(matches!.map(Number)), "function")}, ${percent(matched, costs.total(metric))} with callees`}
        </span>
        <SearchField />
      </div>
      <Legend items={legend} />
      <FlameGraph
        {...{ root, label, look, matches, status, links }}
        zoomKey="zoom"
        tooltip={(box) => <Tip box={box} />}
      />
    </Card>
  );
}

function Tip({ box }: { box: Box }) {
  const { profile, costs, metric, unit } = usePage();
  const about = profile.functions[box.id];
  const part = (cost: number) => `${percent(cost, costs.total(metric))} · ${amount(cost, unit)}`;
  const own = box.own(costs.ofStacks(metric));
  const ipc = costs.ipc((metric) => box.total(costs.ofStacks(metric)));
  const cycles = costs.bottlenecks()?.map((measure) => box.total(measure));
  const worst = cycles && bottleneck(cycles);
  const isBorrowed = about?.mark === "inlined" && !profile.parts.has(box.id);
  const facts: [string, string][] = [[own === undefined ? "Width" : "Total", part(box.width)]];
  if (own !== undefined) facts.push(["Self", part(own)]);
  if (ipc !== undefined) facts.push(["IPC", ipc.toFixed(2)]);
  if (worst)
    facts.push([
      BOTTLENECKS[worst[0]]!.label,
      `${percent(worst[1], 1, 0)} of slots${isBorrowed ? ", by its host's figures" : ""}`,
    ]);
  return (
    <>
      <b class="name">{about?.name ?? "all"}</b>
      {about && <small>{[profile.moduleName(box.id), about.mark].filter(Boolean).join(" · ")}</small>}
      <Facts facts={facts} />
      {cycles && <TopDownBar cycles={cycles} />}
    </>
  );
}
