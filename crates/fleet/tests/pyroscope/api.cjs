// Talks to the server as Grafana and Pyroscope's clients do, through a protobuf library that it does not share.
const assert = require("node:assert/strict");
const protobuf = require("protobufjs");

const { SERVER } = process.env;
const schema = protobuf.loadSync(`${__dirname}/api.proto`).resolveAll();

const START = Date.UTC(2024, 2, 1, 12);
const CPU = "process_cpu:cpu:nanoseconds:cpu:nanoseconds";

const post = (path, body, headers) => fetch(SERVER + path, { method: "POST", body, headers });

async function succeeded(answer) {
  const response = await answer;
  if (!response.ok) assert.fail(`${response.status} ${await response.text()}`);
  return response;
}

async function refused(answer, status, cause) {
  const response = await answer;
  const text = await response.text();
  assert.equal(response.status, status, text);
  assert.match(text, cause);
}

const ingest = (parameters, body, headers) => post(`/ingest?${new URLSearchParams(parameters)}`, body, headers);

function methodOf(name) {
  const [prefix, service] = name === "Push" ? ["push.v1", "PusherService"] : ["querier.v1", "QuerierService"];
  return [`/${prefix}.${service}/${name}`, schema.lookupService(service).methods[name]];
}

/** Gives the response. `pack` may change the body. */
function send(name, request, pack = (body) => body, headers = {}) {
  const [path, { resolvedRequestType: type }] = methodOf(name);
  const body = pack(type.encode(type.fromObject(request)).finish());
  return post(path, body, { "content-type": "application/proto", "connect-protocol-version": "1", ...headers });
}

const sendJson = (name, request) =>
  post(methodOf(name)[0], JSON.stringify(request), { "content-type": "application/json" });

/** Gives the answer, which must be the same in both encodings. */
async function ask(name, request) {
  const [, { resolvedRequestType: question, resolvedResponseType: answer }] = methodOf(name);
  const plain = (message) => answer.toObject(message, { longs: Number, arrays: true, defaults: true });
  const binary = await succeeded(send(name, request));
  assert.equal(binary.headers.get("content-type"), "application/proto");
  const result = plain(answer.decode(new Uint8Array(await binary.arrayBuffer())));
  if (request.end === undefined || request.end < Date.now()) {
    const text = await succeeded(sendJson(name, question.fromObject(request).toJSON()));
    assert.deepEqual(plain(answer.fromObject(await text.json())), result);
  }
  return result;
}

/** Self costs by stack. As in Grafana, a bar's caller is the one above whose extent holds it. */
function unfold({ names, levels, total, maxSelf }) {
  const stacks = {};
  let above = [{ start: 0, end: total, path: [] }];
  for (const { values } of levels) {
    const bars = [];
    for (let at = 0; at < values.length; at += 4) {
      const [gap, width, own, name] = values.slice(at, at + 4);
      assert.ok(gap >= 0 && width > 0);
      const start = (bars.at(-1)?.end ?? 0) + gap;
      const caller = above.find((bar) => bar.start <= start && start + width <= bar.end);
      const path = [...caller.path, names[name]];
      bars.push({ start, end: start + width, path });
      if (own > 0) stacks[path.slice(1).join(";")] = own;
    }
    above = bars;
  }
  assert.equal(names[0], "total");
  assert.equal(
    Object.values(stacks).reduce((sum, cost) => sum + cost, 0),
    total,
  );
  assert.equal(Math.max(0, ...Object.values(stacks)), maxSelf);
  return stacks;
}

async function stacks(profileTypeID, labelSelector, more = {}) {
  const { flamegraph } = await ask("SelectMergeStacktraces", { profileTypeID, labelSelector, ...more });
  return flamegraph?.total ? unfold(flamegraph) : {};
}

const values = async (name, selector, more) =>
  (await ask("LabelValues", { name, matchers: [selector], ...more })).names;

/** Types are written `cpu:nanoseconds`. A sample is a folded stack, its values and perhaps its labels. */
function pprof({ types, period = ":", time = START, samples }) {
  const stringTable = [""];
  const string = (text) => (stringTable.includes(text) ? stringTable.indexOf(text) : stringTable.push(text) - 1);
  const valueType = (text) => ({ type: string(text.split(":")[0]), unit: string(text.split(":")[1]) });
  const sample = samples.map(([stack, value, labels = {}]) => ({
    locationId: stack.split(";").reverse().map(string),
    value,
    label: Object.entries(labels).map(([key, text]) => ({ key: string(key), str: string(text) })),
  }));
  const ids = [...new Set(sample.flatMap(({ locationId }) => locationId))];
  const type = schema.lookupType("Profile");
  const profile = {
    sampleType: types.map(valueType),
    periodType: valueType(period),
    sample,
    location: ids.map((id) => ({ id, line: [{ functionId: id }] })),
    function: ids.map((id) => ({ id, name: id })),
    timeNanos: `${time}000000`,
    stringTable,
  };
  return Buffer.from(type.encode(type.fromObject(profile)).finish());
}

/** One series of a push. */
const series = (labels, ...profiles) => ({
  labels: Object.entries(labels).map(([name, value]) => ({ name, value })),
  samples: profiles.map((rawProfile) => ({ rawProfile })),
});

module.exports = {
  SERVER,
  START,
  CPU,
  ask,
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
};
