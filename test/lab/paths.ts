import { homedir } from "node:os";
import { join, resolve } from "node:path";

import manifest from "../../package.json";

export const repository = resolve(__dirname, "../..");
export const lab = join(repository, "test/lab");
export const functions = join(repository, "test/functions");
export const artifacts = join(repository, "test/artifacts");
export const dist = join(repository, "dist");
export const cache = join(process.env.XDG_CACHE_HOME || join(homedir(), ".cache"), "grapnel");

/** What `npm run package` has left. */
export function packaged(kind: "vsix" | "tar.gz"): string {
  return join(dist, `grapnel-${manifest.version}-linux-x64.${kind}`);
}

/** The binary under test. */
export const grapnel = join(dist, "grapnel");
