// What crates/report/src/system/json.rs writes. docs/system.md explains each key.

export interface Place {
  function: string;
  file: string | null;
  line: number | null;
}

export type Activity = "running" | "transfer" | "contention" | "waiting";

export type Core = Record<`${Activity}_cycles`, number> & {
  name: string;
  machine: string;
  clock_hz: number;
  program: string;
  cycles: number;
  waits_for: string | null;
  waits_at: Place[] | null;
  timeline: Record<Activity, number[]>;
};

export interface Link {
  name: string;
  transfers: number;
  busy_nanoseconds: number;
  contention_nanoseconds: number;
  timeline: { busy: number[] };
}

export interface Channel {
  name: string;
  kind: string;
  depth: number;
  words: number;
  most_held: number;
  full_nanoseconds: number;
  empty_nanoseconds: number;
}

export interface Sharer {
  core: string;
  variable: string;
  place: Place;
  writes: boolean;
  misses: number;
  cycles: number;
}

export interface System {
  nanoseconds: number;
  cores: Core[];
  links: Link[];
  channels: Channel[];
  false_sharing: { address: string; cycles: number; sharers: Sharer[] }[];
  advice: string[];
  stop: string | null;
  rerun: string | null;
}
