import { readFileSync } from "node:fs";

/** Where the debug information says test/functions is, as if a build server had compiled it. */
export const BUILD_PATH = "/build/functions";

export interface Sample {
  /** The name of the function, and of its directory in test/functions. */
  name: string;
  /** The file that holds the markers. */
  source: string;
  good: { event: object; answer: object };
  /** An event that hits the bug, what is logged, and a variable at the marker `bad-value`. */
  bad: { event: object; error: RegExp; variable: string; value: string };
  /** By default the program of its name in /var/task. */
  command?: string[];
  /** Added to Lambda's variables. */
  env?: Record<string, string>;
  /** By default 128. */
  memoryMib?: number;
  /** A directory in the cache that holds the function's whole root, which is mounted read-only. */
  root(): Promise<string>;
}

/**
 * - `entry` calls the function whose first line is `callee`
 * - `every-request` is reached once by each request
 * - `bad-value` is reached once by the bad event, and never by the good one
 * - `fails` is where the bad event throws or panics
 */
export type Marker = "entry" | "callee" | "every-request" | "bad-value" | "fails";

/** The number, from 1, of the line whose closing comment is `marker: <marker>`. */
export function markedLine(sample: Sample, marker: Marker): number {
  const lines = readFileSync(sample.source, "utf8").split("\n");
  const index = lines.findIndex((line) => line.endsWith(` marker: ${marker}`));
  if (index < 0) throw new Error(`${sample.source} has no marker ${marker}`);
  return index + 1;
}
