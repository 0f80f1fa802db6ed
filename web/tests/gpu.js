// The profiles are those of crates/whyslow/tests/gpu/reports.rs, whose counts are known on paper.
import assert from "node:assert/strict";
import { checks, json, pageOf } from "./browser.js";

const STUDIES = ["branches", "memory", "values", "faults", "time"];
const pages = Object.fromEntries(STUDIES.map((study) => [study, pageOf("export", study)]));
const cells = (view) => view.page.locator(".distribution title").allTextContents();

async function choose(view, kernel) {
  await view.click(".gpu-kernels .more");
  await view.click(`.gpu-kernels td span[title="${kernel}"]`);
}

await checks({
  async "the verdict gives the finding and the worst lines"(view) {
    await view.open(pages.branches);
    const efficiency = 100 * json("report", "branches").gpu.ratios.warp_efficiency;
    assert.ok((await view.text(".headline")).startsWith(`Warp efficiency is ${efficiency.toFixed(1)}%.`));
    const [worst] = await view.columns(".gpu-lines", "Kernel", "branches", "divergent", "share");
    assert.deepEqual(worst, ["staircase", "128", "124", "96.9%"]);
    await view.click("a:text-is('The whole study')");
    assert.match(await view.text(".gpu-facts"), /level PTX, on the CPU executor: counts are modelled/);
  },

  async "a kernel or a line narrows the tables and the matrix"(view) {
    await view.open(pages.memory, "tab=gpu");
    await choose(view, "every_other");
    assert.ok((await cells(view)).includes("global_threads 32, global_sectors 8: 4 (100.0%)"));
    assert.deepEqual(await view.columns(".gpu-instructions", "sectors", "each", "excess"), [["32", "8.0", "50.0%"]]);
    await view.click(".gpu-kernels a:text-is('Show all')");
    await view.click(".gpu-lines td span[title=banks_column]");
    assert.deepEqual(await view.columns(".gpu-instructions", "shared", "conflicts"), [["4", "124"]]);
    assert.ok((await cells(view)).every((cell) => !cell.includes("global_sectors")));
    await view.click(".gpu-lines [aria-current] a");
    assert.equal(await view.text("nav [aria-current]"), "Source");
  },

  async "a matrix's cell lies at its own row and column"(view) {
    await view.open(pages.memory, "tab=gpu");
    await choose(view, "generic");
    const place = await view.page
      .locator(".distribution")
      .last()
      .evaluate((chart) => {
        const [ground, bin] = [".ground", ".bin"].map((part) => chart.querySelector(part).getBBox());
        const edges = [bin.x / ground.width, bin.width / ground.width, 1 - bin.y / ground.height];
        return edges.map((share) => Math.round(33 * share));
      });
    // 3 sectors, one column wide, and ending where the row of 24 threads does.
    assert.deepEqual(place, [3, 1, 25]);
  },

  async "columns sort, and uncounted traffic is listed"(view) {
    await view.open(pages.memory, "tab=gpu");
    await view.click(".gpu-kernels th button:text-is('sectors')");
    assert.deepEqual((await view.columns(".gpu-kernels", "Kernel", "sectors")).slice(0, 2), [
      ["staircase", "320"],
      ["scattered", "128"],
    ]);
    assert.deepEqual(await view.columns(".gpu-uncounted", "Kernel", "What", "By warps"), [
      ["copies", "an asynchronous copy", "4"],
    ]);
  },

  async "instructions show their constant digits"(view) {
    await view.open(pages.values, "tab=gpu");
    await choose(view, "known_bits");
    await view.click(".gpu-instructions .more");
    const rows = await view.columns(".gpu-instructions", "Instruction", "constant", "Values");
    const [, constant, values] = rows.find(([instruction]) => instruction.startsWith("lop3"));
    assert.deepEqual([constant, values.split(" = ")[1]], ["87.5%", "0000050x"]);
  },

  async "a campaign shows its outcomes and each fault"(view) {
    const { outcomes, injections } = json("report", "faults").gpu;
    await view.open(pages.faults, "tab=gpu");
    const interval = (ends) => ends.map((end) => (end > 0 ? `${(100 * end).toFixed(1)}%` : "0%")).join(" to ");
    assert.deepEqual(
      await view.columns(".gpu-outcomes", "Outcome", "Runs", "95% interval"),
      Object.entries(outcomes).map(([name, it]) => [name.replace("_", " "), String(it.runs), interval(it.interval)]),
    );
    const harmful = injections.filter(({ outcome }) => outcome !== "masked");
    assert.deepEqual(
      await view.columns(".gpu-faults", "Number", "Evidence"),
      harmful.map(({ number, evidence }) => [String(number), evidence]),
    );
    await view.click(".gpu-faults button:text-is('All')");
    assert.equal((await view.columns(".gpu-faults", "Number")).length, 12);
  },

  async "times come with their resources, and names stay text"(view) {
    await view.open(pages.time);
    const rows = await view.columns(".gpu-timings", "mean", "registers", "occupancy", "block");
    assert.deepEqual(rows, [["1.50 ms", "40", "75%", "16×16"]]);
    assert.equal(await view.page.locator("img").count(), 0);
  },

  async "every panel of every study opens, whatever the address"(view) {
    for (const study of STUDIES) {
      await view.open(pages[study], "kernel=999&line=x&linesort=none");
      await view.forPanels(async () => assert.doesNotMatch(await view.text("main"), /panel failed|NaN|undefined/));
    }
  },
});
