// The selection as a profile, or two, in the panels of the page that whyslow exports.

import { useMemo } from "preact/hooks";
import { type Contents, PageContext, usePage } from "../context";
import { Costs } from "../data/costs";
import { parse } from "../data/payload";
import { Profile } from "../data/profile";
import { amount, growth } from "../format";
import { ChangedFlame } from "../panels/changed-flame";
import { ChangedFunctions, mood } from "../panels/changes";
import { flame } from "../panels/flame";
import { functions } from "../panels/functions";
import { Card, Choice, Guard, Note, Prose, Warnings } from "../parts/basics";
import { href } from "../state";
import { useFleet } from "./context";
import { edited, parametersOf, type Side } from "./selection";
import { address, type StoredMetric, useFetched } from "./server";

const SCALES = { profiles: "Per profile", total: "As shares", none: "As recorded" };
const WHOLE = { range: null, lanes: null };

/** The contents, or else the side that has no samples. */
async function read(response: Response): Promise<Contents | string> {
  const empty = response.headers.get("whyslow-empty");
  if (empty !== null) return empty;
  const [{ profiles, changes, metric }, reader] = parse(await response.arrayBuffer());
  return { profiles: profiles.map((data) => new Profile(data, reader)), changes, metric, reader };
}

const inWords = ({ overview }: Profile) => overview.facts.map(([, fact]) => fact).join(" · ");
const scaleIn = (text: string | undefined) => Object.keys(SCALES).find((scale) => scale === text) ?? "profiles";

export function Viewer({ sides, metric, tab }: { sides: Side[]; metric: StoredMetric; tab: string }) {
  const { state, now } = useFleet();
  const [side, old] = [sides.at(-1)!, sides.at(-2)];
  const compared = old && { old_from: old.from, old_to: old.to, old_query: old.query, scale: scaleIn(state.scale) };
  const url = address("view", { metric: metric.metric, ...parametersOf(side), ...compared });
  const { value, error, isLoading } = useFetched(url, read, now);
  const isSame = old && JSON.stringify(parametersOf(old)) === JSON.stringify(parametersOf(side));
  return (
    <div class="stack" id={tab} aria-busy={isLoading}>
      {isSame && (
        <Note warning>Both sides select the same profiles. Give the old one another time or other labels.</Note>
      )}
      {error !== undefined ? (
        <Note warning>
          <Prose text={error} />
        </Note>
      ) : typeof value === "object" ? (
        <Panels contents={value} tab={tab} />
      ) : value === undefined || isLoading ? (
        <Note>Loading…</Note>
      ) : (
        <Empty side={value === "old" && old ? old : side} which={old && value} metric={metric.metric} />
      )}
    </div>
  );
}

function Empty({ side, which, metric }: { side: Side; which: string | undefined; metric: string }) {
  const { state } = useFleet();
  return (
    <Card title={which ? `The ${which} side has no samples` : "This selection has no samples"}>
      <p>No profile with these labels has any {metric} in this time.</p>
      <div class="actions">
        {!side.prefix && side.preset !== "all" && (
          <a href={href(state, edited(side, "time", "all"))}>Look at all time</a>
        )}
        {side.prefix && side.preset !== "same" && (
          <a href={href(state, edited(side, "time", ""))}>Use the new side's time</a>
        )}
        {/[^{}\s]/.test(side.query) && <a href={href(state, edited(side, "query", ""))}>Drop the labels</a>}
      </div>
    </Card>
  );
}

function Panels({ contents, tab }: { contents: Contents; tab: string }) {
  const { state, update, colour } = useFleet();
  const wholes = useMemo(() => contents.profiles.map((profile) => new Costs(profile)), [contents]);
  const costs = wholes.at(state.side === "old" ? 0 : -1)!;
  const { profile } = costs;
  const { unit } = profile.metrics[0]!;
  // Until a comparison has arrived, the single profile is still here.
  const View = tab === "changes" && contents.changes ? Changes : (tab === "functions" ? functions : flame).View;
  return (
    <PageContext.Provider
      value={{ contents, profile, costs, selection: WHOLE, metric: 0, unit, state, update, colour }}
    >
      {View !== Changes && <Note>{inWords(profile)}</Note>}
      {View !== Changes && <Warnings warnings={profile.overview.warnings} />}
      <Guard key={tab}>
        <View />
      </Guard>
    </PageContext.Provider>
  );
}

function Changes() {
  const { contents, unit, state, update } = usePage();
  const changes = contents.changes!;
  const metric = changes.metrics[0]!;
  const [old, now] = metric.totals;
  const scale = scaleIn(state.scale);
  return (
    <>
      <div class="toolbar">
        <p class="headline">
          {scale === "total" ? (
            `How the shares of ${metric.name} changed.`
          ) : (
            <>
              The change in {metric.name} is <b class={mood(now - old, 0)}>{growth(old, now)}</b>, from{" "}
              {amount(old, unit)} to {amount(now, unit)}.
            </>
          )}
        </p>
        <span class="matched" />
        <Choice label="Scale" options={SCALES} value={scale} onChange={(scale) => update({ scale })} />
      </div>
      <div class="panes two">
        {contents.profiles.map((profile, side) => (
          <Note key={side}>
            <b>{side === 0 ? "Old" : "New"}:</b> {inWords(profile)}
          </Note>
        ))}
      </div>
      <Warnings warnings={changes.warnings} />
      <ChangedFlame {...{ changes, metric, unit }} />
      <ChangedFunctions {...{ changes, metric, unit }} />
    </>
  );
}
