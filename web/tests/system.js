// Four threads whose tallies share a cache line.
import assert from "node:assert/strict";
import { checks, json, pageOf } from "./browser.js";

const url = pageOf("export");

await checks({
  async "the verdict has the advice, and a strip for each core and link"(view) {
    const { cores, links, advice } = json("report").system;
    await view.open(url);
    assert.ok((await view.text("main")).includes(advice[0]));
    const names = [...cores.map(({ name }) => `${name}: count`), ...links.map(({ name }) => name)];
    assert.deepEqual((await view.texts(".system-strips > span")).filter(Boolean), names);
  },
  async "false sharing has its variables and its line"(view) {
    await view.open(url, "tab=system");
    assert.ok((await view.texts("code")).includes("tallies[3].small"));
    assert.ok((await view.texts("a.place")).includes("count.c:21"));
  },
  async "the timeline has a lane for each core, and the bus"(view) {
    await view.open(url, "tab=timeline");
    assert.match(await view.text(".labels"), /cpu0: count.*cpu3: count.*bus: % busy/s);
  },
});
