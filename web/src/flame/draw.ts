// Lays boxes out in rows, and paints them.

import type { Box } from "./boxes";

export const ROW_HEIGHT = 21;
/** A canvas has a largest size, and zooming reaches the rest. */
export const MOST_ROWS = 128;
const ANCESTORS = 3;
const THINNEST = 2;
const PADDING = 5;

export interface Placed {
  box: Box;
  x: number;
  width: number;
  /** It stands for all the siblings from this one on, which are too thin to draw. */
  isRest?: boolean;
  /** Where those of them are that hold what is searched for. */
  marks?: number[];
}

export interface Look {
  /** A custom property. */
  colour: string;
  /** From 0 to 1. */
  strength: number;
}

export interface Style {
  label: (box: Box) => string;
  look: (box: Box) => Look;
  /** By function, if there is a search. */
  matches: boolean[] | undefined;
  colour: (property: string) => string;
}

/** The root and the nearest ancestors of `zoom`, then `zoom` itself, then its descendants. */
export function layOut(zoom: Box, width: number, holdsMatch?: (box: Box) => boolean): Placed[][] {
  const lineage = zoom.lineage().filter((_, index, all) => index === 0 || index >= all.length - 1 - ANCESTORS);
  const rows: Placed[][] = lineage.map((box) => [{ box, x: 0, width }]);
  const scale = width / zoom.width;
  while (rows.length < MOST_ROWS) {
    const row: Placed[] = [];
    for (const parent of rows.at(-1)!) {
      let { x } = parent;
      let rest: Placed | undefined;
      for (const box of parent.isRest ? [] : parent.box.children()) {
        const placed = { box, x, width: box.width * scale };
        x += placed.width;
        if (placed.width >= THINNEST) {
          row.push(placed);
          continue;
        }
        rest ??= { ...placed, width: 0, isRest: true };
        rest.width += placed.width;
        if (holdsMatch?.(box)) (rest.marks ??= []).push(Math.min(Math.floor(placed.x), width - THINNEST));
      }
      if (rest && (rest.width >= 1 || rest.marks)) row.push(rest);
    }
    if (row.length === 0) break;
    rows.push(row);
  }
  return rows;
}

export function paint(context: CanvasRenderingContext2D, rows: Placed[][], zoom: Box, style: Style) {
  const { colour, matches } = style;
  const zoomRow = rows.findIndex((row) => row[0]?.box === zoom);
  const fill = (property: string, alpha: number) => {
    context.fillStyle = colour(property);
    context.globalAlpha = alpha;
  };
  context.font = `12px ${colour("--sans")}`;
  context.textBaseline = "middle";
  rows.forEach((row, depth) => {
    const y = depth * ROW_HEIGHT;
    for (const placed of row) {
      const { box, isRest } = placed;
      const x = Math.round(placed.x);
      const width = Math.max(1, Math.round(placed.x + placed.width) - x - 1);
      const isMatch = !isRest && matches?.[box.id] === true;
      const isFaint = !isMatch && (depth < zoomRow || matches !== undefined);
      if (isRest) fill("--neutral", 0.4);
      else if (isMatch) fill("--match", 1);
      else {
        const look = style.look(box);
        fill(look.colour, look.strength * (isFaint ? 0.3 : 1));
      }
      if (width < 8) context.fillRect(x, y, width, ROW_HEIGHT - 1);
      else {
        context.beginPath();
        context.roundRect(x, y, width, ROW_HEIGHT - 1, 2.5);
        context.fill();
      }
      if (width < 28 || isRest) continue;
      fill(isMatch ? "--on-match" : "--text", isFaint ? 0.65 : 1);
      context.fillText(fit(context, style.label(box), width - 2 * PADDING), x + PADDING, y + ROW_HEIGHT / 2);
    }
    fill("--match", 1);
    for (const x of new Set(row.flatMap(({ marks }) => marks ?? []))) context.fillRect(x, y, THINNEST, ROW_HEIGHT - 1);
  });
}

/** The end of a name says the most, so its scopes go first. */
export function fit(context: CanvasRenderingContext2D, name: string, room: number): string {
  const widthOf = (text: string) => context.measureText(text).width;
  if (widthOf(name) <= room) return name;
  const unscoped = name.replace(/^.*(::|\/)(?=.{4})/, "");
  const width = widthOf(unscoped);
  if (width <= room) return unscoped;
  let length = Math.floor((unscoped.length * room) / width);
  while (length > 0 && widthOf(`${unscoped.slice(0, length)}…`) > room) length--;
  return length < 2 ? "" : `${unscoped.slice(0, length)}…`;
}
