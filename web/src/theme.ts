import { useEffect, useMemo, useState } from "preact/hooks";
import { cached } from "./data/util";

const PREFERS_DARK = matchMedia("(prefers-color-scheme: dark)");

/** The theme in force, and the value of a custom property in it. */
export function useTheme(chosen: string | undefined) {
  const [prefersDark, setPrefersDark] = useState(PREFERS_DARK.matches);
  useEffect(() => {
    PREFERS_DARK.onchange = ({ matches }) => setPrefersDark(matches);
  }, []);
  const theme = chosen === "dark" || (chosen !== "light" && prefersDark) ? "dark" : "light";
  const colour = useMemo(() => {
    // Canvases read their colours before any effect of this component would run.
    const root = document.documentElement;
    root.dataset.theme = theme;
    return cached((property: string) => getComputedStyle(root).getPropertyValue(property));
  }, [theme]);
  return [theme, colour] as const;
}
