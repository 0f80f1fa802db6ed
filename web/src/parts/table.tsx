import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { usePage } from "../context";
import { grouped } from "../format";
import { onKey } from "../hooks";

export interface TableColumn<Row> {
  title: string;
  hint?: string;
  cell: (row: Row) => ComponentChildren;
  /** Numbers sort the largest first, and text from A. */
  sortBy?: (row: Row) => number | string;
  /** The default is a number. "main" takes the room that is left. "minor" is hidden in a narrow window. */
  class?: "main" | "text" | "minor" | "text minor" | "margin" | "graphic" | "graphic minor";
}

interface Props<Row> {
  rows: Row[];
  columns: (TableColumn<Row> | false | undefined)[];
  /** The key under which the URL keeps the order. Without it the rows stay as they are. */
  sortKey?: string;
  /** The title of the column that the rows come sorted by. */
  sortedBy?: string;
  /** How many rows to show at first. */
  limit?: number;
  selected?: Row | undefined;
  onSelect?: (row: Row) => void;
  onOpen?: (row: Row) => void;
}

export function Table<Row>({ rows, sortKey, sortedBy, selected, onSelect, onOpen, ...props }: Props<Row>) {
  const { state, update } = usePage();
  const [limit, setLimit] = useState(props.limit ?? 100);
  const columns = props.columns.filter((column) => !!column);
  const order = (sortKey && state[sortKey]) ?? sortedBy;
  const isReversed = order?.startsWith("-") === true;
  const sorting = columns.find(({ title, sortBy }) => sortBy && title === order?.slice(Number(isReversed)));
  const sorted = sorting?.sortBy && order !== sortedBy ? sort(rows, sorting.sortBy, isReversed) : rows;
  const shown = sorted.slice(0, limit);
  const isAscending = rows.length > 0 && (typeof sorting?.sortBy?.(rows[0]!) === "string") !== isReversed;

  const keys = (event: KeyboardEvent, row: Row) => {
    const element = event.currentTarget as HTMLElement;
    const move = (to: Element | null) => {
      (to as HTMLElement | null)?.focus();
      (to as HTMLElement | null)?.click();
    };
    if (event.target !== element) return;
    onKey(event, {
      ArrowDown: () => move(element.nextElementSibling),
      ArrowUp: () => move(element.previousElementSibling),
      Enter: () => (onOpen ?? onSelect)?.(row),
    });
  };
  const stop = selected !== undefined && shown.includes(selected) ? selected : shown[0];

  return (
    <div class="table">
      <table>
        <thead>
          <tr>
            {columns.map((column, index) => (
              <th
                key={index}
                class={column.class}
                title={column.hint}
                aria-sort={column === sorting ? (isAscending ? "ascending" : "descending") : undefined}
              >
                {sortKey && column.sortBy ? (
                  <button
                    onClick={() => update({ [sortKey]: (column === sorting && !isReversed ? "-" : "") + column.title })}
                  >
                    {column.title}
                  </button>
                ) : (
                  column.title
                )}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {shown.map((row, position) => (
            <tr
              key={position}
              aria-current={row === selected || undefined}
              tabIndex={onSelect && (row === stop ? 0 : -1)}
              onClick={({ target }) => (target as Element).closest("a") ?? onSelect?.(row)}
              onDblClick={() => onOpen?.(row)}
              onKeyDown={(event) => keys(event, row)}
            >
              {columns.map((column, index) => (
                <td key={index} class={column.class}>
                  {column.cell(row)}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
      {sorted.length > limit && (
        <button class="more" onClick={() => setLimit(Math.max(50, limit * 3))}>
          Show more ({grouped(sorted.length - limit)} left)
        </button>
      )}
    </div>
  );
}

function sort<Row>(rows: Row[], by: (row: Row) => number | string, isReversed: boolean): Row[] {
  const keyed = rows.map((row) => ({ row, key: by(row) }));
  const sign = (typeof keyed[0]?.key === "string") === isReversed ? -1 : 1;
  keyed.sort((first, second) => (first.key === second.key ? 0 : first.key < second.key ? -sign : sign));
  return keyed.map(({ row }) => row);
}
