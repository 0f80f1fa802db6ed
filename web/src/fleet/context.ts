import { createContext } from "preact";
import { useContext } from "preact/hooks";
import type { Page } from "../context";

/** What every component of the fleet's page can see, with or without a profile. */
export interface Fleet extends Pick<Page, "state" | "update" | "colour"> {
  /** When the page was loaded or refreshed. Ranges such as the last hour end here. */
  now: number;
}

export const FleetContext = createContext<Fleet | null>(null);

export function useFleet(): Fleet {
  return useContext(FleetContext)!;
}
