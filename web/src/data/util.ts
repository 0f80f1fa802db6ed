/** `compute`, which runs once for each argument. */
export function cached<Value, Key = void>(compute: (key: Key) => Value): (key: Key) => Value {
  const known = new Map<Key, Value>();
  return (key) => entry(known, key, () => compute(key));
}

/** The value under `key`, which is made if there is none. */
export function entry<Key, Value>(map: Map<Key, Value>, key: Key, make: () => Value): Value {
  if (!map.has(key)) map.set(key, make());
  return map.get(key) as Value;
}

export function add<Key>(map: Map<Key, number>, key: Key, amount: number) {
  map.set(key, (map.get(key) ?? 0) + amount);
}

export function sum(values: ArrayLike<number>): number {
  let total = 0;
  for (let index = 0; index < values.length; index++) total += values[index]!;
  return total;
}

/** The largest value, or 0. Spreading a long list into `Math.max` would overflow the stack. */
export function largest(values: Iterable<number>): number {
  let most = 0;
  for (const value of values) if (value > most) most = value;
  return most;
}

/** The largest value but for a few spikes, or 0. */
export function nearlyLargest(values: number[]): number {
  const positive = values.filter((value) => value > 0).sort((first, second) => second - first);
  return positive[Math.floor(positive.length / 50)] ?? 0;
}

/** The sum of `values` for each of `count` groups. */
export function gather(values: Float64Array, groups: ArrayLike<number>, count: number): Float64Array {
  const sums = new Float64Array(count);
  for (let index = 0; index < values.length; index++) sums[groups[index]!]! += values[index]!;
  return sums;
}

/** The positions of the positive values, the largest first. */
export function ranked(values: ArrayLike<number>): number[] {
  const positions = upTo(values.length).filter((position) => values[position]! > 0);
  return positions.sort((first, second) => values[second]! - values[first]!);
}

/** The keys, that of the largest value first. */
export function rankedKeys<Key>(map: Map<Key, number>): Key[] {
  return [...map].sort((first, second) => second[1] - first[1]).map(([key]) => key);
}

export const upTo = (count: number) => Array.from({ length: count }, (_, index) => index);
export const fraction = (part: number, whole: number) => (whole > 0 ? part / whole : 0);
export const clamp = (value: number, low: number, high: number) => Math.max(low, Math.min(high, value));
