import type { ComponentChildren } from "preact";
import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { usePage } from "../context";
import { onKey, prepare, useKeys, useSize } from "../hooks";
import { Note, type Point, Tooltip } from "../parts/basics";
import { type Edit, indicesIn } from "../state";
import { type Box, descend } from "./boxes";
import { layOut, MOST_ROWS, paint, type Placed, ROW_HEIGHT, type Style } from "./draw";

export interface FlameProps extends Omit<Style, "colour"> {
  root: Box;
  /** The key under which the URL keeps the zoom. */
  zoomKey: string;
  tooltip: (box: Box) => ComponentChildren;
  /** The line above the graph, on the box that has the cursor. */
  status: (box: Box) => ComponentChildren;
  /** Where each key leads from a box. */
  links?: (box: Box) => Record<string, Edit>;
}

export function FlameGraph({ root, zoomKey, label, look, matches, tooltip, status, links }: FlameProps) {
  const { state, update, colour } = usePage();
  const [frame, width] = useSize<HTMLDivElement>();
  const canvas = useRef<HTMLCanvasElement>(null);
  const path = state[zoomKey];
  const zoom = useMemo(() => descend(root, indicesIn(path, Infinity)), [root, path]);
  const holdsMatch = useMemo(() => matches && root.finder(matches), [root, matches]);
  const rows = useMemo(
    () => (width > 0 && zoom.width > 0 ? layOut(zoom, width, holdsMatch) : []),
    [zoom, width, holdsMatch],
  );
  const height = rows.length * ROW_HEIGHT;
  useLayoutEffect(() => {
    paint(prepare(canvas.current!, width, height), rows, zoom, { label, look, matches, colour });
  }, [rows, zoom, width, height, label, look, matches, colour]);

  const [pointer, setPointer] = useState<(Point & { x: number; y: number }) | undefined>(undefined);
  const [picked, pick] = useState<Box | undefined>(undefined);
  const hit = (x: number, y: number) => {
    const depth = Math.floor(y / ROW_HEIGHT);
    const placed = rows[depth]?.find((placed) => x >= placed.x && x < placed.x + placed.width);
    return placed && { ...placed, depth };
  };
  const find = (box: Box | undefined) => {
    const isIt = (placed: Placed) => placed.box === box && !placed.isRest;
    const depth = rows.findIndex((row) => row.some(isIt));
    return depth < 0 ? undefined : { ...rows[depth]!.find(isIt)!, depth };
  };
  const [hovered, cursor] = [pointer && hit(pointer.x, pointer.y), find(picked) ?? find(zoom)];

  const zoomTo = (box: Box | undefined) => {
    if (!box) return;
    pick(box);
    const ids = box.lineage().map(({ id }) => id);
    update({ [zoomKey]: ids.slice(1).join(".") });
    if (frame.current!.getBoundingClientRect().top < 0) frame.current!.parentElement!.scrollIntoView();
  };
  const move = (to: Placed | undefined) => to && !to.isRest && pick(to.box);
  const keys = (event: KeyboardEvent) => {
    if (!cursor) return;
    const row = rows[cursor.depth]!.filter(({ isRest }) => !isRest);
    const position = row.findIndex(({ box }) => box === cursor.box);
    onKey(event, {
      ArrowDown: () => move(hit(cursor.x + 0.01, (cursor.depth + 1) * ROW_HEIGHT)),
      ArrowUp: () => move(hit(cursor.x + cursor.width / 2, (cursor.depth - 1) * ROW_HEIGHT)),
      ArrowLeft: () => move(row[position - 1]),
      ArrowRight: () => move(row[position + 1]),
      Enter: () => zoomTo(cursor.box),
    });
  };
  const shortcuts = Object.entries((cursor && links?.(cursor.box)) ?? {});
  useKeys({
    ...Object.fromEntries(shortcuts.map(([key, edit]) => [key, () => update(edit)])),
    Backspace: () => zoomTo(zoom.parent),
    Escape: zoom === root ? undefined : () => zoomTo(root),
  });
  const outline = ({ x, width, depth }: Placed & { depth: number }) => {
    return { left: x, width: Math.max(2, width - 1), top: depth * ROW_HEIGHT, height: ROW_HEIGHT - 1 };
  };

  return (
    <div class="flame">
      <div class="status" aria-live="polite">
        {cursor && status(cursor.box)}
        {zoom !== root && <button onClick={() => zoomTo(root)}>Reset zoom</button>}
      </div>
      <div ref={frame} class="frame">
        <canvas
          ref={canvas}
          style={{ height }}
          tabIndex={0}
          role="application"
          aria-label="Flame graph. The arrow keys move, and Enter zooms."
          onKeyDown={keys}
          onMouseMove={({ offsetX: x, offsetY: y, clientX, clientY }) => setPointer({ x, y, clientX, clientY })}
          onMouseLeave={() => setPointer(undefined)}
          onClick={({ offsetX, offsetY }) => {
            const placed = hit(offsetX, offsetY);
            setPointer(undefined);
            zoomTo(placed?.isRest ? placed.box.parent : placed?.box);
          }}
        />
        {cursor && <i class="outline cursor" style={outline(cursor)} />}
        {hovered && <i class="outline" style={outline(hovered)} />}
      </div>
      {hovered && pointer && (
        <Tooltip at={pointer}>
          {hovered.isRest
            ? `Frames too thin to draw${hovered.marks ? ", with matches in or below them" : ""}. Click to zoom in.`
            : tooltip(hovered.box)}
        </Tooltip>
      )}
      {root.width === 0 && <Note>Nothing was counted here.</Note>}
      {rows.length === MOST_ROWS && <Note>The stacks go deeper. Zoom to a frame in the last row to see more.</Note>}
    </div>
  );
}
