const assert = require("node:assert/strict");
const { spawn } = require("node:child_process");
const { describe, test } = require("node:test");
const { setTimeout } = require("node:timers/promises");
const { SERVER, CPU, stacks } = require("./api.cjs");

const PATIENCE = 300_000;

/** Runs a client until each type has a stack with a function in it, under some labels. */
async function watch(service, [program, script], env, expected) {
  const start = Date.now() - 60_000;
  const client = spawn(program, [`${__dirname}/${script}`, SERVER, service], {
    env: { ...process.env, ...env },
    stdio: "inherit",
  });
  try {
    for (const [type, labels, name] of expected) {
      const selector = `{service_name="${service}", ${labels}}`;
      const found = async () => Object.keys(await stacks(type, selector, { start, end: Date.now() + 60_000 }));
      while (!(await found()).some((stack) => stack.includes(name))) {
        assert.ok(client.exitCode === null && Date.now() < start + PATIENCE, `no ${name} in ${type}${selector}`);
        await setTimeout(500);
      }
    }
  } finally {
    client.kill("SIGKILL");
  }
}

const python = (service, folder, expected) =>
  watch(service, ["python3", "client.py"], { PYTHONPATH: `${process.env.CLIENTS}/${folder}` }, expected);
const TAGGED = 'host="web-1", endpoint="checkout"';
const HEAP = "memory:inuse_space:bytes:space:bytes";

describe("Pyroscope's clients", { concurrency: true }, () => {
  test("Python, through the push service", () =>
    python("new", "python-new", [
      [CPU, TAGGED, "main;spin_in_python"],
      [HEAP, 'host="web-1"', "main"],
    ]));

  test("Python, through /ingest", () => python("old.app", "python-old", [[CPU, TAGGED, "main;spin_in_python"]]));

  test("Node", () =>
    watch("node", [process.execPath, "client.cjs"], {}, [
      ["wall:wall:nanoseconds:wall:nanoseconds", TAGGED, "spinInNode"],
      [CPU, TAGGED, "spinInNode"],
      [HEAP, 'host="web-1"', "spinInNode"],
    ]));
});
