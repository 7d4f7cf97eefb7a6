import { join } from "node:path";

import { repository } from "./paths";
import { step } from "./process";

/** The Debian suite of the lab's own parts. */
export const SUITE = "trixie";

/** Unpacks packages and their dependencies; with `only`, just those whose names match it. */
export function unpack(
  suite: string,
  directory: string,
  packages: string[],
  only = ".*",
): Promise<void> {
  return step([join(repository, "scripts/unpack-debs"), suite, directory, ...packages], {
    env: { ...process.env, ONLY: only },
  });
}
