import { useLayoutEffect, useState } from "preact/hooks";
import { amount } from "../format";
import { useKeys } from "../hooks";
import { Card, Choice, Note, Prose } from "../parts/basics";
import { LOGO, THEME_ICON } from "../parts/icons";
import { href, useUrlState } from "../state";
import { useTheme } from "../theme";
import { FleetContext } from "./context";
import { Picker } from "./picker";
import { moment, newSide, oldSide, POSITIONS, type Side } from "./selection";
import { address, json, readStatus, type Status, type StoredMetric, useFetched } from "./server";
import { Sql } from "./sql";
import { Viewer } from "./viewer";

const TABS = { changes: "Changes", flame: "Flame graph", functions: "Functions", sql: "SQL" };
type Tab = keyof typeof TABS;

const UNCOMPARED = { compare: "", old_time: "", old_query: "", side: "", scale: "", ...POSITIONS };
/** For a metric that the chosen time lacks. */
const UNSEEN = { unit: "count", kind: "measured", gauge: false } as const;

export function App() {
  const [state, update] = useUrlState();
  const [theme, colour] = useTheme(state.theme);
  const [refreshes, setRefreshes] = useState(0);
  const status = useFetched(address("status"), readStatus, refreshes);
  const [side, now] = [status.value && newSide(state, status.value), status.value?.now ?? 0];
  const metrics = useFetched(side && address("metrics", { from: side.from, to: side.to }), json<StoredMetric[]>, now);
  const names = [...new Set(metrics.value?.map(({ metric }) => metric))];
  const name = state.metric ?? ["cpu", "cycles"].find((name) => names.includes(name)) ?? names[0] ?? "cpu";

  const isCompared = state.compare === "1";
  const tabs = (Object.keys(TABS) as Tab[]).slice(isCompared ? 0 : 1);
  const tab = tabs.find((tab) => tab === state.tab) ?? tabs[0]!;
  const hasSides = isCompared && (tab === "flame" || tab === "functions");
  const switchSide = () => update({ side: state.side === "old" ? "" : "old", ...POSITIONS });
  const switchTheme = () => update({ theme: theme === "dark" ? "light" : "dark" }, "replace");
  const chooseMetric = (metric: string | undefined) => update({ metric, ...POSITIONS });
  const refresh = () => setRefreshes(refreshes + 1);
  useKeys({
    ...Object.fromEntries(tabs.map((tab, index) => [index + 1, () => update({ tab })])),
    m: () => chooseMetric(names[(names.indexOf(name) + 1) % names.length]),
    o: hasSides ? switchSide : undefined,
    r: refresh,
    t: switchTheme,
    "/": () => document.querySelector<HTMLElement>("input[type=search]")?.focus(),
  });
  useLayoutEffect(() => {
    document.title = [state.query, "whyslow fleet"].filter(Boolean).join(" · ");
  }, [state.query]);

  const body = () => {
    if (status.error !== undefined)
      return (
        <Note warning>
          <Prose text={status.error} />
        </Note>
      );
    if (!side || (!metrics.value && metrics.isLoading)) return <Note>Loading…</Note>;
    if (tab === "sql") return <Sql side={side} metric={name} />;
    if (status.value?.last === null) return <Welcome />;
    const metric = metrics.value?.find(({ metric }) => metric === name) ?? { ...UNSEEN, metric: name };
    return <Selected sides={isCompared ? [oldSide(state, side), side] : [side]} metric={metric} tab={tab} />;
  };

  return (
    <FleetContext.Provider value={{ state, update, colour, now }}>
      <header>
        <div class="masthead">
          {LOGO}
          <b>whyslow fleet</b>
          <h1>{status.value && inWords(status.value)}</h1>
          <button class="button" onClick={refresh} title="Fetch what has arrived since (r)">
            Refresh
          </button>
          <button class="icon" onClick={switchTheme} title="Light or dark (t)" aria-label="Light or dark">
            {THEME_ICON}
          </button>
        </div>
        <div class="tabs">
          <nav aria-label="Panels">
            {tabs.map((it) => (
              <a key={it} href={href(state, { tab: it })} aria-current={it === tab ? "page" : undefined}>
                {TABS[it]}
              </a>
            ))}
          </nav>
          {hasSides && (
            <Choice
              label="Side"
              options={{ old: "Old", new: "New" }}
              value={state.side ?? "new"}
              onChange={switchSide}
            />
          )}
          {status.value?.last !== null && (
            <>
              <button class="button" onClick={() => update(isCompared ? UNCOMPARED : { compare: 1, tab: "changes" })}>
                {isCompared ? "Stop comparing" : "Compare"}
              </button>
              <label class="field">
                Metric
                <select value={name} onChange={({ currentTarget }) => chooseMetric(currentTarget.value)}>
                  {[...new Set([...names, name])].map((name) => (
                    <option key={name} value={name}>
                      {name}
                    </option>
                  ))}
                </select>
              </label>
            </>
          )}
        </div>
      </header>
      <main aria-busy={status.isLoading || metrics.isLoading}>{body()}</main>
    </FleetContext.Provider>
  );
}

function inWords({ first, last, bytes }: Status): string {
  if (first === null || last === null) return "";
  const [from, to] = [first, last].map((time) => moment(time).slice(0, -3).replace("T", " "));
  return `${from!} to ${to!} UTC${bytes > 0 ? ` · ${amount(bytes, "bytes")}` : ""}`;
}

function Selected({ sides, metric, tab }: { sides: Side[]; metric: StoredMetric; tab: string }) {
  const titles = sides.length > 1 ? ["Old", "New"] : [];
  return (
    <>
      <div class={sides.length > 1 ? "panes two" : "panes"}>
        {sides.map((side, index) => (
          <Picker key={side.prefix} title={titles[index]} side={side} metric={metric} />
        ))}
      </div>
      <Viewer sides={sides} metric={metric} tab={tab} />
    </>
  );
}

function Welcome() {
  const server = (location.origin + location.pathname).replace(/\/$/, "");
  return (
    <Card title="No profile has arrived yet">
      <p>Profile a machine, or send a profile that you have:</p>
      <pre>
        whyslow fleet agent --server {server}
        {"\n"}whyslow fleet push FILE --server {server} --label service=NAME
      </pre>
      <p>Pyroscope's clients can send to the same address. Then press Refresh.</p>
    </Card>
  );
}
