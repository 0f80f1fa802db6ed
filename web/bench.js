// The browser's half of bench/page.py. Prints its timings, in seconds, as JSON.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { pathToFileURL } from "node:url";
import { launch } from "./tests/chromium.js";

const [whyslow, profile, exported, peer] = process.argv.slice(2);
const ROW_HEIGHT = 21;
const PATIENCE_SECONDS = 60;
const browser = await launch();
const newPage = () => browser.newPage({ viewport: { width: 1440, height: 900 } });

/** Until the frame after the one that shows a change has begun. */
const painted = () => new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)));

async function opening(address, isReady) {
  const page = await newPage();
  const start = performance.now();
  await page.goto(await address(), { waitUntil: "commit" });
  await page.waitForFunction(isReady, undefined, { timeout: 1000 * PATIENCE_SECONDS });
  await page.evaluate(painted);
  return [(performance.now() - start) / 1000, page];
}

const hasFlameGraph = () => document.querySelector(".frame canvas")?.clientHeight > 0;

let server;
const [view, served] = await opening(async () => {
  server = spawn(whyslow, ["view", "--no-open", profile], { stdio: ["ignore", "pipe", "ignore"] });
  return String((await once(server.stdout, "data"))[0]).trim();
}, hasFlameGraph);
server.kill();
await served.close();
const [file, page] = await opening(() => `${pathToFileURL(exported)}#tab=flame`, hasFlameGraph);

/** From a click or a key to the painted result. */
const respond = (event) =>
  page.evaluate(async ({ key, across, y }) => {
    const canvas = document.querySelector(".frame canvas");
    const [{ left, top, width }, before] = [canvas.getBoundingClientRect(), location.hash];
    const point = { clientX: left + across * width, clientY: top + y };
    const start = performance.now();
    canvas.dispatchEvent(key ? new KeyboardEvent("keydown", { key, bubbles: true }) : new MouseEvent("click", point));
    await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
    if (location.hash === before) throw new Error("nothing happened");
    return (performance.now() - start) / 1000;
  }, event);

/** Into the widest frame of ever deeper rows, and out again each time. */
async function zooms() {
  const seconds = [];
  for (const row of [1, 2, 3, 4, 6, 8]) {
    seconds.push(await respond({ across: 0.001, y: (row + 0.5) * ROW_HEIGHT }), await respond({ key: "Escape" }));
  }
  return seconds;
}

const timings = { view, file, zooms: await zooms(), invert: await respond({ key: "i" }) };
for (const row of [1, 2]) {
  timings.zooms.push(await respond({ across: 0.001, y: (row + 0.5) * ROW_HEIGHT }), await respond({ key: "Escape" }));
}
await page.close();
if (peer) {
  const isLoaded = () => document.title.includes(" - speedscope") && document.querySelectorAll("canvas").length > 1;
  // Null if it crashes or takes too long.
  [timings.peer] = await opening(() => peer, isLoaded).catch(() => [null]);
}
await browser.close();
console.log(JSON.stringify(timings));
