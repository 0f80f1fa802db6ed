// Drives a page in headless Chromium. crates/whyslow/tests/page/browser.rs makes the profiles and starts each script.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { test } from "node:test";
import { pathToFileURL } from "node:url";
import { launch } from "./chromium.js";

const { WHYSLOW, FOLDER } = process.env;
const ROW_HEIGHT = 21;
const PATIENCE = 60_000;

export const whyslow = (...words) =>
  execFileSync(WHYSLOW, words, { cwd: FOLDER, encoding: "utf8", stdio: "pipe", maxBuffer: Infinity });
export const json = (...words) => JSON.parse(whyslow(...words, "--json"));

let pages = 0;

/** The address of the page that a command writes. */
export function pageOf(...words) {
  const path = `${FOLDER}/${pages++}.html`;
  whyslow(...words, "--format", "html", "-o", path);
  return pathToFileURL(path).href;
}

/** Runs named checks in turn. Each gets a `View`, and fails on any error, dialog or request but one to `server`. */
export async function checks(all, server) {
  const isServed = (url) => server !== undefined && url.startsWith(`${server}/api/`);
  const browser = await launch();
  await test("the page", async (parent) => {
    for (const [name, check] of Object.entries(all)) {
      await parent.test(name, async () => {
        const page = await browser.newPage({ viewport: { width: 1280, height: 900 } });
        const faults = [];
        page.setDefaultTimeout(PATIENCE);
        page.on("pageerror", (error) => faults.push(error.stack));
        page.on("console", (message) => {
          if (message.type() === "error" && !isServed(message.location().url)) faults.push(message.text());
        });
        page.on("dialog", (dialog) => faults.push(`dialog ${dialog.message()}`) && dialog.dismiss());
        page.on("request", (request) => {
          if (!request.isNavigationRequest() && !isServed(request.url())) faults.push(`request ${request.url()}`);
        });
        await check(new View(page));
        await page.close();
        assert.deepEqual(faults, []);
      });
    }
  });
  await browser.close();
}

/** Every method that acts returns once the page has drawn the result. */
class View {
  constructor(page) {
    this.page = page;
  }

  async open(url, state = "") {
    await this.page.goto(`${url}#${state}`);
    await this.page.waitForSelector("main");
    await this.settle();
  }

  async settle() {
    do {
      await this.page.evaluate(
        () => new Promise((done) => requestAnimationFrame(() => setTimeout(() => requestAnimationFrame(done)))),
      );
    } while (await this.page.locator("[aria-busy=true]").count());
  }

  async click(selector) {
    await this.page.locator(selector).first().click();
    await this.settle();
  }

  async select(label, option) {
    await this.page.getByRole("combobox", { name: label, exact: true }).first().selectOption(option);
    await this.settle();
  }

  async press(...keys) {
    for (const key of keys) {
      await this.page.keyboard.press(key);
      await this.settle();
    }
  }

  async texts(selector) {
    return (await this.page.locator(selector).allInnerTexts()).map((text) => text.replace(/\s+/g, " ").trim());
  }

  async text(selector) {
    return (await this.texts(selector)).join(" ");
  }

  /** The cells under some headings, in the first table within `selector`. */
  columns(selector, ...headings) {
    return this.page.$eval(
      `${selector} table`,
      (table, headings) => {
        const [head, ...rows] = [...table.rows].map((row) =>
          [...row.cells].map((cell) => cell.textContent.replace(/\s+/g, " ").trim()),
        );
        return rows.map((row) => headings.map((heading) => row[head.indexOf(heading)]));
      },
      headings,
    );
  }

  /** A point of the first flame graph, from a share of its width and a row. */
  async frame(across, row) {
    const canvas = this.page.locator(".frame canvas").first();
    const position = { x: across * (await canvas.boundingBox()).width, y: (row + 0.1) * ROW_HEIGHT };
    const act = (action) => () => canvas[action]({ position }).then(() => this.settle());
    return {
      click: act("click"),
      tip: () => act("hover")().then(() => this.text(".tooltip")),
      colour: () => canvas.evaluate((it, { x, y }) => [...it.getContext("2d").getImageData(x, y, 1, 1).data], position),
    };
  }

  /** Calls `check` on each panel. */
  async forPanels(check) {
    for (const title of await this.texts("nav a")) {
      await this.click(`nav a:text-is("${title}")`);
      assert.equal(await this.text("nav [aria-current]"), title);
      await check(title);
    }
  }
}
