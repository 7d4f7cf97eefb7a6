// usage: npm run test:matrix -- [--record] [PREFIX...]
// Runs the cells whose names begin with a prefix, or all. --record updates docs/compatibility.md.
import { join } from "node:path";
import { finished } from "node:stream/promises";
import { run } from "node:test";
import { spec } from "node:test/reporters";
import { parseArgs } from "node:util";

import { getKernel } from "../lab/kernel";
import type { Cell } from "./cell";
import { CELLS } from "./cells";
import { record, type Results } from "./record";

function select(prefixes: string[]): Cell[] {
  const unknown = prefixes.find((prefix) => !CELLS.some(({ name }) => name.startsWith(prefix)));
  if (unknown) {
    throw new Error(`No cell begins with ${unknown}: ${CELLS.map(({ name }) => name).join(", ")}`);
  }
  if (prefixes.length === 0) return CELLS;
  return CELLS.filter(({ name }) => prefixes.some((prefix) => name.startsWith(prefix)));
}

async function runOnHost(
  suite: string | undefined,
  cells: Cell[],
  results: Results,
): Promise<void> {
  // Done ahead, so that building a kernel counts against no cell's time limit.
  for (const { vm } of cells) if (typeof vm?.kernel === "object") await getKernel(vm.kernel);

  const names = cells.map(({ name }) => name);
  process.env.GRAPNEL_MATRIX_CELLS = names.join(" ");
  process.env.GRAPNEL_LAB_SUITE = suite ?? "";
  // A cell that never reports has failed.
  for (const name of names) results.set(name, "failed");
  const tests = run({ files: [join(__dirname, "matrix.ts")] })
    .on("test:pass", ({ name, skip }) => results.set(name, skip ? `skipped: ${skip}` : "passed"))
    .on("test:fail", () => (process.exitCode = 1));
  const report = tests.pipe(new spec());
  report.pipe(process.stdout);
  await finished(report);
}

async function main(): Promise<void> {
  const { values, positionals } = parseArgs({
    options: { record: { type: "boolean" } },
    allowPositionals: true,
  });
  const cells = select(positionals);
  const results: Results = new Map();
  for (const suite of new Set(cells.map(({ host }) => host))) {
    await runOnHost(
      suite,
      cells.filter(({ host }) => host === suite),
      results,
    );
    if (values.record) await record(results);
  }
  for (const [name, result] of results) console.log(`${name.padEnd(28)}${result}`);
}

void main();
