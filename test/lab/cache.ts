import { createHash } from "node:crypto";
import { existsSync, readdirSync, readFileSync, rmSync, statSync } from "node:fs";
import { mkdir, mkdtemp, rename } from "node:fs/promises";
import { join } from "node:path";

import { cache } from "./paths";

type Build = (directory: string) => Promise<unknown>;

const entries = new Map<string, Promise<string>>();

/** The contents of source files and directories, as inputs of `cached`. */
export function sources(...paths: string[]): string[] {
  return paths.flatMap((path) => {
    if (!statSync(path).isDirectory()) return [readFileSync(path, "utf8")];
    const names = readdirSync(path).filter((name) => name !== "target");
    return names.sort().flatMap((name) => [name, ...sources(join(path, name))]);
  });
}

/** A directory that `build` fills once for these inputs. It appears complete or not at all. */
export function cached(name: string, inputs: unknown[], build: Build): Promise<string> {
  const hash = createHash("sha256").update(JSON.stringify(inputs)).digest("hex");
  const directory = join(cache, `${name}-${hash.slice(0, 12)}`);
  const entry = entries.get(directory) ?? fill(name, directory, build);
  entries.set(directory, entry);
  return entry;
}

async function fill(name: string, directory: string, build: Build): Promise<string> {
  if (existsSync(directory)) return directory;
  console.error(`lab: preparing ${name}`);
  await mkdir(cache, { recursive: true });
  const partial = await mkdtemp(`${directory}.partial-`);
  const discard = (): void => rmSync(partial, { recursive: true, force: true });
  process.once("exit", discard);
  try {
    await build(partial);
    // Another process may have built the same meanwhile.
    if (!existsSync(directory)) await rename(partial, directory);
  } finally {
    process.off("exit", discard);
    discard();
  }
  return directory;
}
