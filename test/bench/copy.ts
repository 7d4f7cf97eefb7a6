// `grapnel cp` beside scp, into the same guest and out of it.
import { join } from "node:path";

import { installProgram } from "../lab/cargo";
import type { Part } from "./contest";
import { noSamples, summarise } from "./summary";

const ROUNDS = 3;
const FILE = "/run/lab/payload";

export const measureCopy: Part = async ({ host, hypervisor }) => {
  const stopwatch = await installProgram(host, join(__dirname, "stopwatch"));
  const vm = await host.startVm({ name: "bench", hypervisor, ssh: true, memoryMib: 512 });
  const time = async (...command: string[]): Promise<number[]> => [
    Number(await host.output([stopwatch, "output", "sh", "-ec", '"$@"; echo', "sh", ...command])),
  ];
  const scp = ["scp", "-F", "/run/lab/ssh_config"];
  await host.output([...vm.ssh(), "mkdir -p /scratch; mount -t tmpfs scratch /scratch"]);
  await host.output(["grapnel", "attach", vm.name]);
  const results = [];
  for (const size of ["4K", "64M"]) {
    await host.sh('head -c "$1" /dev/urandom >"$2"', size, FILE);
    const [into, outOf] = [noSamples(), noSamples()];
    for (let round = 1; round <= ROUNDS; round++) {
      console.error(`bench: copying ${size}, round ${round} of ${ROUNDS}`);
      into.baseline.push(await time(...scp, FILE, `${vm.address}:/scratch/file`));
      into.grapnel.push(await time("grapnel", "cp", FILE, `${vm.name}:/scratch/file`));
      outOf.baseline.push(await time(...scp, `${vm.address}:/scratch/file`, `${FILE}.back`));
      outOf.grapnel.push(await time("grapnel", "cp", `${vm.name}:/scratch/file`, `${FILE}.back`));
      await host.output(["cmp", FILE, `${FILE}.back`]);
    }
    results.push(summarise(`copying ${size} in`, into), summarise(`copying ${size} out`, outOf));
  }
  await vm.stop();
  return results;
};
