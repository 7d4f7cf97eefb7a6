// Commands and the console, beside ssh into the same guest.
import { join } from "node:path";

import { installProgram } from "../lab/cargo";
import type { Part } from "./contest";
import { noSamples, summarise } from "./summary";

const ROUNDS = 9;
const KEYS_PER_ROUND = 200;

export const measureConsole: Part = async ({ host, hypervisor }) => {
  const stopwatch = await installProgram(host, join(__dirname, "stopwatch"));
  const vm = await host.startVm({ name: "bench", hypervisor, ssh: true });
  // A serial console is slow, and production guests keep routine messages off it.
  await host.output(["grapnel", "exec", vm.name, "--", "dmesg", "-n", "4"]);
  const time = async (...args: string[]): Promise<number[]> =>
    (await host.output([stopwatch, ...args])).trim().split("\n").map(Number);
  const command = () => time("output", "grapnel", "exec", vm.name, "--", "echo", "here");
  const login = () => time("output", ...vm.ssh(), "echo", "here");
  const keys = (...shell: string[]) => time("echo", String(KEYS_PER_ROUND), ...shell);
  const [first, later, echoes] = [noSamples(), noSamples(), noSamples()];

  // Not counted: the first use of each reads its programs from the host's disk.
  await command();
  await login();
  for (let round = 1; round <= ROUNDS; round++) {
    console.error(`bench: console, round ${round} of ${ROUNDS}`);
    await host.output(["grapnel", "detach", vm.name]);
    first.baseline.push(await login());
    first.grapnel.push(await command());
    later.baseline.push(await login());
    later.grapnel.push(await command());
    echoes.baseline.push(await keys(...vm.ssh("-tt")));
    echoes.grapnel.push(await keys("grapnel", "shell", vm.name));
  }
  await vm.stop();
  return [
    summarise("first attach to a command's output", first),
    summarise("a command on an attached VM", later),
    summarise("console round trip, median", echoes),
    summarise("console round trip, p99", echoes, 0.99),
  ];
};
