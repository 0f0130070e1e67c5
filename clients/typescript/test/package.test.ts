// The file that `npm pack` made, installed outside the checkout as the README says.
import assert from "node:assert/strict";
import { mkdtempSync, readdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, before, describe, it } from "node:test";
import { fileURLToPath } from "node:url";
import { exec, storedIds, urlOf, variable } from "./servers.js";

const here = (path: string) => fileURLToPath(new URL(`../${path}`, import.meta.url));
const readme = readFileSync(here("../README.md"), "utf8");
const programs = [...readme.matchAll(/^```js\n(.*?)^```/gms)].map(([, program = ""]) => program);

describe("the packed package", () => {
  const cwd = mkdtempSync(join(tmpdir(), "evtoutbox-user-"));
  before(async () => {
    writeFileSync(join(cwd, "package.json"), "{}");
    await exec("npm", ["install", "--offline", "--no-audit", variable("PACKAGE")], { cwd });
  });
  after(() => rmSync(cwd, { recursive: true }));

  it("brings no other package, and its types need none", async () => {
    assert.deepEqual(readdirSync(join(cwd, "node_modules")), [".package-lock.json", "evtoutbox"]);
    const modules = ["", "/pg", "/postgres-js", "/mysql2", "/better-sqlite3", "/sql", "/testing"];
    const source = `${modules.map((name, n) => `export * as m${n} from "evtoutbox${name}";`).join("\n")}
      import { fakeOutbox } from "evtoutbox/testing";
      // @ts-expect-error A payload is required.
      fakeOutbox().enqueue(null, { topic: "t" });`;
    for (const file of ["a.mts", "a.cts"]) writeFileSync(join(cwd, file), source);
    const tsc = createRequire(import.meta.url).resolve("typescript/bin/tsc");
    const flags = ["--noEmit", "--strict", "--module", "node16", "--lib", "es2022"];
    await exec(process.execPath, [tsc, ...flags, "a.mts", "a.cts"], { cwd });
  });

  it("runs the README's programs under import and require", async () => {
    for (const path of [
      "node_modules/pg",
      "node_modules/better-sqlite3",
      "node_modules/drizzle-orm",
      "../node_modules/mongodb",
    ]) {
      symlinkSync(here(path), join(cwd, path.replace("../", "")));
    }
    const env = {
      DATABASE_URL: urlOf("POSTGRES"),
      DATABASE_FILE: urlOf("SQLITE").slice("sqlite:".length),
      MONGODB_URL: urlOf("MONGODB"),
    };
    let output = "";
    for (const program of programs) {
      const required = program.replace(/^import (.*) from (.*);/gm, "const $1 = require($2);");
      for (const [file, source] of Object.entries({ "a.mjs": program, "a.cjs": `(async () => {${required}})();` })) {
        writeFileSync(join(cwd, file), source);
        // Node 20.19 and later could otherwise require the ESM build.
        output += (await exec(process.execPath, ["--no-experimental-require-module", file], { cwd, env })).stdout;
      }
    }
    assert.match(output, /^(enqueued \S{36}\n){2}do the work for { id: 42 }\n$/);
    for (const [store, count] of [
      ["POSTGRES", 4],
      ["SQLITE", 2],
      ["MONGODB", 2],
    ] as const) {
      assert.equal((await storedIds(store, "orders.placed")).length, count, store);
    }
  });
});

it("tests the README's recipes for Drizzle", () => {
  const recipes = [...readme.matchAll(/^\| \S+ \| `(.*\(tx, s\).*?)` \|/gm)];
  const tested = readFileSync(here("cells.ts"), "utf8").replace(/\s+/g, " ");
  assert.equal(recipes.length, 3);
  for (const [, recipe] of recipes) assert.ok(tested.includes(`= ${recipe};`), recipe);
});
