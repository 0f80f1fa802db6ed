// The profile is that of paper.S in crates/whyslow/tests/firmware/paper.rs, whose times are known on paper.
import assert from "node:assert/strict";
import { checks, pageOf } from "./browser.js";

const page = pageOf("export");
const bars = (view) => view.page.locator(".distribution title").allTextContents();

await checks({
  async "the verdict has the calls, the slowest handler and the longest masked stretch"(view) {
    await view.open(page);
    const rows = await view.columns(".worst", "What", "Max");
    assert.deepEqual(rows[0], ["count_down", "401"]);
    assert.deepEqual(rows.at(-2), ["Slowest handler: on_request (software interrupt)", "25"]);
    assert.match(rows.at(-1).join(" "), /^Longest masked: critical \(paper.S:\d+\) 601$/);
  },

  async "a row has its figures, and choosing it shows its histograms"(view) {
    await view.open(page, "tab=worst");
    assert.deepEqual(await view.columns(".worst-functions", "Count", "Min", "Median", "99%", "Max", "Max elapsed"), [
      ["200", "3", "201", "397", "401", "401"],
      ["2", "6", "6", "6", "6", "31"],
    ]);
    assert.equal((await bars(view))[0], "3 to 9 cycles: 4");
    await view.click(".worst-functions td:text-is('request')");
    assert.deepEqual(await bars(view), ["6 cycles: 2", "6 cycles: 1", "31 cycles: 1"]);
  },
});
