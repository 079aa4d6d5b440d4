// Builds dist/page.html, which is committed so that `cargo install` needs no Node.
// With --check it writes nothing, and fails if that file is not what the sources give.
import { readFileSync, writeFileSync } from "node:fs";
import { buildSync } from "esbuild";

const read = (path) => readFileSync(new URL(path, import.meta.url), "utf8");
const bundle = (entry) =>
  buildSync({
    absWorkingDir: import.meta.dirname,
    entryPoints: [entry],
    bundle: true,
    minify: true,
    lineLimit: 500,
    target: ["chrome100", "firefox100", "safari15"],
    write: false,
  }).outputFiles[0].text;

const licences = Object.keys(JSON.parse(read("package.json")).dependencies)
  .map(
    (name) => `This page includes ${name}.\n\n${read(`node_modules/${name}/LICENSE`).replaceAll("\r", "")}`,
  )
  .join("\n");
const parts = { LICENCES: licences, STYLE: bundle("src/style.css"), SCRIPT: bundle("src/main.ts") };
const page = read("src/page.html").replace(/@(LICENCES|STYLE|SCRIPT)@/g, (_, name) => parts[name]);

if (!process.argv.includes("--check")) {
  writeFileSync(new URL("dist/page.html", import.meta.url), page);
} else if (read("dist/page.html") !== page) {
  console.error("viewer/web/dist/page.html is out of date. Run `make web`, and commit it.");
  process.exit(1);
}
