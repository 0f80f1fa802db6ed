// main 50 -> walk 100 -> walk 400 -> square (inlined) 300, and main -> memcpy 150.
import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { checks, json, pageOf } from "./browser.js";

const url = pageOf("export");
const STATUS = ".status :is(.name, .figure)";

await checks({
  async "it opens on the verdict, with only the panels that have data"(view) {
    await view.open(url);
    assert.deepEqual(await view.texts("nav a"), ["Verdict", "Flame graph", "Functions", "Source", "Details"]);
    assert.equal(await view.text(".headline"), "ns::walk(…) accounts for 50% of cycles.");
    assert.equal(await view.text(".tile[aria-current]"), "cycles modelled 1.00k 500 µs at 2.00 MHz");
    assert.equal(await view.text(".warning"), "Warning: mind the gap");
  },

  async "the table has the report's numbers, and sorts"(view) {
    const { functions, totals } = json("report");
    for (const metric of Object.keys(totals)) {
      await view.open(url, `tab=functions&metric=${metric}`);
      const share = (cost) => (cost ? `${((100 * cost) / totals[metric]).toFixed(1)}%` : "0%");
      const expected = functions.filter(({ total }) => total[metric]);
      assert.deepEqual(
        (await view.columns("main", "Self", "Total")).sort(),
        expected.map(({ self, total }) => [share(self[metric]), share(total[metric])]).sort(),
      );
    }
    await view.open(url, "tab=functions");
    const order = async () => (await view.columns("main", "Function")).join(" ");
    await view.click("th :text-is('Total')");
    assert.equal(await order(), "main ns::walk(…) square inlined memcpy");
    await view.click("th :text-is('Total')");
    assert.equal(await order(), "memcpy square inlined ns::walk(…) main");
    await view.click("th :text-is('Function')");
    assert.equal(await order(), "main memcpy ns::walk(…) square inlined");
  },

  async "callers and callees count a recursive stack once"(view) {
    await view.open(url, "tab=functions");
    const rows = () => view.texts(".neighbourhood tbody tr");
    assert.deepEqual(await rows(), ["main 1 80.0%", "ns::walk(…) 6 70.0%", "ns::walk(…) 6 70.0%", "square 30.0%"]);
    await view.page.focus("tr[aria-current]");
    await view.press("ArrowDown", "ArrowDown");
    assert.deepEqual([await view.text(".neighbourhood h2"), await rows()], ["memcpy", ["main 3 15.0%"]]);
  },

  async "the flame graph zooms, and the address keeps the zoom"(view) {
    await view.open(url, "tab=flame");
    assert.match(await (await view.frame(0.9, 2)).tip(), /^memcpy .*Total 15.0%/);
    assert.match(await (await view.frame(0.1, 3)).tip(), /^ns::walk\(Tree\*\) .*Total 70.0% · 700 Self 40.0%/);
    await (await view.frame(0.1, 3)).click();
    await view.page.reload();
    await view.page.waitForSelector(".status .name");
    assert.equal(await view.text(STATUS), "ns::walk(…) 70.0% · 700 cycles");
    assert.match(await (await view.frame(0.42, 4)).tip(), /^square/);
    assert.equal(await (await view.frame(0.44, 4)).tip(), "");
    await view.page.goBack();
    await view.settle();
    assert.match(await (await view.frame(0.9, 2)).tip(), /^memcpy/);
  },

  async "its widths follow the metric, and it inverts"(view) {
    await view.open(url, "tab=flame");
    await view.page.selectOption(".tabs select", "l1d_misses");
    assert.match(await (await view.frame(0.1, 2)).tip(), /^memcpy .*Total 85.0%/);
    await view.open(url, "tab=flame&invert=1");
    const tips = [];
    for (const [across, row] of [
      [0.1, 1],
      [0.1, 2],
      [0.45, 2],
      [0.6, 1],
    ]) {
      tips.push((await (await view.frame(across, row)).tip()).replace(/ tree.*Width| ·.*/g, ""));
    }
    assert.deepEqual(tips, ["ns::walk(Tree*) 50.0%", "ns::walk(Tree*) 40.0%", "main 10.0%", "square 30.0%"]);
  },

  async "keys search and move through it"(view) {
    await view.open(url);
    await view.press("2", "/", ..."WALK|sq", "Enter");
    assert.equal(await view.text(".matched"), "2 functions, 80.0% with callees");
    const [match, other] = [await view.frame(0.5, 2), await view.frame(0.9, 2)];
    assert.deepEqual([(await match.colour())[3], (await other.colour())[3] < 128], [255, true]);
    await view.page.focus(".frame canvas");
    await view.press("ArrowDown", "ArrowDown", "ArrowRight", "Enter");
    assert.equal(await view.text(STATUS), "memcpy 15.0% · 150 cycles");
    await view.press("Backspace");
    assert.equal(await view.text(STATUS), "main 100.0% · 1.00k cycles");
    await view.press("ArrowDown", "s");
    assert.match(await view.text(".chips"), /^Hottest tree.c:3 50.0%/);
  },

  async "a search marks frames too thin to draw"(view) {
    writeFileSync(`${process.env.FOLDER}/thin`, "main;wide 1000000\nmain;thin;needle 1\nmain;wide;straw 1\n");
    const thin = pageOf("export", "thin");
    for (const [state, row, isMarked] of [
      ["search=needle", 2, true],
      ["search=straw", 2, false],
      ["search=thin&invert=1", 1, true],
    ]) {
      await view.open(thin, `tab=flame&${state}`);
      assert.equal((await (await view.frame(0.9995, row)).colour())[3] === 255, isMarked, state);
    }
  },

  async "source and assembly are tied together"(view) {
    await view.open(url, "tab=source");
    const [source, assembly] = ["[aria-label=Source]", "[aria-label=Assembly]"];
    assert.deepEqual(await view.texts(`${source} .ran`), [
      "50.0% 3 3 statement_3();",
      "70.0% 12 statement_12(); → ns::walk(…)",
      "30.0% 13 statement_13(); → square",
    ]);
    await view.click(`${source} .ran:has-text("statement_13") .gutter`);
    assert.equal(await view.text(`${assembly} .chosen`), "30.0% 208 op_208");
    await view.click(`${source} a:text-is("square")`);
    assert.match(await view.text("main"), /square.h:2 .*If it has moved, give --source-dir/);
    await view.open(pageOf("export", "--no-source"), "tab=source");
    assert.doesNotMatch(await view.text("main"), /statement/);
    assert.match(await view.text("main"), /op_200.*made with --no-source/);
  },

  async "the theme follows the system until one is chosen"(view) {
    const isDark = () => view.page.evaluate(() => getComputedStyle(document.body).backgroundColor.match(/\d+/)[0] < 64);
    await view.open(url, "tab=flame");
    const light = await (await view.frame(0.5, 2)).colour();
    await view.page.emulateMedia({ colorScheme: "dark" });
    await view.settle();
    assert(await isDark());
    assert.notDeepEqual(await (await view.frame(0.5, 2)).colour(), light);
    await view.press("t");
    assert(!(await isDark()));
  },
});
