// Requests to the server that the page came from.

import { useEffect, useState } from "preact/hooks";
import type { Pair, Unit } from "../data/payload";

export interface Status {
  first: number | null;
  last: number | null;
  bytes: number;
  /** When this arrived. */
  now: number;
}

export interface StoredMetric {
  metric: string;
  unit: Unit;
  kind: string;
  gauge: boolean;
}

export interface Series {
  labels: Record<string, string>;
  points: Pair<number>[];
}

export type Parameters = Record<string, string | number | undefined>;

/** It keeps the page's path, for a proxy's sake, and drops any password in its address, which `fetch` refuses. */
export function address(route: string, parameters: Parameters = {}): string {
  const url = new URL(`api/v1/${route}`, location.origin + location.pathname);
  for (const [name, value] of Object.entries(parameters))
    if (value !== undefined) url.searchParams.set(name, String(value));
  return url.href;
}

/** Throws the server's own words if it refuses. */
export async function request(url: string, options: RequestInit): Promise<Response> {
  const response = await fetch(url, options).catch(() => {
    throw new Error("The server does not answer. Is `whyslow fleet serve` still running?");
  });
  if (response.ok) return response;
  throw new Error((await response.text()).trim() || `The server answered with HTTP ${response.status}.`);
}

export const json = <T>(response: Response) => response.json() as Promise<T>;

export const readStatus = async (response: Response): Promise<Status> => ({
  ...(await json<Status>(response)),
  now: Date.now(),
});

export interface Fetched<T> {
  /** While it is loading, this is still the last request's. */
  value?: T;
  error?: string;
  isLoading: boolean;
}

/** Asks again when an argument changes, and abandons the last request. A `body` is posted. */
export function useFetched<T>(
  url: string | undefined,
  read: (response: Response) => Promise<T>,
  turn: number,
  body?: string,
): Fetched<T> {
  const key = JSON.stringify([url, turn, body]);
  const [answer, setAnswer] = useState<{ key?: string; value?: T; error?: string }>({});
  useEffect(() => {
    if (url === undefined) return undefined;
    const controller = new AbortController();
    const { signal } = controller;
    request(url, { signal, body, method: body === undefined ? "GET" : "POST" })
      .then(read)
      .then(
        (value) => signal.aborted || setAnswer({ key, value }),
        (error: unknown) => signal.aborted || setAnswer({ key, error: (error as Error).message }),
      );
    return () => controller.abort();
  }, [key, url, read, body]);
  if (url === undefined) return { isLoading: false };
  return answer.key === key ? { ...answer, isLoading: false } : { value: answer.value, isLoading: true };
}
