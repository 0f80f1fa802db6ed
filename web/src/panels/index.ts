import type { Panel } from "../context";
import { causes } from "./causes";
import { changes } from "./changes";
import { details } from "./details";
import { flame } from "./flame";
import { functions } from "./functions";
import { gpu } from "./gpu";
import { hardware } from "./hardware";
import { heap } from "./heap";
import { regions } from "./regions";
import { source } from "./source";
import { sweep } from "./sweep";
import { system } from "./system";
import { timeline } from "./timeline";
import { verdict } from "./verdict";
import { worst } from "./worst";

/** The panels that each add to the verdict whatever `Summary` they have. */
const EVIDENCE: Panel[] = [
  system,
  gpu,
  regions,
  flame,
  functions,
  source,
  causes,
  heap,
  hardware,
  worst,
  timeline,
  details,
];

/** In the order of their tabs. The page opens on the first that appears. */
export const PANELS: Panel[] = [changes, sweep, verdict(EVIDENCE), ...EVIDENCE];
