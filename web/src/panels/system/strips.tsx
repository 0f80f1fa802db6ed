// What each core and link did over time, as stacked areas.

import { amount } from "../../format";
import { Legend } from "../../parts/basics";
import type { Activity, System } from "./data";

export const ACTIVITIES: { key: Activity; colour: string; label: string; hint: string }[] = [
  { key: "running", colour: "--retiring", label: "Running", hint: "On its own: instructions, caches and local RAM" },
  { key: "transfer", colour: "--memory", label: "Transfer", hint: "The bus and the memory work for it" },
  { key: "contention", colour: "--worse", label: "Contention", hint: "They work for another core" },
  { key: "waiting", colour: "--neutral", label: "Waiting", hint: "At a FIFO or a mailbox, in wfi or a system call" },
];
const BUSY = { colour: "--core", label: "Link busy" };

function Strip({ name, layers }: { name: string; layers: { colour: string; shares: number[] }[] }) {
  const columns = layers[0]!.shares.length;
  const outline = (count: number) => {
    const top = (column: number) => layers.slice(0, count).reduce((sum, { shares }) => sum + shares[column]!, 0);
    return `M0 1${Array.from({ length: columns }, (_, column) => `V${1 - top(column)}h1`).join("")}V1z`;
  };
  return (
    <>
      <span>{name}</span>
      <svg viewBox={`0 0 ${columns} 1`} preserveAspectRatio="none" role="img" aria-label={`${name} over time`}>
        {layers
          .map(({ colour }, index) => <path key={colour} d={outline(index + 1)} style={{ fill: `var(${colour})` }} />)
          .reverse()}
      </svg>
    </>
  );
}

export function Strips({ system: { cores, links, nanoseconds } }: { system: System }) {
  return (
    <>
      <Legend items={links.length > 0 ? [...ACTIVITIES, BUSY] : ACTIVITIES} />
      <div class="system-strips">
        {cores.map(({ name, program, timeline }) => (
          <Strip
            key={name}
            name={`${name}: ${program}`}
            layers={ACTIVITIES.map(({ key, colour }) => ({ colour, shares: timeline[key] }))}
          />
        ))}
        {links.map(({ name, timeline }, index) => (
          <Strip key={index} name={name} layers={[{ colour: BUSY.colour, shares: timeline.busy }]} />
        ))}
        <span />
        <div>
          {[0, 0.25, 0.5, 0.75, 1].map((part) => (
            <small key={part}>{amount(part * nanoseconds, "nanoseconds")}</small>
          ))}
        </div>
      </div>
    </>
  );
}
