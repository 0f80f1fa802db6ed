// Bundles the viewer into the one HTML file that the report crate includes. With --check, only compares.
import { createHash } from "node:crypto";
import { readFileSync, writeFileSync } from "node:fs";
import { build } from "esbuild";

const TARGET = "../crates/report/assets/page.html";
const read = (path) => readFileSync(path, "utf8");
const hash = (text) => `'sha256-${createHash("sha256").update(text).digest("base64")}'`;

const { outputFiles } = await build({
  entryPoints: ["src/main.tsx"],
  bundle: true,
  minify: true,
  legalComments: "none",
  target: ["chrome111", "firefox113", "safari16.4"],
  outdir: "unwritten",
  write: false,
});
const [script, style] = [".js", ".css"].map((end) => outputFiles.find(({ path }) => path.endsWith(end)).text);
if (/<\/script|<!--/i.test(script)) throw new Error("the script would end or upset its own element");

const libraries = Object.entries(JSON.parse(read("package.json")).dependencies);
const notice = ([name, version]) => `${name} ${version}\n\n${read(`node_modules/${name}/LICENSE`).trim()}`;
const parts = {
  script,
  style,
  scriptHash: hash(script),
  styleHash: hash(style),
  notices: libraries.map(notice).join("\n\n\n").replaceAll("\r", "").replaceAll("<", "&lt;"),
};
const page = read("src/page.html").replace(/\{\{(\w+)\}\}/g, (_, name) => parts[name]);

if (!process.argv.includes("--check")) {
  writeFileSync(TARGET, page);
} else if (read(TARGET) !== page) {
  console.error("crates/report/assets/page.html is out of date; run `scripts/web build` and commit it");
  process.exit(1);
}
