import { createContext, type FunctionComponent } from "preact";
import { useContext } from "preact/hooks";
import type { Costs } from "./data/costs";
import type { Changes, Reader, Unit } from "./data/payload";
import type { Profile } from "./data/profile";
import type { Selection } from "./data/timeline";
import type { State, Update } from "./state";

/** All that the file holds. */
export interface Contents {
  profiles: Profile[];
  changes: Changes | null;
  reader: Reader;
  /** The name of the metric to open on. */
  metric: string;
}

/** What every component can see. */
export interface Page {
  contents: Contents;
  /** The one in view, of two that are compared. */
  profile: Profile;
  /** Its costs within `selection`. */
  costs: Costs;
  selection: Selection;
  metric: number;
  unit: Unit;
  state: State;
  update: Update;
  /** The value of a custom property in the present theme, for canvases. */
  colour: (property: string) => string;
}

/** A tab of the page. */
export interface Panel {
  id: string;
  title: string;
  /** Whether there is anything to show. */
  appears(profile: Profile, contents: Contents): boolean;
  View: FunctionComponent;
  /** A card for the verdict. */
  Summary?: FunctionComponent;
  /** The timeline's strip is left out above it. */
  withoutStrip?: boolean;
  /** So is the choice of a metric. */
  withoutMetric?: boolean;
}

export const PageContext = createContext<Page | null>(null);

export function usePage(): Page {
  return useContext(PageContext)!;
}
