// `npm run bench [-- --json] [PART...]`: Grapnel beside its baselines, interleaved in one run.
import { parseArgs } from "node:util";

import { missing, startHost } from "../lab";
import { keyOf } from "../lab/command-line";
import { measureConsole } from "./console";
import { type Part, race } from "./contest";
import { measureCopy } from "./copy";
import { measureEditor } from "./editor";
import { measureFleet } from "./fleet";
import { java } from "./java";
import { measureLogs } from "./logs";
import { go, native } from "./native";
import { node } from "./node";
import { python } from "./python";

const PARTS = {
  console: measureConsole,
  fleet: measureFleet,
  copy: measureCopy,
  editor: measureEditor,
  native: race(native),
  go: race(go),
  node: race(node),
  python: race(python),
  java: race(java),
  logs: measureLogs,
} satisfies Record<string, Part>;

async function main(): Promise<void> {
  const options = { json: { type: "boolean" } } as const;
  const { values, positionals } = parseArgs({ options, allowPositionals: true });
  const parts = (positionals.length > 0 ? positionals : Object.keys(PARTS)).map(
    (name) => PARTS[keyOf(PARTS, name)],
  );
  const hypervisor = missing("firecracker") ? "qemu" : "firecracker";
  const host = await startHost({ name: "bench" });
  try {
    const backend = await host.startBackend();
    const results = [];
    for (const part of parts) results.push(...(await part({ host, backend, hypervisor })));
    if (values.json) {
      console.log(JSON.stringify({ hypervisor, emulated: host.emulated, results }, null, 2));
    } else {
      console.log(
        `${hypervisor} on ${host.emulated ? "an emulated" : "this"} host; a ratio under 1 beats the baseline`,
      );
      console.table(results);
    }
  } finally {
    await host.stop();
  }
}

void main();
