// The program of `heap.c`, which has two regions.
import assert from "node:assert/strict";
import { checks, pageOf } from "./browser.js";

const url = pageOf("export");

await checks({
  async "a region has its own totals in the chosen metric"(view) {
    await view.open(url, "tab=regions&metric=allocations");
    assert.match(await view.text("main tbody"), /10\s*1\s*small.*0\s*1\s*sweeps/s);
  },
  async "sites and variables are listed, the largest first"(view) {
    await view.open(url, "tab=heap");
    assert.match(
      await view.text("main"),
      /100\s*2\.40 kB\s*0 B\s*100\s*heap\.c:\d+\s*brief.*\[variable table\].*large/s,
    );
  },
});
