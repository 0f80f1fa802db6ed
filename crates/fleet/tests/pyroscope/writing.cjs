const assert = require("node:assert/strict");
const { test } = require("node:test");
const { gzipSync } = require("node:zlib");
const {
  START,
  CPU,
  ingest,
  post,
  pprof,
  refused,
  send,
  sendJson,
  series,
  stacks,
  succeeded,
  values,
} = require("./api.cjs");

const SAMPLES = "process_cpu:samples:count:cpu:nanoseconds";
const from = START / 1000;
const of = (service) => `{service_name="${service}"}`;
const cpu = (samples, time) => pprof({ types: ["cpu:nanoseconds"], period: "cpu:nanoseconds", samples, time });

function form(fields) {
  const data = new FormData();
  for (const [name, bytes] of Object.entries(fields)) data.append(name, new Blob([bytes]), name);
  return data;
}

test("counts of text become time by their rate", async () => {
  await succeeded(ingest({ name: "text.app.cpu{ zone = eu ,hostname=h1,}", from, sampleRate: 50 }, "a;b 3\na 1\n"));
  assert.deepEqual(await stacks(SAMPLES, of("text.app")), { "a;b": 3, a: 1 });
  assert.deepEqual(await stacks(CPU, '{service="text.app", zone="eu", host="h1"}'), { "a;b": 60e6, a: 20e6 });
  await succeeded(ingest({ name: "lines.v2", from, format: "lines" }, gzipSync("\ufeffa;b\r\n\r\na;b\r\na")));
  assert.deepEqual(await stacks(CPU, of("lines.v2")), { "a;b": 20e6, a: 10e6 });
  await succeeded(ingest({ name: "idle", from }, ""));
});

test("times are read in any unit, and a repeat counts once", async () => {
  for (const time of [`${from}.25`, `${from}250`, `${from}250000`, `${from}250000000`]) {
    await succeeded(ingest({ name: "again", from: time }, "a 1"));
  }
  assert.deepEqual(await stacks(SAMPLES, of("again"), { start: START + 250, end: START + 250 }), { a: 1 });
  for (const other of [{ from: from + 1 }, { name: "again{pod=2}" }, { from: "" }, { from: "now" }]) {
    await succeeded(ingest({ name: "again", from: `${from}250`, ...other }, "a 1"));
  }
  assert.deepEqual(await stacks(SAMPLES, of("again")), { a: 4 });
});

test("a suffix or units say what is counted", async () => {
  for (const [step, size] of [100, 300].entries()) {
    const when = { from: from + step };
    await succeeded(ingest({ name: "heap", units: "bytes", aggregationType: "average", ...when }, `a ${size}`));
    await succeeded(ingest({ name: "heap.alloc_space", ...when }, `a ${size}`));
  }
  assert.deepEqual(await stacks("memory:inuse_space:bytes:space:bytes", of("heap")), { a: 200 });
  assert.deepEqual(await stacks("memory:alloc_space:bytes:space:bytes", of("heap")), { a: 400 });
  assert.deepEqual(await stacks(CPU, of("heap")), {});
});

test("a form's configuration tells mutexes from blocks, and names gauges", async () => {
  const profile = gzipSync(pprof({ types: ["delay:nanoseconds"], period: "contentions:count", samples: [["a", [7]]] }));
  for (const family of ["mutex", "block"]) {
    const sample_type_config = JSON.stringify({ delay: { "display-name": `${family}_duration`, cumulative: false } });
    await succeeded(ingest({ name: "go{__session_id__=1}" }, form({ profile, sample_type_config })));
  }
  for (const family of ["mutex", "block"]) {
    assert.deepEqual(await stacks(`${family}:delay:nanoseconds:contentions:count`, of("go")), { a: 7 });
  }
  assert.deepEqual(await values("__session_id__", of("go")), []);
  for (const count of [2, 4]) {
    const profile = pprof({ types: ["files:count"], time: START + count, samples: [["a", [count]]] });
    await succeeded(
      ingest({ name: "go" }, form({ profile, sample_type_config: '{"files":{"aggregation":"average"}}' })),
    );
  }
  assert.deepEqual(await stacks("files:files:count::", of("go")), { a: 3 });
});

test("pprof without a time or a period takes them from the parameters", async () => {
  const profile = pprof({ types: ["samples:count"], time: 0, samples: [["a", [2]]] });
  await succeeded(ingest({ name: "bare", format: "pprof", from: from + 5, sampleRate: 1000 }, profile));
  assert.deepEqual(await stacks(CPU, of("bare"), { start: START + 5000, end: START + 5000 }), { a: 2e6 });
});

