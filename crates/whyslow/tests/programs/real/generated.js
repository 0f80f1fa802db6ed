// A function that is hot enough to be compiled, and then timers, files and a worker thread.
const { readFile } = require("fs/promises");
const { Worker } = require("worker_threads");

function scramble(seed) {
  for (let round = 0; round < 20000; round++) seed = (Math.imul(seed, 1103515245) + round) | 0;
  return seed;
}

let seed = 1;
for (let call = 0; call < 500; call++) seed = scramble(seed);
console.log(seed);

setTimeout(async () => {
  console.log((await readFile(__filename)).length);
  new Worker("require('worker_threads').parentPort.postMessage(6 * 7)", { eval: true }).on("message", console.log);
  process.exitCode = 3;
}, 5);
