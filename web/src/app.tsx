import type { ComponentChildren } from "preact";
import { useEffect, useErrorBoundary, useLayoutEffect, useMemo, useState } from "preact/hooks";
import { type Contents, PageContext } from "./context";
import { Costs } from "./data/costs";
import { cached } from "./data/util";
import { Header } from "./header";
import { PANELS } from "./panels";
import { Note } from "./parts/basics";
import { indicesIn, rangeIn, useUrlState } from "./state";
import { Strip } from "./timeline/strip";

const PREFERS_DARK = matchMedia("(prefers-color-scheme: dark)");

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

function useTheme(chosen: string | undefined) {
  const [prefersDark, setPrefersDark] = useState(PREFERS_DARK.matches);
  useEffect(() => {
    PREFERS_DARK.onchange = ({ matches }) => setPrefersDark(matches);
  }, []);
  const theme = chosen === "dark" || (chosen !== "light" && prefersDark) ? "dark" : "light";
  const colour = useMemo(() => {
    // Canvases read their colours before any effect of this component would run.
    const root = document.documentElement;
    root.dataset.theme = theme;
    return cached((property: string) => getComputedStyle(root).getPropertyValue(property));
  }, [theme]);
  return [theme, colour] as const;
}

/** Keeps the other panels in reach if one fails. */
function Guard({ children }: { children: ComponentChildren }) {
  const [error] = useErrorBoundary((error) => reportError(error)) as [Error | undefined, unknown];
  return error ? <Note warning>This panel failed, which is a bug in whyslow: {error.message}</Note> : <>{children}</>;
}
