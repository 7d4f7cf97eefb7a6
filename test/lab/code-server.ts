// code-server is VS Code served to a browser, where a test can drive it.
import { join } from "node:path";

import { cached } from "./cache";
import { conda, condaPrefix } from "./conda";
import { type Argv, step, which } from "./process";

const VERSION = "4.114.0";
const RELEASE = `https://github.com/coder/code-server/releases/download/v${VERSION}/code-server-${VERSION}-linux-amd64.tar.gz`;

/** The command that starts it: the one on PATH, or else one fetched into the cache. */
export async function codeServer(): Promise<Argv> {
  const installed = which("code-server");
  if (installed) return [installed];

  if (conda) {
    const prefix = await condaPrefix("code-server", `code-server=${VERSION}`);
    // Its own launcher would take the `node` on PATH, which may be too old.
    return [join(prefix, "bin/node"), join(prefix, "share/code-server/out/node/entry.js")];
  }

  const fetch = 'curl --fail --location --progress-bar "$0" | tar -xz --strip-components=1';
  const directory = await cached("code-server", [VERSION], (into) =>
    step(["bash", "-o", "pipefail", "-c", fetch, RELEASE], { cwd: into }),
  );
  return [join(directory, "bin/code-server")];
}
