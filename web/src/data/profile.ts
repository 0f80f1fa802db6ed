import { baseName } from "../format";
import { framesOf } from "./narrow";
import type { Code, Data, Findings, Metric, Overview, Part, Reader, Sections, Source } from "./payload";
import { Timeline } from "./timeline";
import { type Stacks, Tree } from "./tree";
import { cached } from "./util";

function ownRows(count: number): Uint32Array {
  const rows = new Uint32Array(count);
  for (let row = 0; row < count; row++) rows[row] = row;
  return rows;
}

/** One profile. What the first screen does not need is decoded when it is asked for. */
export class Profile {
  readonly overview: Overview;
  readonly metrics: Metric[];
  readonly functions: Code["functions"];
  readonly findings: Findings | null;
  readonly sections: Sections;
  /** By file, or null if source was left out. */
  readonly sources: Map<number, Source> | null;
  readonly timeline: Timeline | null;
  readonly stacks: Stacks & { inlined: Uint32Array };
  readonly locations: Record<"function" | "file" | "line" | "instruction", Uint32Array>;
  readonly disassembly: string[];
  /** The graph's breakdown of each function that has one. */
  readonly parts: Map<number, Part>;
  readonly stackOfNode: Uint32Array;
  readonly hasLines: boolean;
  readonly hasAssembly: boolean;

  constructor(
    private readonly data: Data,
    private readonly reader: Reader,
  ) {
    const { stacks, nodes } = data.tree;
    const { locations } = data.code;
    this.overview = data.overview;
    this.metrics = data.overview.metrics;
    this.functions = data.code.functions;
    this.findings = data.findings;
    this.sections = data.sections;
    this.sources = data.sources && new Map(data.sources.map((source) => [source.file, source]));
    this.timeline = data.timeline && new Timeline(data.timeline, reader);
    this.stacks = {
      tree: new Tree(reader.indices(stacks.depth)),
      function: reader.indices(stacks.function),
      inlined: reader.indices(stacks.inlined),
    };
    this.locations = {
      function: reader.indices(locations.function),
      file: reader.indices(locations.file),
      line: reader.indices(locations.line),
      instruction: reader.indices(locations.instruction),
    };
    this.disassembly = data.code.instructions.text;
    this.parts = new Map(data.findings?.functions);
    this.stackOfNode = nodes.stack ? reader.indices(nodes.stack) : ownRows(nodes.depth.length);
    this.hasLines = this.locations.line.some((line) => line > 0);
    this.hasAssembly = this.disassembly.some((text) => text !== "");
  }

  readonly nodes = cached(() => new Tree(this.reader.indices(this.data.tree.nodes.depth)));
  readonly frames = cached((): Int32Array => framesOf(this));
  readonly locationOfNode = cached(() => this.reader.indices(this.data.tree.nodes.location));
  readonly selfCosts = cached((metric: number) => this.reader.numbers(this.data.tree.nodes.costs[metric]!));
  readonly margins = cached((metric: number) => new Map(this.metrics[metric]!.margins));
  /** By location: executions, critical ones, local slack and global slack. */
  readonly criticality = cached(() => this.data.code.locations.criticality?.map((it) => this.reader.numbers(it)));

  readonly instructions = cached(() => {
    const { high, low, gap } = this.data.code.instructions;
    return { high: this.reader.indices(high), low: this.reader.indices(low), gap: this.reader.indices(gap) };
  });

  readonly calls = cached(() => {
    const { location, callee, count } = this.data.code.calls;
    const { reader } = this;
    return { location: reader.indices(location), callee: reader.indices(callee), count: reader.numbers(count) };
  });

  /** By stack, the function whose breakdown covers it. The graph may count inlined code as part of its host. */
  readonly owners = cached(() => {
    const { tree, function: functions, inlined } = this.stacks;
    const countsInlined = [...this.parts.keys()].some((id) => this.functions[id]!.mark === "inlined");
    const owners = functions.slice();
    for (let stack = 0; stack < tree.size; stack++) {
      const isOwn = !inlined[stack] || (countsInlined && this.parts.has(functions[stack]!));
      if (!isOwn && tree.parent[stack]! >= 0) owners[stack] = owners[tree.parent[stack]!]!;
    }
    return owners;
  });

  metric(name: string | undefined): number | undefined {
    const index = this.metrics.findIndex((metric) => metric.name === name);
    return index < 0 ? undefined : index;
  }

  get defaultMetric(): number {
    return this.metric("cycles") ?? 0;
  }

  path(id: number): string {
    return this.data.code.paths[id] ?? "";
  }

  shortName(id: number): string {
    const { name, short } = this.functions[id]!;
    return short ?? name;
  }

  moduleName(id: number): string {
    return baseName(this.path(this.functions[id]!.module));
  }

  address(instruction: number): string {
    const { high, low } = this.instructions();
    return ((BigInt(high[instruction]!) << 32n) + BigInt(low[instruction]!)).toString(16);
  }

  /** `graph.c:17`, or else `libz.so+0x4f0`. */
  place(location: number): string {
    const { file, line, instruction, function: functions } = this.locations;
    if (line[location]) return `${baseName(this.path(file[location]!))}:${line[location]}`;
    const module = this.moduleName(functions[location]!);
    return `${module && `${module}+`}0x${this.address(instruction[location]!)}`;
  }

  sourceLine(file: number, line: number): string | undefined {
    const excerpt = this.sources?.get(file)?.excerpts.findLast(([first]) => first <= line);
    return excerpt?.[1][line - excerpt[0]];
  }

  /** The text of a location's line, or else of its instruction. */
  codeAt(location: number): { text: string; path: string } {
    const { file, line, instruction } = this.locations;
    const text = this.sourceLine(file[location]!, line[location]!)?.trim();
    if (text !== undefined) return { text, path: this.path(file[location]!) };
    return { text: this.disassembly[instruction[location]!]!, path: "" };
  }
}
