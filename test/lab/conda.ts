// Programs from conda-forge.
import { join } from "node:path";

import { cached } from "./cache";
import { step, which } from "./process";

export const conda = which("micromamba") ?? which("mamba") ?? which("conda");

/** A prefix in the cache that holds these packages. */
export async function condaPrefix(name: string, ...packages: string[]): Promise<string> {
  const directory = await cached(`conda-${name}`, packages, (into) =>
    step([
      ...([
        conda ?? "micromamba",
        "create",
        "--yes",
        "--quiet",
        "--prefix",
        join(into, "env"),
      ] as const),
      ...["--override-channels", "--channel", "conda-forge", ...packages],
    ]),
  );
  return join(directory, "env");
}
