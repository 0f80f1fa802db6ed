// Bundles each page into the one HTML file that its crate includes. With --check, only compares.
import { createHash } from "node:crypto";
import { readFileSync, writeFileSync } from "node:fs";
import { build } from "esbuild";

const PAGES = [
  {
    entry: "src/main.tsx",
    target: "crates/report/assets/page.html",
    noun: "profile",
    connections: "",
    data: '<script id="data" type="application/octet-stream"><!--data--></script>\n',
  },
  {
    entry: "src/fleet/main.tsx",
    target: "crates/fleet/assets/page.html",
    noun: "page",
    connections: " connect-src 'self';",
    data: "",
  },
];
const read = (path) => readFileSync(path, "utf8");
const hash = (text) => `'sha256-${createHash("sha256").update(text).digest("base64")}'`;

const libraries = Object.entries(JSON.parse(read("package.json")).dependencies);
const notice = ([name, version]) => `${name} ${version}\n\n${read(`node_modules/${name}/LICENSE`).trim()}`;

for (const { entry, target, ...own } of PAGES) {
  const { outputFiles } = await build({
    entryPoints: [entry],
    bundle: true,
    minify: true,
    legalComments: "none",
    charset: "utf8",
    target: ["chrome111", "firefox113", "safari16.4"],
    outdir: "unwritten",
    write: false,
  });
  const [script, style] = [".js", ".css"].map((end) => outputFiles.find(({ path }) => path.endsWith(end)).text);
  if (/<\/script|<!--/i.test(script)) throw new Error("the script would end or upset its own element");

  const parts = {
    ...own,
    script,
    style,
    scriptHash: hash(script),
    styleHash: hash(style),
    notices: libraries.map(notice).join("\n\n\n").replaceAll("\r", "").replaceAll("<", "&lt;"),
  };
  const page = read("src/page.html").replace(/\{\{(\w+)\}\}/g, (_, name) => parts[name]);

  if (!process.argv.includes("--check")) {
    writeFileSync(`../${target}`, page);
  } else if (read(`../${target}`) !== page) {
    console.error(`${target} is out of date; run \`scripts/web build\` and commit it`);
    process.exit(1);
  }
}
