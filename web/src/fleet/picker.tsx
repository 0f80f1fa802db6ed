// The time and the labels of one side, above its chart.

import { useState } from "preact/hooks";
import { Card } from "../parts/basics";
import { Chart } from "./chart";
import { useFleet } from "./context";
import { edited, moment, parametersOf, rangeText, type Side } from "./selection";
import { equality, narrowed, without } from "./selector";
import { address, json, type StoredMetric, useFetched } from "./server";

/** A longer list is slow to open and useless to read. The rest can be typed. */
const MOST_VALUES = 2000;
const DOWNLOADS = { whyslow: "profile.whyslow", pprof: "profile.pb.gz", folded: "profile.folded" };

type Labels = Record<string, string[]>;

/** What is typed in a field is no shortcut of the page's. */
export const keepKeys = (event: KeyboardEvent) => event.stopPropagation();

export function Picker({ title, side, metric }: { title: string | undefined; side: Side; metric: StoredMetric }) {
  const { state, update, now } = useFleet();
  const selected = { ...parametersOf(side), metric: metric.metric };
  const all = useFetched(address("labels", { ...selected, query: undefined }), json<Labels>, now);
  const names = Object.keys(all.value ?? {});
  const by = state.by ?? "service";
  const choose = (query: string) => update(edited(side, "query", query));
  return (
    <Card class="side">
      <div class="toolbar">
        {title && <h2>{title}</h2>}
        <Time side={side} />
        <span class="matched">
          Download{" "}
          {Object.entries(DOWNLOADS).map(([format, file]) => (
            <a key={format} href={address("profile", { ...selected, format })} download={file}>
              {format}
            </a>
          ))}
        </span>
      </div>
      <div class="toolbar">
        <Selector key={side.query} query={side.query} choose={choose} />
        <LabelPicker side={side} metric={metric.metric} names={names} choose={choose} />
        <label class="field">
          Split by
          <select value={by} onChange={({ currentTarget }) => update({ by: currentTarget.value })}>
            {[...new Set([...names, "service", by])].sort().map((name) => (
              <option key={name} value={name}>
                {name}
              </option>
            ))}
          </select>
        </label>
      </div>
      <Chart side={side} metric={metric} by={by} />
    </Card>
  );
}

function Time({ side }: { side: Side }) {
  const { update } = useFleet();
  const { from, to, preset, presets } = side;
  const choose = (time: string) => update(edited(side, "time", time));
  const half = (to - from) / 2;
  return (
    <>
      <select
        aria-label="Time"
        value={preset ?? "fixed"}
        onChange={({ currentTarget: { value } }) => choose(value === "fixed" ? rangeText(from, to) : value)}
      >
        {Object.entries({ ...presets, fixed: "A fixed range" }).map(([value, text]) => (
          <option key={value} value={value}>
            {text}
          </option>
        ))}
      </select>
      <div class="field moments">
        <Moment label="From" time={from} choose={(time) => choose(rangeText(time, time < to ? to : time + 2 * half))} />
        to
        <Moment label="To" time={to} choose={(time) => choose(rangeText(time > from ? from : time - 2 * half, time))} />
        UTC
      </div>
      <button class="button" onClick={() => choose(rangeText(from - half, to + half))}>
        Zoom out
      </button>
    </>
  );
}

/** It takes effect when it is left, since a date that is half typed is a date too. */
function Moment({ label, time, choose }: { label: string; time: number; choose: (time: number) => void }) {
  const finish = (field: HTMLInputElement) => {
    const typed = field.valueAsNumber;
    if (!field.validity.valid || Number.isNaN(typed)) field.value = moment(time);
    else if (moment(typed) !== moment(time)) choose(typed);
  };
  return (
    <input
      key={time}
      type="datetime-local"
      aria-label={label}
      step={1}
      min="1970-01-02T00:00"
      max="2250-01-01T00:00"
      defaultValue={moment(time)}
      onBlur={({ currentTarget }) => finish(currentTarget)}
      onKeyDown={(event) => {
        keepKeys(event);
        if (event.key === "Enter") event.currentTarget.blur();
      }}
    />
  );
}

function Selector({ query, choose }: { query: string; choose: (query: string) => void }) {
  return (
    <input
      type="text"
      class="selector"
      aria-label="Labels"
      placeholder='Everything. For less: {service="api", host=~"web-.*"}'
      spellcheck={false}
      defaultValue={query}
      onChange={({ currentTarget }) => choose(currentTarget.value.trim())}
      onKeyDown={keepKeys}
    />
  );
}

function LabelPicker(props: { side: Side; metric: string; names: string[]; choose: (query: string) => void }) {
  const { side, metric, names, choose } = props;
  const [picked, pick] = useState("service");
  const name = names.includes(picked) ? picked : names[0];
  // The values that the other labels leave.
  const query = without(side.query, name ?? "");
  const url = name === undefined ? undefined : address("labels", { ...parametersOf(side), query, metric });
  const labels = useFetched(url, json<Labels>, useFleet().now);
  if (name === undefined) return null;
  const values = (Object.entries(labels.value ?? {}).find(([it]) => it === name)?.[1] ?? []).slice(0, MOST_VALUES);
  const chosen = values.find((value) => side.query.includes(equality(name, value)));
  return (
    <div class="field" aria-busy={labels.isLoading}>
      <select aria-label="Label" value={name} onChange={({ currentTarget }) => pick(currentTarget.value)}>
        {names.map((name) => (
          <option key={name} value={name}>
            {name}
          </option>
        ))}
      </select>
      =
      <select
        aria-label="Value"
        value={chosen ?? ""}
        onChange={({ currentTarget: { value } }) => choose(value ? narrowed(side.query, name, value) : query)}
      >
        <option value="">any</option>
        {values.map((value) => (
          <option key={value} value={value}>
            {value}
          </option>
        ))}
      </select>
    </div>
  );
}
