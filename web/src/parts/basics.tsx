// The small components that panels are made of.

import { type ComponentChildren, Fragment } from "preact";
import { useErrorBoundary, useLayoutEffect, useRef } from "preact/hooks";
import { usePage } from "../context";
import { clamp, fraction } from "../data/util";
import { type Edit, href } from "../state";

interface Parent {
  children?: ComponentChildren;
}

export function Card(props: Parent & { title?: ComponentChildren; aside?: ComponentChildren; class?: string }) {
  return (
    <section class={`card ${props.class ?? ""}`}>
      {props.title && (
        <div class="heading">
          <h2>{props.title}</h2>
          {props.aside && <div class="aside">{props.aside}</div>}
        </div>
      )}
      {props.children}
    </section>
  );
}

export function Note({ warning, children }: Parent & { warning?: boolean }) {
  return <p class={warning ? "warning" : "note"}>{children}</p>;
}

/** Keeps the other panels in reach if one fails. */
export function Guard({ children }: Parent) {
  const [error] = useErrorBoundary((error) => reportError(error)) as [Error | undefined, unknown];
  return error ? <Note warning>This panel failed, which is a bug in whyslow: {error.message}</Note> : <>{children}</>;
}

/** A sentence from the terminal's reports, in which backticks mark commands. */
export function Prose({ text }: { text: string }) {
  return <>{text.split("`").map((piece, index) => (index % 2 ? <code key={index}>{piece}</code> : piece))}</>;
}

export function Warnings({ warnings }: { warnings: string[] }) {
  return (
    <>
      {warnings.map((warning, index) => (
        <Note warning key={index}>
          <b>Warning:</b> <Prose text={warning} />
        </Note>
      ))}
    </>
  );
}

export function Facts({ facts }: { facts: [string, ComponentChildren][] }) {
  return (
    <dl class="facts">
      {facts.map(([label, value], index) => (
        <Fragment key={index}>
          <dt>{label}</dt>
          <dd>{value}</dd>
        </Fragment>
      ))}
    </dl>
  );
}

export function Link({ to, current, children, ...rest }: Parent & LinkProps) {
  const { state } = usePage();
  return (
    <a href={href(state, to)} aria-current={current ? "page" : undefined} {...rest}>
      {children}
    </a>
  );
}

interface LinkProps {
  to: Edit;
  current?: boolean;
  class?: string;
  title?: string;
}

export function FunctionLink({ id, tab = "functions" }: { id: number; tab?: string }) {
  const { profile } = usePage();
  return (
    <Link to={{ tab, fn: id, at: "" }} class="name" title={profile.functions[id]!.name}>
      {profile.shortName(id)}
    </Link>
  );
}

/** Leads to a location in the source panel. */
export function PlaceLink({ location }: { location: number }) {
  const { profile } = usePage();
  const to = { tab: "source", fn: profile.locations.function[location], at: location };
  return (
    <Link to={to} class="place" title={profile.path(profile.locations.file[location]!)}>
      {profile.place(location)}
    </Link>
  );
}

/** A share of `whole`, over a fainter bar for `behind`. */
export function Bar(props: { value: number; whole: number; behind?: number; colour?: string }) {
  const width = (value: number) => `${100 * clamp(fraction(value, props.whole), 0, 1)}%`;
  return (
    <span class="bar" style={{ color: `var(${props.colour ?? "--heat"})` }}>
      {props.behind !== undefined && <i class="behind" style={{ width: width(props.behind) }} />}
      <i style={{ width: width(props.value) }} />
    </span>
  );
}

export function Swatch({ colour }: { colour: string }) {
  return <i class="swatch" style={{ background: `var(${colour})` }} />;
}

export function Legend({ items }: { items: readonly { colour: string; label: ComponentChildren }[] }) {
  return (
    <ul class="legend">
      {items.map(({ colour, label }, index) => (
        <li key={index}>
          <Swatch colour={colour} />
          <span>{label}</span>
        </li>
      ))}
    </ul>
  );
}

interface ChoiceProps {
  label: string;
  /** By value. */
  options: Record<string, string>;
  value: string;
  onChange: (value: string) => void;
}

export function Choice({ label, options, value, onChange }: ChoiceProps) {
  return (
    <div class="choice" role="group" aria-label={label}>
      {Object.entries(options).map(([key, text]) => (
        <button key={key} aria-pressed={key === value} onClick={() => key !== value && onChange(key)}>
          {text}
        </button>
      ))}
    </div>
  );
}

export function SearchField() {
  const { state, update } = usePage();
  return (
    <input
      type="search"
      placeholder="Search functions  /"
      aria-label="Search functions"
      spellcheck={false}
      value={state.search ?? ""}
      onInput={({ currentTarget }) => update({ search: currentTarget.value }, "replace")}
      onKeyDown={({ key, currentTarget }) => key === "Enter" && currentTarget.blur()}
    />
  );
}

export interface Point {
  clientX: number;
  clientY: number;
}

export function Tooltip({ at, children }: Parent & { at: Point }) {
  const ref = useRef<HTMLDivElement>(null);
  useLayoutEffect(() => {
    const { style, offsetWidth, offsetHeight } = ref.current!;
    const fitsBelow = at.clientY + offsetHeight + 24 < innerHeight;
    style.left = `${clamp(at.clientX + 14, 4, document.documentElement.clientWidth - offsetWidth - 4)}px`;
    style.top = `${fitsBelow ? at.clientY + 18 : Math.max(4, at.clientY - offsetHeight - 10)}px`;
  });
  return (
    <div ref={ref} class="tooltip" role="tooltip">
      {children}
    </div>
  );
}
