import { execSync } from "node:child_process";
import { chromium } from "playwright-core";

/** Starts the browser that $CHROMIUM names, or else the `chromium` on the PATH. */
export function launch() {
  const executablePath = process.env.CHROMIUM ?? execSync("command -v chromium", { encoding: "utf8" }).trim();
  return chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"], timeout: 300_000 });
}
