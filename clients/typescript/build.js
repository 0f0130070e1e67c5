// Compiles src/ to dist/esm and dist/cjs.
import { execFileSync } from "node:child_process";
import { rmSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { execPath } from "node:process";

const compiler = createRequire(import.meta.url).resolve("typescript/bin/tsc");
const tsc = (...flags) => execFileSync(execPath, [compiler, ...flags], { stdio: "inherit" });

rmSync("dist", { recursive: true, force: true });
tsc("--outDir", "dist/esm");
tsc("--outDir", "dist/cjs", "--module", "commonjs", "--moduleResolution", "bundler", "--noCheck");
writeFileSync("dist/cjs/package.json", '{ "type": "commonjs" }\n');
