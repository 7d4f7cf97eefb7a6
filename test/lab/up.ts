// Keeps a KVM host up, with sample VMs, for work by hand.
// usage: tsx test/lab/up.ts [NAME[,OPTION=VALUE...]...]
import { writeFile } from "node:fs/promises";
import { join } from "node:path";

import { exitOnSignals, parseVm, untilInterrupted } from "./command-line";
import { type Host, startHost } from "./index";
import { repository } from "./paths";
import { quote, writeScript } from "./process";

const DEFAULT_VMS = ["checkout", "telemetry,function=c"];

async function writeShortcuts(host: Host): Promise<void> {
  const tsx = join(repository, "node_modules/.bin/tsx");
  await writeScript(join(host.state, "ctl"), [tsx, join(__dirname, "ctl.ts"), host.state]);
  const ssh = quote(host.ssh());
  const run = `#!/bin/bash
cd=${quote([`cd ${quote([repository])};`])}
(($#)) || exec ${ssh} -t lab "$cd bash"
exec ${ssh} lab "$cd \${*@Q}; exit"
`;
  await writeFile(join(host.state, "run"), run, { mode: 0o755 });
}

async function main(specs: string[]): Promise<void> {
  exitOnSignals();
  const vms = (specs.length > 0 ? specs : DEFAULT_VMS).map(parseVm);
  const host = await startHost();
  try {
    await writeShortcuts(host);
    for (const options of vms) console.log(String(await host.startVm(options)));
    console.log(`
The host is up until Ctrl-C, or until process ${process.pid} is ended. In another shell:

  lab=${host.state}
  $lab/run COMMAND...      runs a command there as root; with none, a shell
  $lab/ctl vm NAME[,hypervisor=firecracker][,kernel=debian][,function=c][,vcpus=2][,ssh]...
  $lab/ctl invoke ADDRESS rust|c [bad]
  $lab/ctl install         copies the current build to the host's PATH
  $lab/ctl backend         does that, starts a backend and prints its address for --host
  $lab/ctl logs            copies the logs to ${host.logs}`);
    await untilInterrupted();
  } finally {
    await host.stop();
  }
}

void main(process.argv.slice(2));
