import { copyFile } from "node:fs/promises";
import { basename, join } from "node:path";

import { cached, sources } from "./cache";
import type { Host } from "./host/host";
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

/** Builds the crate's program, puts it on the host's PATH, and gives its name. */
export async function installProgram(host: Host, crate: string): Promise<string> {
  const name = basename(crate);
  const directory = await cached(name, sources(crate), (into) =>
    cargoBuild(crate, "release", [], into),
  );
  await host.output(["cp", join(directory, name), "/run/lab/bin"]);
  return name;
}
