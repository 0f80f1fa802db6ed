// The fleet's page, on a server that crates/fleet/tests/page.rs has started with an empty store.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { checks } from "./browser.js";

const { SERVER } = process.env;
const [MINUTE, HOUR] = [60_000, 3_600_000];
const START = Date.UTC(2024, 2, 1, 12);
const ALL = `time=${START}-${START + HOUR}`;
const MARKUP = `</script><img src=x onerror=alert(1)>'"\\`;

async function send(name, minute, stacks) {
  const parameters = new URLSearchParams({ name, from: START + minute * MINUTE, sampleRate: 100 });
  const response = await fetch(`${SERVER}/ingest?${parameters}`, { method: "POST", body: stacks.join("\n") });
  assert.equal(response.status, 200, await response.text());
}

/** Version 1 has two hosts for ten minutes each, and then version 2 has one for five. A sample is 10 ms. */
async function fill() {
  const uploads = [
    send(`odd{version=${MARKUP},${MARKUP.slice(0, 13)}=x}`, 50, [`main;${MARKUP} 100`]),
    send("api.inuse_space{host=a}", 1, ["main;cache 1000"]),
    send("api.inuse_space{host=a}", 2, ["main;cache 3000"]),
  ];
  for (let minute = 0; minute < 10; minute++) {
    for (const host of "ab")
      uploads.push(send(`api{host=${host},version=1}`, minute, ["main;parse 60", "main;render 40"]));
    if (minute < 5) uploads.push(send("api{host=a,version=2}", 30 + minute, ["main;parse 60", "main;render 90"]));
  }
  await Promise.all(uploads);
}

const stateOf = ({ page }) => Object.fromEntries(new URLSearchParams(new URL(page.url()).hash.slice(1)));
const costs = (view) => view.columns("#functions", "Function", "cpu");
const changes = (view) => view.columns("#changes", "Function", "Old self", "New self");
const versions = new URLSearchParams({ compare: 1, query: '{version="2"}', old_query: '{version="1"}' });

async function type(view, label, text, key = "Enter") {
  const field = view.page.getByLabel(label, { exact: true }).first();
  await field.fill(text);
  await field.press(key);
  await view.settle();
}

async function download({ page }, selector) {
  const [file] = await Promise.all([page.waitForEvent("download"), page.click(selector)]);
  return readFileSync(await file.path(), "utf8");
}

