// What crates/report/src/page/gpu.rs writes. The Rust side documents each field.

export interface Place {
  kernel: number;
  location: number;
  instruction: string;
}

export interface Row extends Place {
  cells: [text: string, value: number | null][];
  heat: number;
  values: string;
}

export interface Distribution {
  description: string;
  rows: string;
  columns: string;
  bins: [kernel: number, location: number, row: number, column: number, count: number][];
}

export interface Injection extends Place {
  number: number;
  victim: string;
  fault: string;
  outcome: string;
  evidence: string;
}

export interface Gpu {
  headline: string | null;
  superlative: string;
  columns: [heading: string, meaning: string][];
  launches: [kernel: number, profiled: number, all: number][];
  labels: Record<number, string>;
  kernels: Row[];
  lines: Row[];
  instructions: Row[];
  distributions: Distribution[];
  uncounted: [place: Place, reason: string, executions: number | null][];
  outcomes: [name: string, runs: number, interval: [number, number] | null][];
  injections: Injection[];
  timing_headings: string[];
  timings: [kernel: number, cells: string[]][];
}

/** Whether a place lies in the chosen kernel or line. */
export type Scope = (place: Pick<Place, "kernel" | "location">) => boolean;
