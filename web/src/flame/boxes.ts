// The boxes of a flame graph. Each finds its children when it is first wide enough to show them.

import type { Measure, Stacks } from "../data/tree";

export interface Shape {
  stacks: Stacks;
  width: Measure;
  /** Children are callers, not callees. */
  isInverted: boolean;
  /** The function at the root, with all its calls merged. */
  focus?: number | undefined;
  /** Other costs that will be added up. An inverted graph skips the stacks that have none of these, nor a width. */
  others?: Measure[];
}

export class Box {
  width = 0;
  /** The stacks that end in this box's function. */
  private readonly cursors: number[] = [];
  /** The stacks whose costs it stands for. */
  private readonly origins: number[];
  private found: Box[] | undefined;

  private constructor(
    private readonly shape: Shape,
    readonly parent: Box | undefined,
    /** -1 for the box of the whole profile. */
    readonly id: number,
  ) {
    this.origins = shape.isInverted ? [] : this.cursors;
  }

  static root(shape: Shape): Box {
    const { stacks, focus, isInverted, width, others = [] } = shape;
    const root = new Box(shape, undefined, focus ?? -1);
    const measures = [width, ...others];
    const add = (stack: number) => root.add(stack, stack);
    if (focus !== undefined) stacks.tree.outermost((stack) => stacks.function[stack] === focus).forEach(add);
    else if (!isInverted) stacks.tree.forChildren(-1, add);
    else {
      const isCounted = new Uint8Array(stacks.tree.size);
      for (const { own } of new Set(measures)) {
        for (let stack = 0; stack < own.length; stack++) if (own[stack]) isCounted[stack] = 1;
      }
      for (let stack = 0; stack < isCounted.length; stack++) if (isCounted[stack]) add(stack);
    }
    return root;
  }

  private add(cursor: number, origin: number) {
    this.cursors.push(cursor);
    if (this.shape.isInverted) this.origins.push(origin);
    this.width += this.column(this.shape.width)[origin]!;
  }

  private column({ own, total }: Measure): Float64Array {
    return this.shape.isInverted && this.shape.focus === undefined ? own : total;
  }

  /** The part of `measure` that the box spans. */
  total(measure: Measure): number {
    const column = this.column(measure);
    return this.origins.reduce((sum, stack) => sum + column[stack]!, 0);
  }

  /** The part of that which is spent in its own function. It has no meaning in an inverted graph. */
  own({ own }: Measure): number | undefined {
    if (this.shape.isInverted || this.id < 0) return undefined;
    return this.cursors.reduce((sum, stack) => sum + own[stack]!, 0);
  }

  /** A test of whether a box of this graph, or any below it, is of a function that `matches`. */
  finder(matches: boolean[]): (box: Box) => boolean {
    const { stacks, isInverted, width } = this.shape;
    const [{ size, parent }, widths] = [stacks.tree, this.column(width)];
    const leads = new Uint8Array(size);
    for (let step = 0; step < size; step++) {
      const stack = isInverted ? step : size - 1 - step;
      if (matches[stacks.function[stack]!] && width.total[stack]) leads[stack] = 1;
      if (parent[stack]! < 0) continue;
      if (isInverted) leads[stack]! |= leads[parent[stack]!]!;
      else leads[parent[stack]!]! |= leads[stack]!;
    }
    return ({ cursors, origins }) => cursors.some((stack, member) => leads[stack] && widths[origins[member]!]);
  }

  /** The widest first. */
  children(): Box[] {
    if (this.found) return this.found;
    const { stacks, isInverted } = this.shape;
    const boxes = new Map<number, Box>();
    const place = (cursor: number, origin: number) => {
      const id = stacks.function[cursor]!;
      let box = boxes.get(id);
      if (!box) boxes.set(id, (box = new Box(this.shape, this, id)));
      box.add(cursor, origin);
    };
    this.cursors.forEach((cursor, member) => {
      if (this.id < 0) place(cursor, cursor);
      else if (!isInverted) stacks.tree.forChildren(cursor, (child) => place(child, child));
      else if (stacks.tree.parent[cursor]! >= 0) place(stacks.tree.parent[cursor]!, this.origins[member]!);
    });
    const found = [...boxes.values()].filter((box) => box.width > 0);
    return (this.found = found.sort((first, second) => second.width - first.width || first.id - second.id));
  }

  /** From the root to this box. */
  lineage(): Box[] {
    const boxes: Box[] = [this];
    for (let box = this.parent; box; box = box.parent) boxes.push(box);
    return boxes.reverse();
  }
}

/** The box at the end of a path of functions, or the last one on the way that exists. */
export function descend(box: Box, path: number[]): Box {
  for (const id of path) {
    const child = box.children().find((child) => child.id === id);
    if (!child) break;
    box = child;
  }
  return box;
}
