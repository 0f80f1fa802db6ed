import type { ComponentChildren } from "preact";
import { type Panel, usePage } from "../../context";
import { amount, baseName, counted, grouped, percent } from "../../format";
import { Card, Link, Note, PlaceLink, Prose } from "../../parts/basics";
import { Table, type TableColumn } from "../../parts/table";
import type { Core, Place, System } from "./data";
import { ACTIVITIES, Strips } from "./strips";

export const system: Panel = {
  id: "system",
  title: "System",
  appears: ({ sections }) => sections.system !== null,
  View,
  Summary: () => <Overview aside={<Link to={{ tab: "system" }}>Cores, links and channels</Link>} />,
  withoutStrip: true,
};

function useSystem(): System {
  return usePage().profile.sections.system!;
}

function Line({ place }: { place: Place }) {
  const { profile } = usePage();
  const { line, file } = profile.locations;
  if (place.file === null || place.line === null) return <>{place.function}</>;
  const location = line.findIndex((number, at) => number === place.line && profile.path(file[at]!) === place.file);
  return (
    <>
      {location < 0 ? `${baseName(place.file)}:${place.line}` : <PlaceLink location={location} />} in {place.function}
    </>
  );
}

function Overview({ aside }: { aside?: ComponentChildren }) {
  const system = useSystem();
  const { nanoseconds, stop, cores, advice, rerun } = system;
  return (
    <Card title={`${counted(cores.length, "core")} for ${amount(nanoseconds, "nanoseconds")}`} aside={aside}>
      {stop && <Note warning>{stop}</Note>}
      {cores.map(({ name, waits_for, waits_at }) => {
        const place = waits_at?.find(({ line }) => line !== null) ?? waits_at?.[0];
        return (
          waits_for && (
            <p key={name}>
              <b>{name}</b> waits for <Prose text={waits_for} />
              {place && ", at "}
              {place && <Line place={place} />}
            </p>
          )
        );
      })}
      <Strips system={system} />
      {advice.map((text) => (
        <p key={text}>
          <Prose text={text} />
        </p>
      ))}
      {rerun && <pre>{rerun}</pre>}
    </Card>
  );
}

function View() {
  const { nanoseconds, cores, links, channels, false_sharing } = useSystem();
  const { profile } = usePage();
  const ofRun = (part: number) => percent(part, nanoseconds);
  const shares = ACTIVITIES.map(({ key, label, hint }): TableColumn<Core> => ({
    title: label,
    hint,
    cell: (core) => percent(core[`${key}_cycles`], Math.max(core.cycles, (nanoseconds * core.clock_hz) / 1e9)),
  }));
  const metrics = ["contention_cycles", "waiting_cycles", "coherence_misses"];
  const byFunction = metrics
    .filter((metric) => profile.metric(metric) !== undefined)
    .map((metric) => (
      <Link key={metric} to={{ tab: "functions", metric }}>
        {metric}{" "}
      </Link>
    ));
  return (
    <>
      <Overview />
      <Card title="Cores" aside={<>By function: {byFunction}</>}>
        <Table
          rows={cores}
          columns={[
            { title: "Core", class: "text", cell: ({ name }) => name },
            ...shares,
            { title: "Cycles", cell: ({ cycles }) => grouped(cycles) },
            { title: "", class: "main", cell: (it) => `${it.program} on ${it.machine}, ${amount(it.clock_hz)}Hz` },
          ]}
        />
      </Card>
      {links.length > 0 && (
        <Card title="Links">
          <Table
            rows={links}
            columns={[
              { title: "Busy", cell: ({ busy_nanoseconds }) => ofRun(busy_nanoseconds) },
              { title: "Transfers", cell: ({ transfers }) => grouped(transfers) },
              { title: "Mean wait", cell: (it) => amount(it.contention_nanoseconds / it.transfers, "nanoseconds") },
              { title: "Link", class: "main", cell: ({ name }) => name },
            ]}
          />
        </Card>
      )}
      {channels.length > 0 && (
        <Card title="Channels">
          <Table
            rows={channels}
            columns={[
              { title: "Words", cell: ({ words }) => grouped(words) },
              { title: "Most held", cell: ({ most_held, depth }) => `${most_held} of ${depth}` },
              { title: "Writer waits", cell: ({ full_nanoseconds }) => ofRun(full_nanoseconds) },
              { title: "Reader waits", cell: ({ empty_nanoseconds }) => ofRun(empty_nanoseconds) },
              { title: "Channel", class: "main", cell: ({ name, kind }) => `${name} (${kind})` },
            ]}
          />
        </Card>
      )}
      {false_sharing.map(({ address, cycles, sharers }, index) => (
        <Card key={index} title={`False sharing at ${address}`} aside={counted(cycles, "cycle")}>
          <Table
            rows={sharers}
            columns={[
              { title: "Misses", cell: ({ misses }) => grouped(misses) },
              { title: "Cycles", cell: ({ cycles }) => grouped(cycles) },
              { title: "Variable", class: "text", cell: ({ variable }) => <code>{variable}</code> },
              { title: "Core", class: "text", cell: ({ core, writes }) => `${core} ${writes ? "writes" : "reads"}` },
              { title: "Line", class: "main", cell: ({ place }) => <Line place={place} /> },
            ]}
          />
        </Card>
      ))}
    </>
  );
}
