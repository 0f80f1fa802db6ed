// Works under Pyroscope's own client, which sends to the server given, until it is killed.
const pyroscope = require("@pyroscope/nodejs");

const [serverAddress, appName] = process.argv.slice(2);
const kept = [];

function spinInNode() {
  kept.push(Array.from({ length: 20_000 }, Math.random));
  for (const end = Date.now() + 100; Date.now() < end;);
}

const wall = { collectCpuTime: true };
pyroscope.init({ serverAddress, appName, tags: { hostname: "web-1" }, flushIntervalMs: 1000, wall });
pyroscope.start();
setInterval(() => pyroscope.wrapWithLabels({ endpoint: "checkout" }, spinInNode), 200);
