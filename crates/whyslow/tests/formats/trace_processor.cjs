// Runs the Perfetto UI's trace processor, whose folder is the argument, with its RPC stream on stdin and stdout.
const fs = require("node:fs");
const path = require("node:path");
const vm = require("node:vm");

const folder = process.argv[2];
// As much of a browser's worker as the engine uses. It asks for one file, its WebAssembly.
const worker = {
  WorkerGlobalScope: class {},
  location: { href: "" },
  XMLHttpRequest: class {
    open(_method, name) {
      this.response = fs.readFileSync(path.join(folder, name));
    }
    send() {}
  },
  console: new console.Console(process.stderr),
  ...{ Uint8Array, TextDecoder, performance, crypto, setTimeout, clearTimeout },
};
worker.self = worker;
vm.runInNewContext(fs.readFileSync(path.join(folder, "engine_bundle.js"), "utf8"), worker);

// The engine finishes starting in promise callbacks, which all run before this.
setImmediate(() => {
  const port = { postMessage: (reply) => process.stdout.write(reply) };
  worker.onmessage({ data: port });
  process.stdin.on("data", (data) => port.onmessage({ data }));
});
