// A host with many VMs: listing them, doing nothing, and reporting a failure.
import assert from "node:assert/strict";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

import { type Backend, exitStatus, expectText, type Host } from "../lab";
import { installProgram } from "../lab/cargo";
import type { Part } from "./contest";
import { noSamples, summarise } from "./summary";

const [FEW, MANY] = [100, 1000];
const ROUNDS = 9;
const IDLE_SECONDS = 120;
const LOGS = "/run/lab/crowd";
const FAILURE = `Traceback (most recent call last):
  File "/var/task/app.py", line 3, in handle
KeyError: 'id'
`;

export const measureFleet: Part = async ({ host, backend }) => {
  const crowd = await installProgram(host, join(__dirname, "crowd"));
  const stopwatch = await installProgram(host, join(__dirname, "stopwatch"));
  const time = async (...args: string[]): Promise<number> =>
    Number(await host.output([stopwatch, ...args]));
  await host.output(["mkdir", "-p", LOGS]);

  const among = async (count: number) => {
    console.error(`bench: ${count} VMs`);
    const vms = host.spawn([crowd, LOGS, String(count)]);
    await expectText(vms.stdout, /up/);
    const listed = JSON.parse(await host.output(["grapnel", "list", "--json"])) as unknown[];
    assert.equal(listed.length, count);
    const [lists, reports, log] = [[] as number[][], noSamples(), `${LOGS}/crowd-0.log`];
    for (let round = 0; round < ROUNDS; round++) {
      lists.push([await time("output", "grapnel", "list")]);
      reports.grapnel.push([await time("react", log, FAILURE, "grapnel", "watch", "crowd")]);
      reports.baseline.push([
        await time("react", log, FAILURE, "sh", "-c", 'echo >&2; exec tail -n0 -f "$0"', log),
      ]);
    }
    const idle = { measure: `idle with ${count} VMs`, ...(await idleCost(host, backend)) };
    vms.stdin.end();
    await exitStatus(vms);
    return {
      lists,
      rows: [summarise(`a failure among ${count} VMs, beside tail -f`, reports), idle],
    };
  };

  const [few, many] = [await among(FEW), await among(MANY)];
  const linear = few.lists.map((times) => times.map((time) => (time * MANY) / FEW));
  const listing = summarise(`listing ${MANY} VMs, beside ${MANY / FEW} × ${FEW}`, {
    grapnel: many.lists,
    baseline: linear,
  });
  return [listing, ...few.rows, ...many.rows];
};

async function idleCost(host: Host, { pid }: Backend): Promise<object> {
  // User and system time, in hundredths of a second.
  const ticks = async (): Promise<number> =>
    Number(await host.sh("awk '{ print $14 + $15 }' /proc/$1/stat", String(pid)));
  const before = await ticks();
  await sleep(1000 * IDLE_SECONDS);
  const cpu_percent = Number((((await ticks()) - before) / IDLE_SECONDS).toFixed(2));
  const kib = await host.sh("awk '/VmRSS/ { print $2 }' /proc/$1/status", String(pid));
  return { cpu_percent, resident_mib: Math.round(Number(kib) / 1024) };
}
