// Keeps the table in docs/compatibility.md true.
import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";

import { repository } from "../lab";
import { CELLS } from "./cells";

/** By the cell's name. */
export type Results = Map<string, string>;

const PAGE = join(repository, "docs/compatibility.md");
const TABLE = /(?<=^\| cell \|.*\n\| ---.*\n)(\|.*\n)*/m;

/** Rewrites the rows. A cell that has no new result keeps the one that it had. */
export async function record(results: Results): Promise<void> {
  const page = await readFile(PAGE, "utf8");
  const oldRows = TABLE.exec(page)?.[0].split("\n") ?? [];
  const rows = CELLS.map(({ name, about, slice }) => {
    const start = `| \`${name}\` |`;
    const old = oldRows
      .find((row) => row.startsWith(start))
      ?.split("|")
      .at(-2)
      ?.trim();
    return `${start} ${about} | ${slice ? "yes" : ""} | ${results.get(name) ?? old ?? "not run"} |\n`;
  });
  await writeFile(
    PAGE,
    page.replace(TABLE, () => rows.join("")),
  );
}
