// Edits a selector such as `{service="api", zone!="b"}`. The server is what parses it.

const QUOTED = /"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|`[^`]*`/.source;
const MATCHER = new RegExp(`(${QUOTED}|[^\\s{},=!~"']+)\\s*(?:=~|!~|!=|=)\\s*(?:${QUOTED}|[^\\s{},]+)`, "g");

const spelt = (name: string) => (/^[a-z_]\w*$/i.test(name) ? name : JSON.stringify(name));
export const equality = (name: string, value: string) => `${spelt(name)}=${JSON.stringify(value)}`;

function others(selector: string, name: string): string[] {
  const isOther = ([, found]: string[]) => found !== name && found !== JSON.stringify(name);
  return [...selector.matchAll(MATCHER)].filter(isOther).map(([matcher]) => matcher);
}

/** With nothing said of `name`. */
export const without = (selector: string, name: string) => `{${others(selector, name).join(", ")}}`;

/** With `name` held to `value`, whatever was said of it. */
export const narrowed = (selector: string, name: string, value: string) =>
  `{${[...others(selector, name), equality(name, value)].join(", ")}}`;
