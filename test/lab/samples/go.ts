import { join } from "node:path";

import { cached, sources } from "../cache";
import { SUITE, unpack } from "../debian";
import { functions } from "../paths";
import { step, which } from "../process";
import type { Sample } from "./sample";

const directory = join(functions, "shipping");
const DEBIAN_GO = "1.27";

async function compiler(): Promise<string> {
  const debians = async (): Promise<string> => {
    const tree = await cached("go", [DEBIAN_GO], (into) =>
      unpack(`${SUITE}-backports`, into, [`golang-${DEBIAN_GO}-go`], "golang-.*"),
    );
    return join(tree, `usr/lib/go-${DEBIAN_GO}/bin/go`);
  };
  return which("go") ?? debians();
}

/** The sample, compiled with these flags. */
export function goBuiltWith(...flags: string[]): Sample {
  const build = async (root: string): Promise<void> => {
    const program = join(root, "var/task/shipping");
    await step(
      [await compiler(), "build", "-trimpath", "-buildvcs=false", ...flags, "-o", program],
      {
        cwd: directory,
        env: { ...process.env, CGO_ENABLED: "0" },
      },
    );
  };
  return {
    name: "shipping",
    source: join(directory, "main.go"),
    good: { event: { grams: 2500, payers: 2 }, answer: { cents: 295 } },
    bad: {
      event: { grams: 31500, payers: 1 },
      error: /no carrier takes the parcel/,
      variable: "index",
      value: "3",
    },
    memoryMib: 256,
    root: () => cached("shipping", [flags, sources(__filename, directory)], build),
  };
}

/** Only its own package is left unoptimised, so that tests can count on its variables. */
export const go = goBuiltWith("-gcflags=-N -l");
