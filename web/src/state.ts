// The view's state, all of which lives in the URL's fragment. docs/page.md lists the keys.

import { useCallback, useEffect, useState } from "preact/hooks";
import type { Pair } from "./data/payload";

export type State = Readonly<Record<string, string | undefined>>;
/** Undefined and the empty string remove a key. */
export type Edit = Record<string, string | number | undefined>;
/** "replace" is for steps too small for the Back button, such as typing. */
export type Update = (edit: Edit, how?: "replace") => void;

const read = (): State => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

export function href(state: State, edit: Edit): string {
  const kept = Object.entries({ ...state, ...edit }).filter(([, value]) => value !== undefined && value !== "");
  return `#${new URLSearchParams(kept.map(([key, value]) => [key, String(value)])).toString()}`;
}

export function useUrlState(): [State, Update] {
  const [state, setState] = useState(read);
  useEffect(() => {
    const follow = () => setState(read());
    addEventListener("hashchange", follow);
    return () => removeEventListener("hashchange", follow);
  }, []);
  const update = useCallback<Update>((edit, how) => {
    const target = href(read(), edit);
    if (target === (location.hash || "#")) return;
    history[how ? "replaceState" : "pushState"](null, "", target);
    setState(read());
  }, []);
  return [state, update];
}

/** `text` as a position in a list of `count`. Anyone can type a URL, so it may be none. */
export function indexIn(text: string | undefined, count: number): number | undefined {
  return text && /^\d+$/.test(text) && Number(text) < count ? Number(text) : undefined;
}

/** Likewise for `3.14.15`. */
export function indicesIn(text: string | undefined, count: number): number[] {
  return (text ?? "").split(".").flatMap((part) => indexIn(part, count) ?? []);
}

/** Likewise for `3-14`, which leaves out its end. */
export function rangeIn(text: string | undefined, count: number): Pair<number> | null {
  const [from, to] = (text ?? "").split("-").map((part) => indexIn(part, count + 1));
  return from !== undefined && to !== undefined && from < to ? [from, to] : null;
}
