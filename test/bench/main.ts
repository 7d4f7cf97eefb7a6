// `npm run bench [-- --json]`: Grapnel beside ssh into the same guest, interleaved in one run.
import { join } from "node:path";

import { type Host, missing, startHost, type Vm } from "../lab";
import { installProgram } from "../lab/cargo";

const ROUNDS = 9;
const KEYS_PER_ROUND = 200;

/** Times in microseconds, a list for each round. */
interface Samples {
  grapnel: number[][];
  ssh: number[][];
}

function quantile(values: number[], fraction: number): number {
  return [...values].sort((a, b) => a - b)[Math.floor(fraction * (values.length - 1))] ?? NaN;
}

function summarise(measure: string, { grapnel, ssh }: Samples, fraction = 0.5) {
  const round = (value: number): number => Number(value.toPrecision(3));
  const ours = quantile(grapnel.flat(), fraction);
  const theirs = quantile(ssh.flat(), fraction);
  const ratios = grapnel.map(
    (times, index) => quantile(times, fraction) / quantile(ssh[index] ?? [], fraction),
  );
  return {
    measure,
    grapnel_ms: round(ours / 1000),
    ssh_ms: round(theirs / 1000),
    ratio: round(ours / theirs),
    lowest: round(Math.min(...ratios)),
    highest: round(Math.max(...ratios)),
  };
}

async function measure(host: Host, vm: Vm, stopwatch: string) {
  const time = async (...args: string[]): Promise<number[]> =>
    (await host.output([stopwatch, ...args])).trim().split("\n").map(Number);
  const command = () => time("output", "grapnel", "exec", vm.name, "--", "echo", "here");
  const login = () => time("output", ...vm.ssh(), "echo", "here");
  const keys = (...shell: string[]) => time("echo", String(KEYS_PER_ROUND), ...shell);
  const empty = (): Samples => ({ grapnel: [], ssh: [] });
  const [first, later, echoes] = [empty(), empty(), empty()];

  // Not counted: the first use of each reads its programs from the host's disk.
  await command();
  await login();
  for (let round = 1; round <= ROUNDS; round++) {
    console.error(`bench: round ${round} of ${ROUNDS}`);
    await host.output(["grapnel", "detach", vm.name]);
    first.ssh.push(await login());
    first.grapnel.push(await command());
    later.ssh.push(await login());
    later.grapnel.push(await command());
    echoes.ssh.push(await keys(...vm.ssh("-tt")));
    echoes.grapnel.push(await keys("grapnel", "shell", vm.name));
  }
  return [
    summarise("first attach to a command's output", first),
    summarise("a command on an attached VM", later),
    summarise("console round trip, median", echoes),
    summarise("console round trip, p99", echoes, 0.99),
  ];
}

async function main(): Promise<void> {
  const host = await startHost({ name: "bench" });
  try {
    const hypervisor = missing("firecracker") ? "qemu" : "firecracker";
    const stopwatch = await installProgram(host, join(__dirname, "stopwatch"));
    await host.startBackend();
    const vm = await host.startVm({ name: "bench", hypervisor, ssh: true });
    // A serial console is slow, and production guests keep routine messages off it.
    await host.output(["grapnel", "exec", vm.name, "--", "dmesg", "-n", "4"]);
    const results = await measure(host, vm, stopwatch);
    if (process.argv.includes("--json")) {
      console.log(JSON.stringify({ hypervisor, emulated: host.emulated, results }, null, 2));
    } else {
      console.log(
        `${hypervisor} on ${host.emulated ? "an emulated" : "this"} host; a ratio under 1 beats ssh`,
      );
      console.table(results);
    }
  } finally {
    await host.stop();
  }
}

void main();
