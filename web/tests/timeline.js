// The profiles are those of `phases` in browser.rs.
import assert from "node:assert/strict";
import { checks, pageOf } from "./browser.js";

const [nodes, frames, sampled] = ["nodes", "frames", "sampled"].map((name) => pageOf("export", name));

async function selfCosts(view, url, state, metric = "cycles") {
  await view.open(url, `tab=functions&metric=${metric}&${state}`);
  const rows = await view.columns("main", "Function", metric.replace("_", " "));
  return Object.fromEntries(rows.filter(([, cost]) => cost).map(([name, cost]) => [name, Number(cost)]));
}

await checks({
  async "exact entries are added up"(view) {
    assert.deepEqual(await selfCosts(view, nodes, "range=1-3"), { hash: 400, parse: 200, render: 100 });
    assert.doesNotMatch(await view.text("main"), /≈/);
    assert.deepEqual(await selfCosts(view, nodes, "range=3-4&lanes=0"), { render: 300, helper: 100 });
    await view.open(nodes, "tab=source&range=1-2&lanes=0");
    assert.match(await view.text(".chips"), /^Hottest a.c:11 100.0%$/);
  },

  async "frames are scaled by their share, and one without entries by its ancestor's"(view) {
    assert.deepEqual(await selfCosts(view, frames, "range=3-4"), { render: 300, hash: 200, helper: 75 });
    assert.match(await view.text(".selection"), /≈ Estimated/);
    await view.open(frames, "tab=source&range=1-2&lanes=0");
    assert.equal(await view.text(".chips"), "Hottest a.c:10 75.0% a.c:11 25.0%");
  },

  async "a metric without weights takes those of the first"(view) {
    const costs = await selfCosts(view, frames, "range=1-3", "l1d_misses");
    assert.deepEqual(costs, { hash: 20, parse: 20, render: 2, helper: 1 });
  },

  async "only samples have an interval"(view) {
    await view.open(frames, "range=0-1");
    assert.equal(await view.text(".tile[aria-current]"), "cycles estimated ≈800 38.1% of the run");
    await view.open(sampled, "range=0-1");
    assert.match(await view.text(".tile[aria-current]"), /^cycles estimated ≈800 ±\d+%/);
  },

  async "sampled lanes show what functions cost, however often they were hit"(view) {
    await view.open(sampled, "tab=timeline");
    const { x, y, width } = await view.page.locator(".scrubber").boundingBox();
    await view.page.mouse.move(x + 0.98 * width, y + 10);
    await view.settle();
    assert.match(await view.text(".tooltip"), /render 75% helper 25%/);
  },

  async "a comparison says that it is of whole runs"(view) {
    await view.open(pageOf("diff", "nodes", "frames"), "range=1-3");
    assert.match(await view.text("main"), /This compares the whole runs/);
  },

  async "the mouse and the keys select ranges and lanes"(view) {
    await view.open(nodes, "tab=timeline");
    const { x, y, width } = await view.page.locator(".scrubber").boundingBox();
    const { mouse } = view.page;
    await mouse.move(x + 0.98 * width, y + 10);
    await view.settle();
    assert.match(await view.text(".tooltip"), /render 75% helper 25%/);
    await mouse.down();
    await view.settle();
    await mouse.move(x + 0.51 * width, y + 10);
    await mouse.up();
    await view.settle();
    assert.equal(await view.text(".status .figure"), "100.0% · 900 cycles");
    await view.click(".labels button:has-text('first')");
    assert.equal(await view.text(".status .figure"), "100.0% · 500 cycles");
    await view.page.focus(".scrubber");
    await view.press("ArrowLeft", "Shift+ArrowLeft");
    assert.match(view.page.url(), /range=1-2&lanes=0/);
    await view.press("x");
    assert.equal(await view.text(".status .figure"), "100.0% · 2.10k cycles");
  },

  async "each phase has its own colour"(view) {
    await view.open(nodes, "tab=timeline");
    const colours = await view.page.$$eval(".lane canvas", (lanes) =>
      lanes.map((lane) =>
        [0.1, 0.4, 0.6].map((x) =>
          String(lane.getContext("2d").getImageData(x * lane.width, lane.height - 2, 1, 1).data),
        ),
      ),
    );
    const distinct = [...new Set(colours.flat())];
    assert.equal(String(colours.flat().map((colour) => distinct.indexOf(colour))), "0,0,1,2,2,2");
  },

  async "tracks are drawn and summed, even without stacks"(view) {
    await view.open(pageOf("export", "tracks"), "tab=timeline");
    assert.deepEqual(await view.texts(".labels > *"), ["refills 600 in all", "queue 5 on average"]);
    assert.equal(await view.page.locator(".plot canvas").count(), 2);
    assert.equal(await view.page.locator(".flame").count(), 0);
    assert.deepEqual(await view.texts("nav a"), ["Verdict", "Timeline", "Details"]);
    await view.open(nodes, "tab=timeline&range=1-3");
    assert.deepEqual(await view.texts(".labels > div"), ["refills 300 in all", "queue 6 on average"]);
  },
});
