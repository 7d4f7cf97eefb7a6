import { rm } from "node:fs/promises";
import { join } from "node:path";

import { cached, sources } from "../cache";
import { cargoBuild } from "../cargo";
import { install } from "../images";
import { functions } from "../paths";
import { step } from "../process";
import { BUILD_PATH, type Sample } from "./sample";

const items = [
  { quantity: 2, price: 1250 },
  { quantity: 1, price: 1500 },
];

export const rust: Sample = {
  name: "checkout",
  source: join(functions, "checkout/src/pricing.rs"),
  good: { event: { id: 1041, items, coupon: "WELCOME10" }, answer: { total: 3600 } },
  bad: {
    event: { id: 1042, items, coupon: "LOYAL15" },
    error: /cannot charge -56000 cents/,
    variable: "percent",
    value: "1500",
  },
  root: () =>
    rootOf("checkout", (into) => {
      const remap = `--remap-path-prefix=${functions}=${BUILD_PATH}`;
      return cargoBuild(join(functions, "checkout"), "debug", [remap], into);
    }),
};

export const c: Sample = {
  name: "telemetry",
  source: join(functions, "telemetry/main.c"),
  good: { event: { readings: [312, 412, 512, 612] }, answer: { mean: 450 } },
  bad: {
    event: { readings: [312, 40012, 512, 612] },
    error: /a reading is negative/,
    variable: "lux",
    value: "-25536",
  },
  root: () =>
    rootOf("telemetry", (into) => {
      const remap = `-ffile-prefix-map=${functions}=${BUILD_PATH}`;
      const flags = ["-g", "-O0", "-Wall", "-Wextra", "-Werror", "-pthread", remap];
      return step(["cc", ...flags, "main.c", "runtime.c", "-o", join(into, "telemetry")], {
        cwd: join(functions, "telemetry"),
      });
    }),
};

/** The program that `compile` leaves in a directory, and its libraries. */
function rootOf(name: string, compile: (into: string) => Promise<void>): Promise<string> {
  return cached(name, sources(__filename, join(functions, name)), async (root) => {
    await compile(root);
    await install(join(root, name), root, `/var/task/${name}`);
    await rm(join(root, name));
  });
}
