/** A cost for each row of a tree: its own, and with its descendants'. */
export interface Measure {
  own: Float64Array;
  total: Float64Array;
}

/** A forest in preorder. The descendants of a row are the rows after it, up to its `end`. */
export class Tree {
  readonly size: number;
  /** -1 for a root. */
  readonly parent: Int32Array;
  readonly end: Int32Array;

  constructor(depths: Uint32Array) {
    const size = (this.size = depths.length);
    const parent = (this.parent = new Int32Array(size));
    const end = (this.end = new Int32Array(size).fill(size));
    for (let row = 0; row < size; row++) {
      let open = row - 1;
      for (; open >= 0 && depths[open]! >= depths[row]!; open = parent[open]!) end[open] = row;
      parent[row] = open;
    }
  }

  measure(own: Float64Array): Measure {
    const total = own.slice();
    for (let row = this.size - 1; row >= 0; row--) {
      const parent = this.parent[row]!;
      if (parent >= 0) total[parent]! += total[row]!;
    }
    return { own, total };
  }

  /** Visits the children of a row, or the roots for -1. */
  forChildren(row: number, visit: (child: number) => void) {
    const end = row < 0 ? this.size : this.end[row]!;
    for (let child = row + 1; child < end; child = this.end[child]!) visit(child);
  }

  /** The rows that pass `test` and have no ancestor that does. Their totals count each stack once. */
  outermost(test: (row: number) => boolean): number[] {
    const rows = [];
    for (let row = 0; row < this.size;) {
      if (test(row)) {
        rows.push(row);
        row = this.end[row]!;
      } else row++;
    }
    return rows;
  }

  /** For each group, the cost of the stacks that it is on, however often. A negative group is none. */
  totalsBy(total: Float64Array, groups: ArrayLike<number>, count: number): Float64Array {
    const [sums, openUntil] = [new Float64Array(count), new Int32Array(count)];
    for (let row = 0; row < this.size; row++) {
      const group = groups[row]!;
      if (group < 0 || row < openUntil[group]!) continue;
      sums[group]! += total[row]!;
      openUntil[group] = this.end[row]!;
    }
    return sums;
  }
}

/** A tree with one row for each stack of functions. */
export interface Stacks {
  tree: Tree;
  function: Uint32Array;
}
