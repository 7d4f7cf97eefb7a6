// The functions in test/functions, and what tests know about them.
import { readFileSync } from "node:fs";
import { join } from "node:path";

import { cached, sources } from "./cache";
import { cargoBuild } from "./cargo";
import { functions } from "./paths";
import { step } from "./process";

/** Where the debug information says test/functions is, as if a build server had compiled it. */
export const BUILD_PATH = "/build/functions";

export interface Sample {
  /** The name of its directory, of its program in /var/task and of its process. */
  name: string;
  /** The file that holds the markers. */
  source: string;
  good: { event: object; answer: object };
  /** An event that hits the bug, what is logged, and a variable at the marker `bad-value`. */
  bad: { event: object; error: RegExp; variable: string; value: string };
  build(into: string): Promise<void>;
}

const items = [
  { quantity: 2, price: 1250 },
  { quantity: 1, price: 1500 },
];

export const SAMPLES = {
  rust: {
    name: "checkout",
    source: join(functions, "checkout/src/pricing.rs"),
    good: { event: { id: 1041, items, coupon: "WELCOME10" }, answer: { total: 3600 } },
    bad: {
      event: { id: 1042, items, coupon: "LOYAL15" },
      error: /cannot charge -56000 cents/,
      variable: "percent",
      value: "1500",
    },
    build: (into) => {
      const remap = `--remap-path-prefix=${functions}=${BUILD_PATH}`;
      return cargoBuild(join(functions, "checkout"), "debug", [remap], into);
    },
  },
  c: {
    name: "telemetry",
    source: join(functions, "telemetry/main.c"),
    good: { event: { readings: [312, 412, 512, 612] }, answer: { mean: 450 } },
    bad: {
      event: { readings: [312, 40012, 512, 612] },
      error: /a reading is negative/,
      variable: "lux",
      value: "-25536",
    },
    build: (into) => {
      const remap = `-ffile-prefix-map=${functions}=${BUILD_PATH}`;
      const flags = ["-g", "-O0", "-Wall", "-Wextra", "-Werror", "-pthread", remap];
      return step(["cc", ...flags, "main.c", "runtime.c", "-o", join(into, "telemetry")], {
        cwd: join(functions, "telemetry"),
      });
    },
  },
} satisfies Record<string, Sample>;

/**
 * - `entry` calls the function whose first line is `callee`
 * - `every-request` is reached once by each request
 * - `bad-value` is reached once by the bad event, and never by the good one
 */
export type Marker = "entry" | "callee" | "every-request" | "bad-value";

/** The number, from 1, of the line that ends in `// marker: <marker>`. */
export function markedLine(sample: Sample, marker: Marker): number {
  const lines = readFileSync(sample.source, "utf8").split("\n");
  const index = lines.findIndex((line) => line.endsWith(`// marker: ${marker}`));
  if (index < 0) throw new Error(`${sample.source} has no marker ${marker}`);
  return index + 1;
}

/** The path of the sample's compiled program. */
export async function programOf(sample: Sample): Promise<string> {
  const inputs = sources(__filename, join(functions, sample.name));
  return join(await cached(sample.name, inputs, (into) => sample.build(into)), sample.name);
}
