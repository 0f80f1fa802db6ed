// The arguments are profiles from other tools.
import assert from "node:assert/strict";
import { checks, json, pageOf } from "./browser.js";

const check = (path) => async (view) => {
  const { totals, functions } = json("report", path, "--limit", "1");
  await view.open(pageOf("export", path), "tab=details");
  const shown = (await view.columns("main", "Metric", "Total")).map(([name, sum]) => [name, +sum.replaceAll(",", "")]);
  assert.deepEqual(Object.fromEntries(shown), totals);
  await view.forPanels(async (title) => assert.doesNotMatch(await view.text("main"), /NaN|undefined/, title));
  await view.click("nav :text-is('Functions')");
  assert.equal(await view.text(".neighbourhood h2"), functions[0].name);
};

await checks(Object.fromEntries(process.argv.slice(2).map((path) => [path, check(path)])));
