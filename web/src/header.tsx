import { useRef } from "preact/hooks";
import { type Panel, usePage } from "./context";
import { useKeys } from "./hooks";
import { Choice, Facts, Link } from "./parts/basics";
import { LOGO, THEME_ICON } from "./parts/icons";
import { indexIn } from "./state";

const KEYS: [string, string][] = [
  ["1 to 9", "Go to a panel"],
  ["m", "Next metric"],
  ["/", "Search for functions"],
  ["i", "Invert the flame graph"],
  ["c", "Colour it another way"],
  ["Arrows", "Move in a flame graph, table, listing or timeline"],
  ["Enter", "Zoom to a frame, or open a function"],
  ["Backspace", "Zoom out one level"],
  ["s, f", "The frame's source, or its callers and callees"],
  ["n, p", "Next or previous hot line"],
  ["Shift + arrows", "Resize the range on the timeline"],
  ["Escape", "Reset the zoom, or the timeline that has the focus"],
  ["x", "Clear the timeline's selection"],
  ["o", "Switch between the old and the new profile"],
  ["t", "Light or dark"],
];

export function Header({ panels, current, theme }: { panels: Panel[]; current: Panel; theme: string }) {
  const { contents, profile, metric, state, update } = usePage();
  const help = useRef<HTMLDialogElement>(null);
  const side = contents.profiles.indexOf(profile);
  const hasSides = contents.changes !== null && current.id !== "changes";
  const switchTheme = () => update({ theme: theme === "dark" ? "light" : "dark" }, "replace");
  const showHelp = () => help.current?.showModal();

  const search = () => {
    const field = () => document.querySelector<HTMLElement>("input[type=search]");
    if (!field()) update({ tab: "functions" });
    // By then the panel has been rendered.
    queueMicrotask(() => field()?.focus());
  };

  const switchSide = () => {
    const [here, there] = [side, 1 - side].map((it) => contents.reader.indices(contents.changes!.pairing[it]!));
    const counterpart = (text: string | undefined) => {
      const found = there!.indexOf(here![indexIn(text, here!.length) ?? -1] ?? -1);
      return found < 0 ? undefined : found;
    };
    const dropped = { at: "", zoom: "", range: "", lanes: "", window: "" };
    const kept = { fn: counterpart(state.fn), focus: counterpart(state.focus), scope: counterpart(state.scope) };
    update({ side: side === 0 ? "" : "old", ...dropped, ...kept });
  };

  useKeys({
    ...Object.fromEntries(panels.map(({ id }, index) => [index + 1, () => update({ tab: id })])),
    m: () => update({ metric: profile.metrics[(metric + 1) % profile.metrics.length]!.name }),
    o: hasSides ? switchSide : undefined,
    t: switchTheme,
    x: () => update({ range: "", lanes: "" }),
    "/": search,
    "?": showHelp,
  });

  return (
    <header>
      <div class="masthead">
        {LOGO}
        <b>whyslow</b>
        <h1 title={profile.overview.title}>{profile.overview.title.replace(/^\/\S*\/(?=\S)/, "")}</h1>
        <button class="icon" onClick={switchTheme} title="Light or dark (t)" aria-label="Light or dark">
          {THEME_ICON}
        </button>
        <button class="icon" onClick={showHelp} title="Keys (?)" aria-label="Keys">
          ?
        </button>
      </div>
      <div class="tabs">
        <nav aria-label="Panels">
          {panels.map(({ id, title }) => (
            <Link key={id} to={{ tab: id }} current={id === current.id}>
              {title}
            </Link>
          ))}
        </nav>
        {hasSides && (
          <Choice label="Profile" options={{ 0: "Old", 1: "New" }} value={String(side)} onChange={switchSide} />
        )}
        {profile.metrics.length > 1 && !current.withoutMetric && (
          <label class="field">
            Metric
            <select
              value={profile.metrics[metric]!.name}
              onChange={({ currentTarget }) => update({ metric: currentTarget.value })}
            >
              {profile.metrics.map(({ name }) => (
                <option key={name}>{name}</option>
              ))}
            </select>
          </label>
        )}
      </div>
      <dialog ref={help} onClick={() => help.current?.close()} aria-label="Keys">
        <h2>Keys</h2>
        <Facts facts={KEYS} />
      </dialog>
    </header>
  );
}