test("a push is the same in each encoding, and keeps its samples' labels", async () => {
  const odd = `a"b\\,}\n'é`;
  const first = cpu([
    ["a;b", [1], { route: odd, span_id: "1" }],
    ["a;b", [2], { route: odd, span_id: "2" }],
    ["a", [4]],
  ]);
  const labels = { __name__: "process_cpu", service_name: "pushed", service: "other", "k8s.node.name": "n1" };
  const request = (pack) => ({ series: [series(labels, pack(first), pack(cpu([["a", [8]]], START + 1)))] });
  await succeeded(
    send(
      "Push",
      request((bytes) => bytes),
    ),
  );
  await succeeded(send("Push", request(gzipSync), gzipSync, { "content-encoding": "gzip" }));
  for (const alphabet of ["base64", "base64url"]) {
    assert.deepEqual(
      await (
        await succeeded(
          sendJson(
            "Push",
            request((bytes) => bytes.toString(alphabet)),
          ),
        )
      ).json(),
      {},
    );
  }
  assert.deepEqual(await stacks(CPU, '{service="pushed", exported_service="other", host="n1"}'), { "a;b": 3, a: 12 });
  assert.deepEqual(await stacks(CPU, `{route=${JSON.stringify(odd)}}`), { "a;b": 3 });
  assert.deepEqual(await values("span_id", of("pushed")), []);
});

test("bad uploads are refused with the cause, and leave nothing", async () => {
  const name = "refused";
  const good = cpu([["a", [1]]]);
  const bomb = gzipSync(Buffer.alloc(65 << 20));
  const many = Array.from({ length: 65 }, (_, index) => `k${index}=v`).join();
  for (const [parameters, body, status, cause, headers] of [
    [{}, "a 1", 400, /`name`/],
    [{ name: "refused{a}" }, "a 1", 400, /`name`/],
    [{ name: `refused{${many}}` }, "a 1", 413, /64 labels/],
    [{ name, format: "jfr" }, "a 1", 415, /"jfr" is not supported/],
    [{ name }, "a 1", 415, /"trie" is not supported/, { "content-type": "binary/octet-stream+trie" }],
    [{ name }, "a 1", 415, /"br" is not supported/, { "content-encoding": "br" }],
    [{ name, from: "yesterday" }, "a 1", 400, /from is "yesterday"/],
    [{ name, from: 4e9 }, "a 1", 400, /clock/],
    [{ name, sampleRate: "NaN" }, "a 1", 400, /sampleRate/],
    [{ name, units: "furlongs" }, "a 1", 400, /furlongs/],
    [{ name }, "a 1\nb", 400, /line 2/],
    [{ name }, "a 1\nb -5", 400, /negative/],
    [{ name }, `a ${2n ** 62n}\nb 1`, 400, /overflows/],
    [{ name }, bomb, 413, /once unpacked/],
    [{ name, format: "pprof" }, gzipSync(bomb), 413, /once unpacked/],
    [{ name, format: "pprof" }, gzipSync(good).subarray(0, 30), 400, /gzip/],
    [{ name, format: "pprof" }, good.subarray(0, 20), 400, /cut short/],
    [{ name }, form({ other: good }), 400, /no field `profile`/],
    [{ name }, form({ profile: good, prev_profile: good }), 400, /upgrade the client/],
    [{ name }, form({ profile: good, sample_type_config: "[" }), 400, /sample_type_config/],
    [{ name }, "--x", 400, /form is malformed/, { "content-type": "multipart/form-data; boundary=y" }],
  ]) {
    await refused(ingest(parameters, body, headers), status, cause);
  }
  const push = (...profiles) => send("Push", { series: [series({ service_name: name }, ...profiles)] });
  await refused(push(good, Buffer.from("no pprof")), 400, /"code":"invalid_argument".*pprof/);
  await refused(push(...Array(10_001).fill(good)), 413, /10000 profiles/);
  await refused(push(good, bomb), 413, /once unpacked/);
  await refused(send("Push", { series: Array(200_001).fill({}) }), 413, /200000 series/);
  await refused(
    send("Push", {}, () => "\n\x7f"),
    400,
    /malformed/,
  );
  await refused(
    post("/push.v1.PusherService/Push", "", { "content-type": "application/grpc" }),
    415,
    /application\/grpc/,
  );
  assert.deepEqual(await values("service", of(name)), []);
});
