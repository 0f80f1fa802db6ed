// Runs the Perfetto UI's trace processor, whose folder is the argument, with its RPC stream on stdin and stdout.
const fs = require("node:fs");
const path = require("node:path");
const vm = require("node:vm");

const folder = process.argv[2];
const instantiate = async (name, imports) => {
  const instantiated = await WebAssembly.instantiate(fs.readFileSync(path.join(folder, await name)), imports);
  // The engine finishes starting in promise callbacks, which all run before this.
  setImmediate(serve);
  return instantiated;
};
// As much of a browser's worker as the engine uses. Its `fetch` only passes a file's name on.
const worker = {
  WorkerGlobalScope: class {},
  location: { href: "" },
  fetch: async (name) => name,
  WebAssembly: Object.create(WebAssembly, { instantiateStreaming: { value: instantiate } }),
  console: new console.Console(process.stderr),
  ...{ Uint8Array, TextDecoder, performance, crypto, setTimeout, clearTimeout },
};
worker.self = worker;
vm.runInNewContext(fs.readFileSync(path.join(folder, "engine_bundle.js"), "utf8"), worker);

function serve() {
  const port = { postMessage: (reply) => process.stdout.write(reply) };
  worker.onmessage({ data: port });
  process.stdin.on("data", (data) => port.onmessage({ data }));
}
