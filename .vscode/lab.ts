// What F5 runs the extension against: a failing VM and a healthy one, behind the given socket.
import { rm, symlink } from "node:fs/promises";
import { setTimeout as sleep } from "node:timers/promises";

import { startHost } from "../test/lab";
import { exitOnSignals } from "../test/lab/command-line";

async function main(socket: string): Promise<never> {
  // The host ends with this process.
  exitOnSignals();
  const host = await startHost({ name: "f5" });
  const vm = await host.startVm({ name: "checkout" });
  await host.startVm({ name: "telemetry", function: "c" });
  const { address } = await host.startBackend();
  await rm(socket, { force: true });
  await symlink(address, socket);
  console.log("The lab is ready.");

  for (;;) {
    await vm.invoke(vm.sample.bad.event);
    await sleep(5000);
  }
}

void main(process.argv[2] ?? "");
