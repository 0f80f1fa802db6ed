// What crates/report/src/page writes, and how it is unpacked. The Rust side documents each field.

import type { Gpu } from "../panels/gpu/data";
import type { System } from "../panels/system/data";
import type { Sweep } from "../panels/sweep/data";
import type { Custom } from "../panels/hardware";
import type { Datum } from "../panels/heap";
import type { Region } from "../panels/regions";
import type { WorstCases } from "./worst";

export interface Column {
  offset: number;
  length: number;
  steps: boolean;
}

export type Pair<T> = [T, T];
/** A value, and the half-width of its 95% interval. */
export type Figure = Pair<number>;
export type Unit = "count" | "nanoseconds" | "bytes";

export interface Payload {
  metric: string;
  profiles: Data[];
  changes: Changes | null;
}

export interface Data {
  overview: Overview;
  code: Code;
  tree: {
    nodes: Record<"depth" | "location", Column> & { stack: Column | null; costs: Column[] };
    stacks: Record<"depth" | "function" | "inlined", Column>;
  };
  timeline: TimelineData | null;
  findings: Findings | null;
  sources: Source[] | null;
  sections: Sections;
}

/** The data of panels that only some sources fill. */
export interface Sections {
  gpu: Gpu | null;
  system: System | null;
  sweep: Sweep | null;
  custom: Custom | null;
  worst: WorstCases | null;
  regions: Region[];
  data: Datum[];
}

export interface Overview {
  title: string;
  metrics: Metric[];
  warnings: string[];
  facts: Pair<string>[];
  details: Pair<string>[];
  clock: number;
}

export interface Metric {
  name: string;
  kind: "counted" | "modelled" | "estimated" | "measured";
  unit: Unit;
  description: string;
  total: string;
  rate: string | null;
  margin: number;
  margins: Pair<number>[];
}

export interface Name {
  name: string;
  short?: string;
}

export interface Code {
  functions: (Name & { module: number; file: number; mark?: string; calls?: number })[];
  locations: Record<"function" | "file" | "line" | "instruction", Column> & { criticality: Column[] | null };
  instructions: Record<"high" | "low" | "gap", Column> & { text: string[] };
  calls: Record<"location" | "callee" | "count", Column>;
  paths: Record<number, string>;
}

export interface Source {
  file: number;
  excerpts: [first: number, lines: string[]][];
  note: string | null;
}

export interface TimelineData {
  axis: "cycles" | "instructions" | "nanoseconds";
  resolution: "nodes" | "frames" | "sampled";
  origin: number;
  span: Pair<number>;
  step: number;
  lanes: string[];
  metrics: number[];
  entries: Record<"slice" | "lane" | "node", Column> & { weights: Column[] };
  tracks: { name: string; description: string; accumulates: boolean; times: Column; values: Column }[];
}

export interface Findings {
  sampling: string;
  fixes: Fix[];
  remarks: string[];
  interplay: string[];
  categories: { key: string; name: string; meaning: string; remedy: string; hardware: boolean }[];
  topdown: { key: string; name: string; meaning: string }[];
  sets: number[];
  whole: Part;
  functions: [number, Part][];
  units: [string, number][];
}

export interface Fix {
  title: string;
  category: number;
  location: number;
  extent: "instruction" | "line" | "function";
  caller: number | null;
  leading: boolean;
  saving: Figure;
  together: [number, Figure] | null;
  why: string;
  remedy: string;
}

export interface Part {
  cycles: Figure;
  topdown: Figure[];
  costs: Figure[];
  interactions: number[];
}

export interface Changes {
  warnings: string[];
  functions: (Name & { was: string | null; origin: string; mark: string })[];
  pairing: Pair<Column>;
  metrics: ChangedMetric[];
}

export interface ChangedMetric {
  name: string;
  totals: Pair<number>;
  margin: number;
  own: Pair<Column>;
  total: Pair<Column>;
  margins: Column;
  stacks: { depth: Column; function: Column; costs: Pair<Column> };
}

/** Decodes columns. */
export class Reader {
  constructor(private readonly bytes: Uint8Array) {}

  numbers(column: Column): Float64Array {
    return this.fill(new Float64Array(column.length), column);
  }

  indices(column: Column): Uint32Array {
    return this.fill(new Uint32Array(column.length), column);
  }

  private fill<T extends Float64Array | Uint32Array>(values: T, { offset, length, steps }: Column): T {
    const bytes = this.bytes;
    let previous = 0;
    for (let row = 0; row < length; row++) {
      let byte = bytes[offset++]!;
      let value = byte & 127;
      // Shifts would cut the value to 32 bits.
      for (let scale = 128; byte > 127; scale *= 128) {
        byte = bytes[offset++]!;
        value += (byte & 127) * scale;
      }
      values[row] = steps ? (previous += value & 1 ? -(value + 1) / 2 : value / 2) : value;
    }
    return values;
  }
}

export async function unpack(base64: string): Promise<[Payload, Reader]> {
  const text = atob(base64);
  const packed = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) packed[index] = text.charCodeAt(index);
  const stream = new Response(packed).body!.pipeThrough(new DecompressionStream("gzip"));
  return parse(await new Response(stream).arrayBuffer());
}

export function parse(unpacked: ArrayBuffer): [Payload, Reader] {
  const bytes = new Uint8Array(unpacked);
  const end = bytes.indexOf(0);
  return [JSON.parse(new TextDecoder().decode(bytes.subarray(0, end))) as Payload, new Reader(bytes.subarray(end + 1))];
}
