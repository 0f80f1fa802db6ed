import { useCallback, useMemo } from "preact/hooks";
import { usePage } from "../context";
import type { Changes, Pair } from "../data/payload";
import { search } from "../data/search";
import { type Measure, Tree } from "../data/tree";
import { fraction } from "../data/util";
import { Box } from "../flame/boxes";
import { diverging } from "../flame/colouring";
import { FlameGraph } from "../flame/graph";
import { amount, growth, signed } from "../format";
import { useKeys } from "../hooks";
import { Card, Choice, Facts, Legend, Link, Note, SearchField } from "../parts/basics";
import type { Edit } from "../state";
import type { Compared } from "./changes";

/** Where `f` and `s` lead from a paired function: into the new profile, or the old one if it is gone. */
export function useFunctionLinks(changes: Changes): (id: number) => Record<string, Edit> {
  const { reader, profiles } = usePage().contents;
  const pairing = useMemo(() => changes.pairing.map((column) => reader.indices(column)), [reader, changes]);
  return (id) => {
    if (id < 0) return {};
    const side = changes.functions[id]!.mark === "gone" ? 0 : 1;
    const to = { side: side ? "" : "old", fn: pairing[side]!.indexOf(id), at: "", zoom: "", focus: "" };
    const { hasLines, hasAssembly } = profiles[side]!;
    return { f: { tab: "functions", ...to }, ...((hasLines || hasAssembly) && { s: { tab: "source", ...to } }) };
  };
}

export function ChangedFlame({ changes, metric, unit }: Compared) {
  const { contents, state, update } = usePage();
  const { reader } = contents;
  const [isInverted, isApart] = [state.invert === "1", state.layout === "apart"];
  const [stacks, sides] = useMemo(() => {
    const tree = new Tree(reader.indices(metric.stacks.depth));
    const sides = metric.stacks.costs.map((column) => tree.measure(reader.numbers(column))) as Pair<Measure>;
    return [{ tree, function: reader.indices(metric.stacks.function) }, sides] as const;
  }, [reader, metric]);
  const roots = useMemo(() => {
    // The larger of its two costs gives room to a frame that is new, and to one that is gone.
    const larger = () => stacks.tree.measure(sides[0].own.map((old, stack) => Math.max(old, sides[1].own[stack]!)));
    return (isApart ? sides : [larger()]).map((width) => Box.root({ stacks, width, isInverted, others: sides }));
  }, [stacks, sides, isInverted, isApart]);

  const costs = useCallback((box: Box): Pair<number> => [box.total(sides[0]), box.total(sides[1])], [sides]);
  const label = useCallback(
    ({ id }: Box) => changes.functions[id]?.short ?? changes.functions[id]?.name ?? "all",
    [changes],
  );
  const look = useCallback(
    (box: Box) => {
      const [old, now] = costs(box);
      // The root makes a change of a few percent visible.
      return diverging(Math.sign(now - old) * Math.sqrt(fraction(Math.abs(now - old), Math.max(old, now))));
    },
    [costs],
  );
  const matches = useMemo(() => search(changes.functions, state.search), [changes, state.search]);
  const tooltip = (box: Box) => {
    const [old, now] = costs(box);
    return (
      <>
        <b class="name">{changes.functions[box.id]?.name ?? "all"}</b>
        <Facts
          facts={[
            ["Old", amount(old, unit)],
            ["New", amount(now, unit)],
            ["Change", `${signed(now - old, unit)} · ${growth(old, now)}`],
          ]}
        />
      </>
    );
  };
  const linksOf = useFunctionLinks(changes);
  const links = ({ id }: Box) => linksOf(id);
  const status = (box: Box) => {
    const [old, now] = costs(box);
    const { s: source, f: neighbours } = links(box);
    return (
      <>
        <b class="name">{label(box)}</b>
        <span class="figure">
          {amount(old, unit)} → {amount(now, unit)} {metric.name} · {growth(old, now)}
        </span>
        {source && <Link to={source}>Source</Link>}
        {neighbours && <Link to={neighbours}>Callers and callees</Link>}
      </>
    );
  };
  const invert = () => update({ invert: isInverted ? "" : 1, path: "", zoom: "" });
  useKeys({ i: invert });

  return (
    <Card>
      <div class="toolbar">
        <Choice
          label="Direction"
          options={{ down: "Call tree", up: "Inverted" }}
          value={isInverted ? "up" : "down"}
          onChange={invert}
        />
        <Choice
          label="Layout"
          options={{ merged: "In one graph", apart: "Side by side" }}
          value={isApart ? "apart" : "merged"}
          onChange={(layout) => update({ layout })}
        />
        <span class="matched" />
        <SearchField />
      </div>
      <Legend
        items={[
          { colour: "--worse", label: "Grew" },
          { colour: "--better", label: "Shrank" },
          { colour: "--neutral", label: "The same" },
        ]}
      />
      <div class={isApart ? "panes two" : "panes"}>
        {roots.map((root, side) => (
          <div key={side}>
            {isApart && <h3>{side === 0 ? "Old" : "New"}</h3>}
            <FlameGraph {...{ root, label, look, matches, tooltip, status, links }} zoomKey="path" />
          </div>
        ))}
      </div>
      <Note>
        {!isApart && "A frame is as wide as the larger of its two costs. "}
        {metric.margin > 0 && "Single stacks have no intervals, so a faint colour may be only sampling."}
      </Note>
    </Card>
  );
}
