// Ten cycles a lap: a multiplication of three, three for the accelerator, and four other instructions.
import assert from "node:assert/strict";
import { checks, json, pageOf } from "./browser.js";

const url = pageOf("export");

await checks({
  async "the verdict names the best pattern, and the panel has its line and its table"(view) {
    const [{ pattern, toml }] = json("report").custom.patterns;
    await view.open(url);
    assert.ok((await view.texts("code")).includes(pattern));
    await view.open(url, "tab=hardware");
    assert.match(await view.text("main"), /Accelerator work: 1,000 calls in 3,000 cycles .* 10\.0% .*1,000/);
    assert.deepEqual((await view.text("main pre")).split(/\s+/), toml.trim().split(/\s+/));
    assert.equal(await view.text("a.place"), "program.S:3");
  },
});
