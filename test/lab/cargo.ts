import { copyFile } from "node:fs/promises";
import { basename, join } from "node:path";

import { cache } from "./paths";
import { step } from "./process";

// Naming the target keeps the flags away from build scripts and macros.
const TARGET = "x86_64-unknown-linux-gnu";

/** Builds the crate's program, which is named after its directory, and copies it into another. */
export async function cargoBuild(
  crate: string,
  profile: "debug" | "release",
  flags: string[],
  into: string,
): Promise<void> {
  const name = basename(crate);
  const target = join(cache, `cargo-${name}`);
  const options = ["--locked", "--target", TARGET, "--target-dir", target];
  await step(["cargo", "build", ...options, ...(profile === "release" ? ["--release"] : [])], {
    cwd: crate,
    env: { ...process.env, CARGO_ENCODED_RUSTFLAGS: flags.join("\x1f") },
  });
  await copyFile(join(target, TARGET, profile, name), join(into, name));
}
