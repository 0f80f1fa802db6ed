import { usePage } from "../context";
import { BOTTLENECKS, slots } from "../data/breakdown";
import type { Findings, Part } from "../data/payload";
import { sum } from "../data/util";
import { percent, points, share } from "../format";
import { Note, Swatch } from "./basics";

/** `cycles` are in the order of `BOTTLENECKS`. */
export function TopDownBar({ cycles, large }: { cycles: number[]; large?: boolean }) {
  const total = sum(cycles);
  if (total <= 0) return null;
  const words = BOTTLENECKS.map(({ label }, kind) => `${label} ${percent(cycles[kind]!, total, 0)}`);
  return (
    <span class={large ? "topdown large" : "topdown"} role="img" aria-label={words.join(", ")} title={words.join("\n")}>
      {BOTTLENECKS.map(
        ({ key, colour }, kind) =>
          cycles[kind]! > total / 500 && (
            <i key={key} style={{ flexGrow: (100 * cycles[kind]!) / total, background: `var(${colour})` }}>
              {large && cycles[kind]! > 0.09 * total && percent(cycles[kind]!, total, 0)}
            </i>
          ),
      )}
    </span>
  );
}

/** The bar of a part, over a row for each of its pieces. */
export function TopDown({ findings, part }: { findings: Findings; part: Part }) {
  const figures = BOTTLENECKS.map(({ key }) => slots(findings, part, key));
  const [cycles] = part.cycles;
  const children = (key: string) => {
    const index = findings.topdown.findIndex((node) => node.key === key);
    const nodes = index % 3 === 0 ? findings.topdown.slice(index + 1, index + 3) : [];
    const notable = nodes.filter((node) => slots(findings, part, node.key)[0] >= cycles / 2000);
    return notable.map((node) => `${node.name} ${share(slots(findings, part, node.key), cycles)}`);
  };
  return (
    <>
      <TopDownBar large cycles={figures.map(([value]) => value)} />
      <table class="slots">
        <tbody>
          {BOTTLENECKS.map(({ key, label, colour, meaning }, kind) => (
            <tr key={key}>
              <th>
                <Swatch colour={colour} /> {label}
              </th>
              <td>{percent(figures[kind]![0], cycles)}</td>
              <td class="margin">{points(figures[kind]![1], cycles)}</td>
              <td class="meaning">
                {meaning}
                {children(key).length > 1 && <small>{children(key).join(", ")}</small>}
              </td>
            </tr>
          ))}
        </tbody>
      </table>
    </>
  );
}

/** Says that the graph's figures for a selection are not the graph's own. */
export function WeightedNote() {
  if (!usePage().costs.isFiltered) return null;
  return (
    <Note>
      <b>Approximate.</b> The model keeps these figures by function, not by time, so each function counts by its share
      in the selection.
    </Note>
  );
}
