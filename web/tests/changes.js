// main calls sort 600, gone 300 and same 100; then a clone of sort 200, fresh 500 and same 100.
import assert from "node:assert/strict";
import { checks, pageOf } from "./browser.js";

const url = pageOf("diff", "old", "new");

await checks({
  async "the table pairs functions, the largest change first"(view) {
    await view.open(url);
    assert.equal(await view.text(".headline"), "The change in cycles is −20.0%: the new run is 1.25× as fast.");
    assert.deepEqual(await view.columns("main", "Function", "Old self", "New self", "Change", "With callees"), [
      ["fresh new a.c", "0", "500", "+500", "+500"],
      ["sort a.c", "600", "200", "−400", "−400"],
      ["gone gone a.c", "300", "0", "−300", "−300"],
      ["main a.c", "0", "0", "0", "−200"],
    ]);
  },

  async "the flame graph is red where it grew and blue where it shrank"(view) {
    await view.open(url);
    const [sort, fresh] = [await view.frame(0.2, 2), await view.frame(0.6, 2)];
    assert.equal(await sort.tip(), "sort Old 600 New 200 Change −400 · −66.7%");
    const isRed = ([red, , blue]) => red > blue;
    assert.deepEqual([isRed(await sort.colour()), isRed(await fresh.colour())], [false, true]);
    await view.click("text=Side by side");
    assert.match(await (await view.frame(0.7, 2)).tip(), /^gone/);
  },

  async "a frame links to its function, on the side that has it"(view) {
    await view.open(url);
    await (await view.frame(0.2, 2)).click();
    await view.click(".status a:text-is('Callers and callees')");
    assert.match(await view.text(".neighbourhood"), /^sort.part.0 .*Self 25.0% · 200/);
    await view.open(url);
    await (await view.frame(0.8, 2)).click();
    await view.press("f");
    assert.match(await view.text(".neighbourhood"), /^gone .*Self 30.0% · 300/);
  },

  async "each side can be read alone, and switching keeps the function"(view) {
    await view.open(url);
    await view.click("td a:text-is('sort')");
    assert.match(await view.text(".neighbourhood"), /^sort.part.0 .*Self 25.0% · 200/);
    await view.press("o");
    assert.match(await view.text(".neighbourhood"), /^sort .*Self 60.0% · 600/);
  },
});
