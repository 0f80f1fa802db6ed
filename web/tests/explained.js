// examples/together.c, with the usual pairs of causes evaluated and with all sets.
import assert from "node:assert/strict";
import { checks, json, pageOf, whyslow } from "./browser.js";

const [url, found] = [pageOf("export", "pairs.whyslow"), json("explain", "pairs.whyslow")];
const speedup = ({ cycles, cost_of_sets }, set) => `${(cycles / (cycles - cost_of_sets[set])).toPrecision(3)}×`;

await checks({
  async "the verdict has the fixes of explain, each linked to its line"(view) {
    await view.open(url);
    const titles = [...whyslow("explain", "pairs.whyslow").matchAll(/^\d\. (.*)/gm)].map(([, title]) => title);
    assert(titles.length > 0);
    assert.deepEqual(await view.texts(".fix h3"), titles);
    const slots = await view.text(".slots");
    const shares = { Retiring: found.topdown.retiring, Core: found.topdown_level2.core_bound };
    for (const [name, share] of Object.entries(shares)) {
      assert(slots.includes(`${name} ${(100 * share).toFixed(1)}%`), slots);
    }
    assert.match(await view.text(".tile[aria-current]"), /^cycles estimated \S+ ±[\d.]+%/);

    const code = await view.text(".fix >> nth=0 >> .code");
    await view.click(".fix h3 a");
    assert((await view.text("[aria-label=Source] .chosen")).includes(`${found.fixes[0].line} ${code}`));
    assert.match(await view.text(".figures"), /critical .* local slack .* global slack/);
  },

  async "ticked causes give the evaluated saving, or else a bound"(view) {
    await view.open(url, "tab=causes");
    await view.click("input[value=dmiss]");
    assert((await view.text(".prediction")).startsWith(`${speedup(found, "dmiss")} as fast`));
    await view.click("input[value=lgalu]");
    assert((await view.text(".prediction")).startsWith(`${speedup(found, "dmiss+lgalu")} as fast`));
    await view.click("input[value=dl1]");
    const [, bound] = (await view.text(".prediction")).match(/^at least ([\d.]+)×/);

    const all = json("explain", "all.whyslow");
    assert(Number(bound) <= parseFloat(speedup(all, "dl1+dmiss+lgalu")));
    await view.open(pageOf("export", "all.whyslow"), "tab=causes&without=dl1.dmiss.lgalu");
    assert((await view.text(".prediction")).startsWith(`${speedup(all, "dl1+dmiss+lgalu")} as fast`));
  },

  async "the matrix has the interaction costs"(view) {
    await view.open(url, "tab=causes");
    const keys = Object.keys(found.cost).sort();
    const [pair, cycles] = Object.entries(found.icost).sort((a, b) => Math.abs(b[1]) - Math.abs(a[1]))[0];
    const [column, row] = pair.split("+").map((key) => keys.indexOf(key));
    const cell = `.matrix tr >> nth=${row} >> td >> nth=${column}`;
    assert.equal(
      parseFloat((await view.text(cell)).replace("−", "-")),
      Number(((100 * cycles) / found.cycles).toFixed(1)),
    );
    await view.click(cell);
    assert((await view.text(".prediction")).startsWith(speedup(found, pair)));
  },

  async "each colouring paints the graph its own way"(view) {
    await view.open(url, "tab=flame");
    assert.deepEqual(await view.texts("[aria-label=Colour] button"), ["Bottleneck", "Function", "Module", "IPC"]);
    const colours = new Set();
    for (let turn = 0; turn < 4; turn++) {
      colours.add(String(await (await view.frame(0.5, 2)).colour()));
      await view.press("c");
    }
    assert.equal(colours.size, 4);
  },

  async "a selection marks what it can only approximate"(view) {
    await view.open(url, "range=0-1");
    assert.match(await view.text("main"), /≈ Estimated.*Approximate/);
    await view.click("nav :text-is('What if')");
    assert.match(await view.text("main"), /Approximate/);
  },

  async "no panel is wider than a narrow window"(view) {
    await view.page.setViewportSize({ width: 400, height: 800 });
    await view.open(url);
    await view.forPanels(async (title) => {
      assert((await view.page.evaluate(() => document.documentElement.scrollWidth)) <= 400, title);
    });
  },
});
