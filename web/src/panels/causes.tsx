import { type Panel, usePage } from "../context";
import { cost, interaction, members, predict, speedup } from "../data/breakdown";
import type { Findings, Part } from "../data/payload";
import { fraction, largest, upTo } from "../data/util";
import { amount, capitalised, percent, points, share, times } from "../format";
import { Bar, Card, Facts, Legend, Note, Prose } from "../parts/basics";
import { Table } from "../parts/table";
import { WeightedNote } from "../parts/topdown";
import { indexIn } from "../state";

export const causes: Panel = {
  id: "causes",
  title: "What if",
  appears: ({ findings }) => findings !== null && findings.sets.length > 0,
  View: Causes,
};

const FUNCTIONS_TO_PICK = 100;

interface Props {
  findings: Findings;
  /** Of the run or of one function. */
  part: Part;
  /** Of the whole run or selection, which every share is of. */
  cycles: number;
  /** The ticked causes. */
  set: number;
  tick: (set: number) => void;
}

function Causes() {
  const { profile, costs, state, update } = usePage();
  const findings = profile.findings!;
  const scope = [indexIn(state.scope, profile.functions.length)].find((id) => profile.parts.has(id ?? -1));
  const keys = findings.categories.map(({ key }) => key);
  const ticked = state.without?.split(".") ?? [];
  const props: Props = {
    findings,
    part: costs.breakdown(scope)!,
    cycles: costs.breakdown(undefined)!.cycles[0],
    set: keys.reduce((set, key, cause) => (ticked.includes(key) ? set | (1 << cause) : set), 0),
    tick: (set) => update({ without: keys.filter((_, cause) => (set >> cause) & 1).join(".") }, "replace"),
  };
  const hottest = [...profile.parts].sort(([, first], [, second]) => second.cycles[0] - first.cycles[0]);
  const picker = (
    <label class="field">
      In
      <select value={scope ?? ""} onChange={({ currentTarget }) => update({ scope: currentTarget.value })}>
        <option value="">every function</option>
        {hottest
          .filter(([id], rank) => rank < FUNCTIONS_TO_PICK || id === scope)
          .map(([id]) => (
            <option key={id} value={id}>
              {profile.shortName(id).slice(0, 60)}
            </option>
          ))}
      </select>
    </label>
  );
  return (
    <div class="columns even">
      <Card title="What if these delays were gone?" aside={picker}>
        <Outcome {...props} scope={scope} />
        <Ticks {...props} />
        <Facts
          facts={members(props.set)
            .map((cause) => findings.categories[cause]!)
            .map(({ key, remedy }) => [`For ${key}`, <Prose key={key} text={remedy} />])}
        />
        <WeightedNote />
      </Card>
      <div class="stack">
        <Card title="How the causes interact" aside="In percent of the cycles">
          <Matrix {...props} />
          {scope === undefined &&
            !costs.isFiltered &&
            findings.interplay.map((sentence) => (
              <p key={sentence} class="remark">
                {sentence}
              </p>
            ))}
        </Card>
        {findings.units.length > 0 && (
          <Card title="Work that could run at half speed for free" aside="Of the whole run">
            <Table
              rows={findings.units}
              columns={[
                { title: "Unit", class: "main", cell: ([name]) => name },
                { title: "Operations", cell: ([, part]) => percent(part, 1, 0) },
                { title: "", class: "graphic", cell: ([, part]) => <Bar value={part} whole={1} colour="--accent" /> },
              ]}
            />
          </Card>
        )}
      </div>
    </div>
  );
}

function Outcome({ findings, part, cycles, set, scope }: Props & { scope: number | undefined }) {
  const { profile, costs } = usePage();
  const prediction = predict(findings, part, set);
  const [saving, margin] = prediction.saving;
  const keys = (set: number) => members(set).map((cause) => findings.categories[cause]!.key);
  const { clock } = profile.overview;
  const length = (cycles: number) =>
    clock ? amount((1e9 * cycles) / clock, "nanoseconds") : `${amount(cycles)} cycles`;
  const ratio = (saving: number) => times(speedup(saving, cycles));
  const place = scope === undefined ? "" : `@${profile.shortName(scope)}`;
  const ideal = keys(set)
    .map((key) => key + place)
    .join(",");
  const hedge = prediction.isEvaluated ? (costs.isFiltered && set ? "about " : "") : "at least ";
  return (
    <div class="outcome" role="status">
      <p class="prediction">
        {hedge}
        <b>{ratio(saving)}</b> as fast
        {margin > 0 && prediction.isEvaluated && (
          <small>
            {ratio(saving - margin)} to {ratio(saving + margin)} (95%)
          </small>
        )}
      </p>
      <Bar value={cycles - saving} behind={cycles} whole={cycles} colour="--accent" />
      <p>
        {set === 0
          ? `The ${costs.isFiltered ? "selection" : "run"} takes ${length(cycles)}. Tick causes to see what removing them would buy.`
          : `Saves ${hedge}${share(prediction.saving, cycles)}, from ${length(cycles)} to ${length(cycles - saving)}.`}
      </p>
      {!prediction.isEvaluated && (
        <Note>
          <b>A lower bound.</b> The model did not evaluate this set
          {prediction.subset > 0 && `, so this is the saving of ${keys(prediction.subset).join(" and ")}`}.{" "}
          {prediction.guess !== undefined && `Adding up its pairs suggests roughly ${ratio(prediction.guess)}. `}
          <Prose text="`whyslow run --all-subsets` evaluates every set." />
        </Note>
      )}
      {set > 0 && (
        <Note>
          To profile the program as if so:{" "}
          <code>whyslow run --ideal {/^[\w,@.:]+$/.test(ideal) ? ideal : `'${ideal.replaceAll("'", "'\\''")}'`}</code>
        </Note>
      )}
    </div>
  );
}

