const assert = require("node:assert/strict");
const { execFileSync } = require("node:child_process");
const { test } = require("node:test");
const {
  SERVER,
  START,
  CPU,
  ask,
  ingest,
  pprof,
  refused,
  send,
  series,
  stacks,
  succeeded,
  values,
} = require("./api.cjs");

const HEAP = "memory:inuse_space:bytes:space:bytes";
const WALL_CPU = "wall:cpu:nanoseconds:wall:nanoseconds";
const at = (second) => START + 1000 * second;
const types = async (range = {}) => (await ask("ProfileTypes", range)).profileTypes;

/** By their labels' values, as seconds and values. */
async function curves(profileTypeID, more) {
  const request = { profileTypeID, labelSelector: "{}", start: at(0), end: at(45), step: 15, exemplarType: 1, ...more };
  const entry = ({ labels, points }) => [
    labels.map(({ name, value }) => `${name}=${value}`).join(),
    points.map(({ timestamp, value }) => [(timestamp - START) / 1000, value]),
  ];
  return Object.fromEntries((await ask("SelectSeries", request)).series.map(entry));
}

test("an empty store passes the health check", async () => {
  assert.deepEqual(await types({ start: at(0), end: at(3600) }), []);
  assert.deepEqual(await stacks(CPU, "{}"), {});
  assert.deepEqual(await curves(CPU), {});
  assert.equal((await ask("GetProfileStats", {})).dataIngested, false);
});

test("every metric has a type", async () => {
  const one = (id, labels, second, ...samples) => {
    const [__name__, name, unit, ...period] = id.split(":");
    const profile = pprof({ types: [`${name}:${unit}`], period: period.join(":"), time: at(second), samples });
    return series({ __name__, ...labels }, profile);
  };
  const [a, b] = ["a", "b"].map((host) => ({ service_name: "api", host }));
  const all = [
    one(CPU, a, 0, ["main;parse;lex", [40]], ["main;parse", [10]], ["main;render", [20]], ["main", [5]], ["gc", [2]]),
    one(CPU, a, 10, ["main;render", [100]]),
    one(CPU, b, 15, ["main;render", [200]]),
    one(WALL_CPU, { service_name: "web", zone: "eu", "k8s.pod": "p" }, 40, ["loop", [1000]]),
    one(HEAP, a, 1, ["cache", [100]]),
    one(HEAP, a, 2, ["cache", [200]], ["buffer", [60]]),
    one(HEAP, b, 3, ["cache", [1000]]),
  ];
  await succeeded(send("Push", { series: all }));
  const input = pprof({ types: ["cycles:count", "cpu:nanoseconds"], time: at(100), samples: [["own", [9, 3]]] });
  execFileSync(process.env.FLEET, ["push", "-", "--server", SERVER, "--label", "service=native"], { input });

  const found = await types();
  assert.deepEqual(
    found.map(({ ID }) => ID),
    [HEAP, CPU, WALL_CPU, "whyslow:cycles:count:cycles:count"],
  );
  assert.deepEqual(Object.values(found[0]).sort(), [HEAP, ...HEAP.split(":")].sort());
  assert.deepEqual([found[0].name, found[0].sampleType, found[0].periodType], ["memory", "inuse_space", "space"]);
  assert.deepEqual(
    (await types({ start: at(10), end: at(20) })).map(({ ID }) => ID),
    [CPU],
  );
  assert.deepEqual(await stacks(found[3].ID, "{}"), { own: 9 });
  assert.deepEqual(await stacks(CPU, '{service_name!="api"}'), { loop: 1000, own: 3 });
  assert.deepEqual(await stacks(WALL_CPU, "{}"), { loop: 1000 });
  assert.deepEqual(await ask("GetProfileStats", {}), {
    dataIngested: true,
    oldestProfileTime: at(0),
    newestProfileTime: at(100),
  });
});

