// code-server is VS Code served to a browser, where a test can drive it.
import { join } from "node:path";

import { cached } from "./cache";
import { type Argv, step, which } from "./process";

const VERSION = "4.114.0";
const RELEASE = `https://github.com/coder/code-server/releases/download/v${VERSION}/code-server-${VERSION}-linux-amd64.tar.gz`;

/** The command that starts it: the one on PATH, or else one fetched into the cache. */
export async function codeServer(): Promise<Argv> {
  const installed = which("code-server");
  if (installed) return [installed];

  const conda = which("micromamba") ?? which("mamba") ?? which("conda");
  if (conda) {
    const directory = await cached("code-server-conda", [VERSION], (into) =>
      step([
        ...([conda, "create", "--yes", "--quiet", "--prefix", join(into, "env")] as const),
        ...["--override-channels", "--channel", "conda-forge", `code-server=${VERSION}`],
      ]),
    );
    // Its own launcher would take the `node` on PATH, which may be too old.
    const prefix = join(directory, "env");
    return [join(prefix, "bin/node"), join(prefix, "share/code-server/out/node/entry.js")];
  }

  const fetch = 'curl --fail --location --progress-bar "$0" | tar -xz --strip-components=1';
  const directory = await cached("code-server", [VERSION], (into) =>
    step(["bash", "-o", "pipefail", "-c", fetch, RELEASE], { cwd: into }),
  );
  return [join(directory, "bin/code-server")];
}