await checks(
  {
    async "an empty store says how to fill it"(view) {
      await view.open(SERVER);
      assert.match(await view.text("main"), new RegExp(`No profile has arrived.*fleet agent --server ${SERVER}`));
      await fill();
      await view.click("text=Refresh");
      assert.match(await view.text(".flame .status"), /all 100\.0% · 28\.5 s cpu/);
    },

    async "labels narrow the profile, and the URL keeps them"(view) {
      await view.open(SERVER, `${ALL}&tab=functions`);
      await view.select("Value", "api");
      await view.select("Label", "host");
      assert.deepEqual(await view.texts("[aria-label=Value] option"), ["any", "a", "b"]);
      await view.select("Value", "b");
      assert.equal(stateOf(view).query, '{service="api", host="b"}');
      const expected = [
        ["parse", "6.00 s"],
        ["render", "4.00 s"],
        ["main", ""],
      ];
      assert.deepEqual(await costs(view), expected);
      await view.page.reload();
      await view.page.waitForSelector("#functions table");
      assert.deepEqual(await costs(view), expected);
      assert.equal(await download(view, "a:text-is('folded')"), "main;parse 6000000000\nmain;render 4000000000\n");
      await view.page.goBack();
      await view.settle();
      assert.deepEqual((await costs(view))[0], ["parse", "15.0 s"]);
    },

    async "the chart shows cores, and a drag chooses a range"(view) {
      await view.open(SERVER, `${ALL}&tab=functions&by=version`);
      const { x, y, width } = await view.page.locator(".u-over").boundingBox();
      const moveTo = (minute) => view.page.mouse.move(x + (width * minute) / 60, y + 40, { steps: 3 });
      assert.ok(width > 1000, "the chart is as wide as the page");
      await moveTo(31.5);
      assert.equal(await view.text(".tooltip"), "From 2024-03-01 12:31:00 2 0.025");
      await moveTo(20);
      await view.page.mouse.down();
      await moveTo(40);
      await view.page.mouse.up();
      await view.settle();
      const minutes = stateOf(view)
        .time.split("-")
        .map((time) => Math.round((time - START) / MINUTE));
      assert.deepEqual(minutes, [20, 40]);
      assert.deepEqual((await costs(view)).slice(0, 2), [
        ["render", "4.50 s"],
        ["parse", "3.00 s"],
      ]);
      await type(view, "To", "2024-03-01T12:32");
      assert.deepEqual((await costs(view))[0], ["render", "1.80 s"]);
    },

    async "versions are compared per profile, as shares or as recorded"(view) {
      await view.open(SERVER, `${ALL}&${versions}`);
      assert.equal(await view.text(".headline"), "The change in cpu is +50.0%, from 20.0 s to 30.0 s.");
      assert.match(await view.text("#changes"), /New: 1 service · 1 host · multiplied by 4\.00/);
      assert.deepEqual((await changes(view))[0], ["render", "8.00 s", "18.0 s"]);
      await view.click("text=As shares");
      assert.deepEqual((await changes(view)).slice(0, 2).sort(), [
        ["parse", "12.0 s", "8.00 s"],
        ["render", "8.00 s", "12.0 s"],
      ]);
      await view.click("text=As recorded");
      assert.deepEqual((await changes(view))[0], ["parse", "12.0 s", "3.00 s"]);
      await view.click("#changes a:text-is('render')");
      assert.match(await view.text(".neighbourhood"), /^render Self 60\.0%/);
      await view.press("o");
      assert.deepEqual((await costs(view))[0], ["parse", "12.0 s"]);
    },

    async "periods are compared"(view) {
      await view.open(SERVER, `time=${START + 20 * MINUTE}-${START + 40 * MINUTE}`);
      await view.click("button:text-is('Compare')");
      assert.match(await view.text(".warning"), /Both sides select the same/);
      await view.select("Time", "before");
      assert.match(await view.text(".headline"), /\+50\.0%/);
      await view.select("Time", "7d");
      assert.match(await view.text("#changes"), /The old side has no samples/);
      await view.click("text=Stop comparing");
      assert.match(await view.text(".flame .status"), /7\.50 s cpu/);
    },

    async "a gauge is averaged"(view) {
      await view.open(SERVER, ALL);
      await view.select("Metric", "inuse_space");
      assert.match(await view.text(".flame .status"), /2\.00 kB inuse_space/);
      assert.match(await view.text(".chart .legend"), /on average/);
    },

    async "faults and empty selections say what to do"(view) {
      await view.open(SERVER, "time=1h");
      assert.match(await view.text("#flame"), /This selection has no samples/);
      await view.click("text=Look at all time");
      await type(view, "Labels", "{service=~'('}");
      assert.match(await view.text(".warning"), /faulty pattern/);
      await view.open(
        SERVER,
        "time=9-1&tab=constructor&by=__proto__&scale=x&compare=1&old_time=toString&path=7.7&query=",
      );
      assert.match(await view.text(".headline"), /0%/);
      await view.open(SERVER, "metric=none");
      assert.match(await view.text("#flame"), /has any none in this time/);
      await view.page.route("**/api/**", (route) => route.abort());
      await view.click("text=Refresh");
      assert.match(await view.text(".warning"), /The server does not answer/);
    },

    async "every example runs, and a result can be saved"(view) {
      await view.open(SERVER, `${ALL}&tab=sql`);
      for (const title of (await view.texts("[aria-label=Examples] option")).slice(1).reverse()) {
        await view.select("Examples", title);
        assert.deepEqual(await view.texts("[role=alert]"), [], title);
        assert.ok((await view.texts(".result tbody tr")).length > 0, title);
      }
      assert.deepEqual((await view.columns(".result", "function", "total", "percent"))[0], [
        "parse",
        "15000000000",
        "52.63",
      ]);
      await type(view, "Query", "SELECT 9007199254740993 AS big, 't,1' AS text, NULL AS none", "Control+Enter");
      assert.deepEqual(await view.columns(".result", "big", "text", "none"), [["9007199254740993", "t,1", "NULL"]]);
      assert.match(await download(view, "text=Download CSV"), /^big,text,none\r?\n9007199254740993,"t,1",\r?\n$/);
      await type(view, "Query", "SELECT nothing FROM samples", "Control+Enter");
      assert.match(await view.text("[role=alert]"), /nothing/);
      await view.page.getByLabel("Query").pressSequentially("1t");
      assert.deepEqual([stateOf(view).tab, stateOf(view).theme], ["sql", undefined]);
    },

    async "labels and symbols stay text"(view) {
      await view.open(SERVER, `${ALL}&tab=functions&by=version`);
      await view.page.getByRole("button", { name: MARKUP }).click();
      await view.settle();
      await view.select("Label", MARKUP.slice(0, 13));
      await view.select("Value", "x");
      assert.equal((await costs(view)).length, 2);
      assert.equal(await view.text(".neighbourhood h2"), MARKUP);
      await view.click("nav a:text-is('SQL')");
      await view.click("button:text-is('Run')");
      assert.ok((await view.columns(".result", "function")).flat().includes(MARKUP));
      assert.equal(await view.page.locator("img").count(), 0);
    },
  },
  SERVER,
);
