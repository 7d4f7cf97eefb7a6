import { homedir } from "node:os";
import { join, resolve } from "node:path";

export const repository = resolve(__dirname, "../..");
export const lab = join(repository, "test/lab");
export const functions = join(repository, "test/functions");
export const artifacts = join(repository, "test/artifacts");
export const dist = join(repository, "dist");
export const cache = join(process.env.XDG_CACHE_HOME || join(homedir(), ".cache"), "grapnel");

/** The binary under test. */
export const grapnel = join(dist, "grapnel");
