// SIGKILL at random moments, and many cycles under load. `npm run test:soak` raises the counts.
import assert from "node:assert/strict";
import { it } from "node:test";

import { missing, PATIENCE_MS, type Vm } from "../lab";
import { seeded, underLoad } from "./load";
import { assertHealthy, Rig } from "./rig";

const KILLS = Number(process.env.GRAPNEL_KILLS ?? 12);
const CYCLES = Number(process.env.GRAPNEL_CYCLES ?? 10);
const random = seeded(Number(process.env.GRAPNEL_SEED ?? 2027));
// Not the default socket, where a command would start a backend in place of a killed one.
const socket = "/run/soak.sock";
const rig = new Rig({ socket });

// Attaches, reads the tools from the disk, and detaches. $5 picks the victim after $3 seconds, and
// the guest runs $4. It prints "killed" if the victim was there to kill.
const ROUND = `vm=$1 server=$2
  export GRAPNEL_HOST=${socket}
  setsid sh -c 'grapnel exec $0 -- sh -c "$1"; grapnel detach $0' $vm "$4" 2>/dev/null & client=$!
  sleep $3
  injector=$(pgrep -P $server | head -n1)
  workers=$(pgrep -P \${injector:-$$} grapnel- || true)
  victim=$(eval "$5") && [ -n "$victim" ] && kill -9 $victim 2>/dev/null && echo killed
  wait`;
const WORK = "head -c 2000000 /usr/bin/gdb >/dev/null";

const VICTIMS: Record<string, (delay: number) => [work: string, pick: string]> = {
  "the backend's process group": () => [WORK, 'echo "-$server"'],
  "a worker": () => [WORK, `echo "$workers" | ${random() < 0.5 ? "head" : "tail"} -n1`],
  "the client": () => [WORK, 'pgrep -P $client >/dev/null && echo "-$client"'],
  "the injector": () => [WORK, "echo $injector"],
  "the backend and the injector": () => [WORK, '[ -n "$injector" ] && echo $server $injector'],
  // While it works, or while it leaves.
  "the agent": (delay) => [
    random() < 0.7
      ? `${WORK} & sleep ${(delay / 4).toFixed(3)}; echo killed; sleep 0.05; kill -9 $PPID`
      : `agent=$PPID; (while ps -C grapnel-in >/dev/null; do sleep 0.05; done; kill -9 $agent) >/dev/null 2>&1 & echo killed`,
    "true",
  ],
};

async function round(vm: Vm, delay: number, [work, pick]: [string, string]): Promise<boolean> {
  const args = [vm.pid, rig.backend.pid, delay.toFixed(3), work, pick].map(String);
  return (await rig.host.output(["bash", "-c", ROUND, "bash", ...args])).includes("killed");
}

for (const hypervisor of ["qemu", "firecracker"] as const) {
  const kills = KILLS / 2;
  const options = { timeout: PATIENCE_MS + kills * 60_000, skip: missing(hypervisor) };
  it(`is unharmed by ${kills} kills at random moments: ${hypervisor}`, options, async (t) => {
    const vm = await rig.vm(t, { name: hypervisor, hypervisor, function: "c" });
    const untouched = await rig.footprint(vm);
    const answered = await underLoad(vm, async () => {
      await round(vm, 0, [WORK, "true"]);
      const start = performance.now();
      await round(vm, 0, [WORK, "true"]);
      const seconds = (performance.now() - start) / 1000;

      for (let done = 0; done < kills;) {
        const [name, plan] = Object.entries(VICTIMS)[done % 6] ?? assert.fail();
        const delay = random() * seconds;
        if (!(await round(vm, delay, plan(delay)))) continue;
        done++;
        if (name.includes("backend")) rig.backend = await rig.host.startBackend({ socket });
        const context = `kill ${done}: ${name}, after ${delay.toFixed(3)} s`;
        assert.equal(await rig.sh(vm, "echo again").catch(String), "again", context);
        await rig.ok("detach", vm.name);
        assert.equal(await rig.footprint(vm), untouched, context);
      }
    });
    await assertHealthy(vm);
    t.diagnostic(`${answered} requests were answered meanwhile`);
  });
}

// All that the guest could leak. Page cache and slabs of other kinds come and go by themselves.
const GUEST_STATE = `grep 7474 /proc/iomem; wc -l </proc/1/mountinfo; wc -l </proc/interrupts; ls /sys/block
  wc -l </proc/vmallocinfo; ps -eo comm | grep -c grapnel`;
const FREE_KIB =
  "sync; echo 3 >/proc/sys/vm/drop_caches; awk '/MemAvailable/ { print $2 }' /proc/meminfo";

it(
  `leaks nothing in ${CYCLES} cycles under load`,
  { timeout: PATIENCE_MS + CYCLES * 30_000 },
  async (t) => {
    const hypervisor = missing("firecracker") ? "qemu" : "firecracker";
    const vm = await rig.vm(t, { name: "cycles", hypervisor, function: "c" });
    const cycle = async (script = "true"): Promise<string> => {
      const output = await rig.sh(vm, script);
      await rig.ok("detach", vm.name);
      return output;
    };
    const backendFds = () =>
      rig.host.sh("ls /proc/$1/fd | wc -l; pgrep -P $1 || true", String(rig.backend.pid));
    const untouched = await rig.footprint(vm);

    const answered = await underLoad(vm, async () => {
      for (let warmUp = 0; warmUp < 3; warmUp++) await cycle(FREE_KIB);
      const [state, free, fds] = [
        await cycle(GUEST_STATE),
        await cycle(FREE_KIB),
        await backendFds(),
      ];
      for (let count = 0; count < CYCLES; count++) await cycle();
      assert.equal(await cycle(GUEST_STATE), state);
      const lost = Number(free) - Number(await cycle(FREE_KIB));
      t.diagnostic(`the guest's available memory fell by ${lost} KiB`);
      // The kernel's per-CPU page lists make the figure this rough. One loader is 64 KiB.
      assert.ok(lost < 2048);
      assert.equal(await backendFds(), fds);
    });
    assert.equal(await rig.footprint(vm), untouched);
    await assertHealthy(vm);
    t.diagnostic(`${answered} requests were answered meanwhile`);
  },
);