function Ticks({ findings, part, cycles, set, tick }: Props) {
  const alone = (cause: number) => cost(findings, part, 1 << cause) ?? [0, 0];
  const known = upTo(findings.categories.length).filter((cause) => findings.sets.includes(1 << cause));
  known.sort((first, second) => alone(second)[0] - alone(first)[0]);
  const most = largest(known.map((cause) => alone(cause)[0]));
  return (
    <div class="ticks">
      {known.map((cause) => {
        const { key, name, meaning, hardware } = findings.categories[cause]!;
        const [isTicked, [saving, margin]] = [((set >> cause) & 1) === 1, alone(cause)];
        return (
          <label key={key}>
            <input type="checkbox" value={key} checked={isTicked} onChange={() => tick(set ^ (1 << cause))} />
            <span>
              <b>{capitalised(name)}</b> <code>{key}</code> {hardware && <small>hardware</small>}
            </span>
            <span class="figure">
              {percent(saving, cycles)} <small>{points(margin, cycles)}</small>
            </span>
            <Bar value={saving} whole={most} />
            <small class="meaning">{meaning}</small>
          </label>
        );
      })}
    </div>
  );
}

function Matrix({ findings, part, cycles, set, tick }: Props) {
  const { categories } = findings;
  const figure = (row: number, column: number) =>
    row === column ? cost(findings, part, 1 << row) : interaction(findings, part, row, column);
  const all = upTo(categories.length);
  const most = largest(all.flatMap((row) => all.map((column) => Math.abs(figure(row, column)?.[0] ?? 0))));
  const cell = (row: number, column: number) => {
    const found = figure(row, column);
    if (!found || column > row) return null;
    const [value, pair] = [found[0], (1 << row) | (1 << column)];
    const size = 100 * fraction(Math.abs(value), cycles);
    const isClear = row === column || (size >= 0.05 && Math.abs(value) > found[1]);
    const colour = row === column ? "--heat" : value > 0 ? "--parallel" : "--better";
    const strength = isClear ? 8 + 72 * Math.sqrt(fraction(Math.abs(value), most)) : 0;
    const names = members(pair).map((cause) => `the ${categories[cause]!.name}`);
    const title = `${capitalised(names.join(" with "))}: ${share(found, cycles)}`;
    return (
      <button
        style={{ background: `color-mix(in srgb, var(${colour}) ${strength}%, var(--sunken))` }}
        title={title}
        aria-label={title}
        aria-pressed={(set & pair) === pair}
        onClick={() => tick(set === pair ? 0 : pair)}
      >
        {isClear ? (value < 0 ? "−" : row === column ? "" : "+") + size.toFixed(1) : "·"}
        {isClear && <small>{points(found[1], cycles)}</small>}
      </button>
    );
  };
  return (
    <>
      <table class="matrix">
        <tbody>
          {categories.map(({ key, name }, row) => (
            <tr key={key}>
              <th scope="row" title={name}>
                {key}
              </th>
              {all.map((column) => (
                <td key={column}>{cell(row, column)}</td>
              ))}
            </tr>
          ))}
          <tr>
            <td />
            {categories.map(({ key, name }) => (
              <th key={key} scope="col" title={name}>
                {key}
              </th>
            ))}
          </tr>
        </tbody>
      </table>
      <Legend
        items={[
          { colour: "--heat", label: "One cause alone" },
          { colour: "--parallel", label: "Parallel: this much more goes with both" },
          { colour: "--better", label: "Serial: this much goes with either" },
        ]}
      />
      <Note>A dot is too small to tell from zero. Click a cell to tick its causes.</Note>
    </>
  );
}
