// What crates/report/src/worst.rs writes.

export interface WorstCases {
  unit: string;
  idle: number;
  functions: Series[];
  interrupts: Series[];
  masked: Series[];
}

export interface Figures {
  min: number;
  median: number;
  p99: number;
  max: number;
  slowest: { at: number; core?: string; from?: string };
  /** The width of a bar, and the counts from `min` on. */
  bars: [number, number[]];
}

/** It has no figures if none ended. */
export interface Series extends Partial<Figures> {
  name: string;
  detail: string;
  count: number;
  elapsed?: Figures;
  preempted: number;
  caveats: string[];
}
