import { useLayoutEffect, useMemo } from "preact/hooks";
import { type Contents, PageContext } from "./context";
import { Costs } from "./data/costs";
import { Header } from "./header";
import { PANELS } from "./panels";
import { Guard } from "./parts/basics";
import { indicesIn, rangeIn, useUrlState } from "./state";
import { useTheme } from "./theme";
import { Strip } from "./timeline/strip";

export function App({ contents }: { contents: Contents }) {
  const [state, update] = useUrlState();
  const [theme, colour] = useTheme(state.theme);
  const wholes = useMemo(() => contents.profiles.map((profile) => new Costs(profile)), [contents]);
  const whole = wholes.at(state.side === "old" ? 0 : -1)!;
  const { profile } = whole;

  const [selection, costs] = useMemo(() => {
    const { timeline } = profile;
    const lanes = indicesIn(state.lanes, timeline?.data.lanes.length ?? 0);
    const selection = { range: rangeIn(state.range, timeline?.slices ?? 0), lanes: lanes.length > 0 ? lanes : null };
    const filters = timeline?.hasEntries && (selection.range ?? selection.lanes);
    return [selection, filters ? new Costs(profile, { of: whole, selection }) : whole];
  }, [profile, whole, state.range, state.lanes]);

  const metric = profile.metric(state.metric) ?? profile.metric(contents.metric) ?? 0;
  const { unit } = profile.metrics[metric]!;
  const panels = PANELS.filter((panel) => panel.appears(profile, contents));
  const panel = panels.find(({ id }) => id === state.tab) ?? panels[0]!;
  useLayoutEffect(() => scrollTo(0, 0), [panel]);
  useLayoutEffect(() => {
    document.title = [profile.overview.title, "whyslow"].filter(Boolean).join(" · ");
  }, [profile]);

  return (
    <PageContext.Provider value={{ contents, profile, costs, selection, metric, unit, state, update, colour }}>
      <Header panels={panels} current={panel} theme={theme} />
      <main id={panel.id} key={state.side}>
        {profile.timeline?.hasEntries && !panel.withoutStrip && <Strip />}
        <Guard key={panel.id}>
          <panel.View />
        </Guard>
      </main>
    </PageContext.Provider>
  );
}
