// Runs the WebAssembly engine of Perfetto's UI under Node.js: requests on stdin, replies on stdout.
// The argument is the folder that holds engine_bundle.js.
const fs = require("fs");
const path = require("path");
const vm = require("vm");

const host = process;
const folder = host.argv[2];
const requests = fs.readFileSync(0);
const replies = [];

// The bundle expects to be a web worker, and takes any `process` for a sign that it is not.
globalThis.self = globalThis;
globalThis.WorkerGlobalScope = class {};
globalThis.location = { href: "file:///engine_bundle.js" };
globalThis.XMLHttpRequest = class {
  open(method, url) {
    this.url = url;
  }
  send() {
    this.response = fs.readFileSync(path.join(folder, path.basename(this.url)));
  }
};
console.log = console.error;
globalThis.process = undefined;
vm.runInThisContext(fs.readFileSync(path.join(folder, "engine_bundle.js"), "utf8"));
globalThis.process = host;

const port = { postMessage: (bytes) => replies.push(Buffer.from(bytes)) };
self.onmessage({ data: port });
setTimeout(() => {
  port.onmessage({ data: requests });
  host.stdout.write(Buffer.concat(replies));
});
