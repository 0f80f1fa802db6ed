// The sweeps are those of crates/whyslow/tests/sweep/results.rs.
import assert from "node:assert/strict";
import { checks, json, pageOf } from "./browser.js";

const [page, single] = [pageOf("export"), pageOf("export", "single")];
const { sweep } = json("report");
const cycles = (index) => sweep.points[index].totals.cycles;
const grouped = (count) => count.toLocaleString("en-US");
const centres = (view, selector) =>
  view.page.$$eval(selector, (dots) => dots.map((dot) => [dot.cx.baseVal.value, dot.cy.baseVal.value]));

await checks({
  async "it opens on the ranking, and lists what failed"(view) {
    await view.open(page);
    assert.match(await view.text(".headline"), /^The best of 12 points .* l1d.size matters most.$/);
    assert.deepEqual((await view.columns(".sweep-points", "cycles")).flat(), sweep.ranking.map(cycles).map(grouped));
    assert.deepEqual((await view.columns(".sweep-failed", "ops.mul.latency")).flat(), Array(6).fill("<b>"));
    await view.forPanels(async () => assert.doesNotMatch(await view.text("main"), /This panel failed/));
  },

  async "each dot lies at its cost and its cycles"(view) {
    await view.open(page);
    const dots = await centres(view, ".sweep-pareto .dot");
    const values = sweep.ranking.map((index) => [sweep.points[index].cost, -cycles(index)]);
    for (const axis of [0, 1]) {
      const shares = (pairs) => {
        const all = pairs.map((pair) => pair[axis]);
        return all.map((it) => ((it - Math.min(...all)) / (Math.max(...all) - Math.min(...all))).toFixed(3));
      };
      assert.deepEqual(shares(dots), shares(values));
    }
    const front = sweep.pareto.map((index) => dots[sweep.ranking.indexOf(index)]);
    assert.deepEqual(await centres(view, ".sweep-pareto .front"), front);
  },

  async "a dot chooses its point everywhere"(view) {
    await view.open(page);
    const [[x, y]] = await centres(view, ".sweep-pareto .front");
    await view.page.locator(".sweep-pareto svg").click({ position: { x, y } });
    await view.settle();
    const cheapest = sweep.points[sweep.pareto[0]];
    assert.ok((await view.text(".sweep-point")).includes(`whyslow run ${cheapest.options.join(" ")}`));
    assert.ok((await view.text(".sweep-points [aria-current]")).includes(grouped(cheapest.totals.cycles)));
    assert.equal((await centres(view, ".sweep-sensitivity .ring")).length, 3);
  },

  async "sensitivities follow the chosen measure"(view) {
    await view.open(page);
    assert.deepEqual(await view.texts(".sweep-sensitivity h3"), ["l1d.size", "ops.mul.latency", "itlb.miss_penalty"]);
    const [saving] = await view.texts(".sweep-multiples .aside");
    assert.equal(saving, `saves up to ${(100 * sweep.sensitivity[0].saving).toFixed(1)}%`);
    await view.select("Rank by", "instructions");
    assert.deepEqual(await view.texts(".sweep-multiples .aside"), Array(3).fill("no difference"));
  },

  async "one point without a cost is a sweep too"(view) {
    await view.open(single, "point=7&measure=none");
    assert.match(await view.text("main"), /The best of 1 point .* With --cost/);
    assert.equal((await view.columns(".sweep-points", "cycles")).length, 1);
  },
});
