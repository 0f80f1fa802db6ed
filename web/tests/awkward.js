import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { checks, pageOf } from "./browser.js";

const MARKUP = process.argv[2];
const markup = pageOf("export", "markup");
const KEYS = "metric side colour invert focus zoom search fn at sort range lanes window without scope show paint path";

const staysText = (view) => async (title) => {
  assert.equal(await view.page.locator("img, script").count(), 2, title);
  assert.doesNotMatch(await view.text("body"), /NaN|undefined|Infinity/, title);
};

await checks({
  async "markup in any string stays text"(view) {
    await view.open(markup);
    await view.forPanels(async (title) => {
      await staysText(view)(title);
      // A legend has only the short name, with its brackets emptied.
      assert((await view.text("main")).includes(title === "Flame graph" ? "</script><…>" : MARKUP), title);
    });
    await view.open(markup, "tab=source");
    assert.deepEqual(await view.texts(".ran .text"), [MARKUP, MARKUP]);
    await view.open(pageOf("diff", "markup", "markup"));
    await staysText(view)("Changes");
    await view.open(pageOf("export"));
    await view.forPanels(staysText(view));
  },

  async "the browser would refuse markup even from a bug"(view) {
    await view.open(markup);
    view.page.removeAllListeners("console");
    await assert.rejects(
      view.page.$eval("main", (main) => (main.innerHTML = "<b>")),
      /TrustedHTML/,
    );
  },

  async "units show, and a total keeps all its digits"(view) {
    await view.open(markup);
    assert.deepEqual(await view.texts(".tile .value"), ["1.50 s", "4612 PB"]);
    await view.open(markup, "tab=details");
    assert.match(await view.text("main"), /heap 4,611,686,018,427,387,905 bytes counted/);
  },

  async "an empty profile says so"(view) {
    await view.open(pageOf("export", "empty"));
    assert.equal(await view.text(".headline"), "No cycles were counted.");
    await view.forPanels(staysText(view));
  },

  async "a stack of 100,000 frames can be read either way"(view) {
    const url = pageOf("export", "deep");
    await view.open(url, "tab=functions");
    assert.deepEqual(await view.columns("main", "Self", "Total"), [
      ["50.0%", "100.0%"],
      ["50.0%", "100.0%"],
    ]);
    for (const state of ["tab=flame", "tab=flame&invert=1"]) {
      await view.open(url, state);
      assert.match(await view.text("main"), /The stacks go deeper/);
    }
  },

  async "nonsense in the address is ignored"(view) {
    for (const value of ["-1", "99999999999.5", "7-3", "__proto__", "(%"]) {
      await view.open(markup, KEYS.replace(/(\w+) ?/g, `$1=${value}&`));
      await view.forPanels(staysText(view));
    }
  },

  async "a damaged page says what to do"(view) {
    const file = new URL(pageOf("export"));
    writeFileSync(file, readFileSync(file, "utf8").replace(/(octet-stream">.{40}).{40}/, "$1"));
    await view.page.goto(file.href);
    await view.page.waitForSelector("text=Export it again");
  },
});