test("labels follow the selector and the range", async () => {
  const names = async (...matchers) => (await ask("LabelNames", { matchers })).names.filter((name) => name[0] !== "_");
  assert.deepEqual(await names(""), ["host", "service", "service_name", "zone"]);
  assert.deepEqual(await names(`{__profile_type__="${HEAP}"}`), ["host", "service", "service_name"]);
  assert.deepEqual(await names('{service_name="native"}', '{zone="eu"}'), ["service", "service_name", "zone"]);
  const accept = "*/*; allow-utf8-labelnames=true";
  assert.match(await (await send("LabelNames", {}, undefined, { accept })).text(), /k8s\.pod/);
  assert.deepEqual(await values("service_name", `{"k8s.pod"="p"}`), ["web"]);
  assert.deepEqual(await values("service_name", "{}"), ["api", "native", "web"]);
  assert.deepEqual(await values("service", '{__name__="wall"}'), ["web"]);
  assert.deepEqual(await values("host", '{service_name=~"a.*"}', { start: at(11), end: at(15) }), ["b"]);
  const { labelsSet } = await ask("Series", {
    matchers: ['{host="b"}'],
    labelNames: ["service_name", "__profile_type__"],
  });
  assert.deepEqual(
    labelsSet.map(({ labels }) => labels.map(({ value }) => value)),
    [
      [HEAP, "api"],
      [CPU, "api"],
    ],
  );
});

test("a point holds the step that ends with it", async () => {
  assert.deepEqual(await curves(CPU), {
    "": [
      [0, 77],
      [15, 300],
      [45, 1000],
    ],
  });
  assert.deepEqual(await curves(CPU, { end: at(44) }), {
    "": [
      [0, 77],
      [15, 300],
    ],
  });
  assert.deepEqual(await curves(CPU, { groupBy: ["service_name", "host"], limit: 2 }), {
    "service_name=web": [[45, 1000]],
    "host=b,service_name=api": [[15, 200]],
  });
  assert.deepEqual(await curves(CPU, { labelSelector: '{__name__="memory"}' }), {});
});

test("a gauge is averaged over time, and added over hosts", async () => {
  assert.deepEqual(await curves(HEAP), { "": [[15, 1180]] });
  assert.deepEqual(await stacks(HEAP, "{}"), { cache: 1150, buffer: 30 });
});

test("a flame graph keeps its widest nodes, and its total", async () => {
  const first = (maxNodes) => stacks(CPU, '{service_name="api"}', { start: at(0), end: at(9), maxNodes });
  const whole = { "main;parse;lex": 40, "main;parse": 10, "main;render": 20, main: 5, gc: 2 };
  for (const maxNodes of [undefined, -1, 5]) assert.deepEqual(await first(maxNodes), whole);
  assert.deepEqual(await first(2), { "main;parse;other": 40, "main;parse": 10, "main;other": 20, main: 5, other: 2 });
});

test("generated trees come back as they were sent", async () => {
  let seed = 1;
  const below = (count) => (seed = (seed * 48271) % 2147483647) % count;
  const sent = {};
  for (let line = 0; line < 300; line++)
    sent[Array.from({ length: 1 + below(7) }, () => "abc"[below(3)]).join(";")] = 1 + below(50);
  const text = Object.entries(sent)
    .map((entry) => entry.join(" "))
    .join("\n");
  await succeeded(ingest({ name: "random", from: at(1000), sampleRate: 1e9 }, text));
  assert.deepEqual(await stacks(CPU, '{service="random"}'), sent);
  const sum = (costs) => Object.values(costs).reduce((sum, cost) => sum + cost);
  for (const maxNodes of [1, 17, 100])
    assert.equal(sum(await stacks(CPU, '{service="random"}', { maxNodes })), sum(sent));
});

test("faults are Connect's errors", async () => {
  const request = { profileTypeID: CPU, labelSelector: "{}", start: at(0), end: at(60), step: 15 };
  for (const [method, fault, status, cause] of [
    ["SelectSeries", { labelSelector: "{a" }, 400, /"code":"invalid_argument","message":"cannot read the selector/],
    ["SelectSeries", { step: NaN }, 400, /step/],
    ["SelectSeries", { start: at(61) }, 400, /starts after its end/],
    ["SelectSeries", { aggregation: 1 }, 501, /"code":"unimplemented".*averaging/],
    ["SelectMergeStacktraces", { profileTypeID: "cpu" }, 400, /profile type/],
    ["SelectMergeStacktraces", { profileIdSelector: ["1"] }, 501, /by the id/],
    ["Diff", {}, 501, /Diff/],
  ]) {
    await refused(send(method, { ...request, ...fault }), status, cause);
  }
  const extreme = { start: "-9223372036854775808", end: "9223372036854775807", step: Infinity };
  await succeeded(send("SelectSeries", { ...request, ...extreme }));
});
