import type { Name } from "./payload";

/** Which of `functions` have a name that contains `query` or matches it as a regular expression, in any letter case. */
export function search(functions: Name[], query: string | undefined): boolean[] | undefined {
  const text = query?.trim().toLowerCase();
  if (!query || !text) return undefined;
  let pattern: RegExp | undefined;
  try {
    pattern = new RegExp(query.trim(), "iu");
  } catch {
    // Many names, such as `operator[`, are not regular expressions.
  }
  return functions.map(({ name }) => name.toLowerCase().includes(text) || pattern?.test(name) === true);
}
