// SIGKILL at random moments, and many cycles under load. `npm run test:soak` raises the counts.
import assert from "node:assert/strict";
import { createWriteStream } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";
import { it } from "node:test";

import { exitStatus, missing, PATIENCE_MS } from "../lab";
import { installProgram } from "../lab/cargo";
import { underLoad } from "./load";
import { assertHealthy, Rig } from "./rig";

const KILLS = Number(process.env.GRAPNEL_KILLS ?? 20);
const CYCLES = Number(process.env.GRAPNEL_CYCLES ?? 10);
const SEED = process.env.GRAPNEL_SEED ?? "2027";
const rig = new Rig();

for (const hypervisor of ["qemu", "firecracker"] as const) {
  const kills = KILLS / 2;
  const options = { timeout: PATIENCE_MS + kills * 30_000, skip: missing(hypervisor) };
  it(`is unharmed by ${kills} kills at random moments: ${hypervisor}`, options, async (t) => {
    const killer = await installProgram(rig.host, join(__dirname, "killer"));
    const vm = await rig.vm(t, { name: hypervisor, hypervisor, function: "c" });
    // Under Firecracker's filter, killing the injector has a fatal instant: see docs/security.md.
    const injector = hypervisor === "qemu" ? "1" : (process.env.GRAPNEL_KILL_INJECTOR ?? "0");
    const tally = new Map<string, number>();
    const answered = await underLoad(vm, async () => {
      const child = rig.host.spawn([killer, String(vm.pid), String(kills), SEED, injector]);
      child.stdout.pipe(createWriteStream(join(rig.host.logs, `kills-${hypervisor}.log`)));
      const complaint = text(child.stderr);
      for await (const kill of createInterface(child.stdout))
        tally.set(kill, (tally.get(kill) ?? 0) + 1);
      assert.equal(await exitStatus(child), 0, await complaint);
    });
    assert.equal(
      [...tally.values()].reduce((sum, count) => sum + count),
      kills,
    );
    assert.equal(await rig.sh(vm, "ps -eo comm | grep -cE '^(head|sleep|grapnel-agent)$'"), "1");
    await assertHealthy(vm);
    t.diagnostic(`${answered} requests were answered during: ${[...tally].sort().join("; ")}`);
  });
}

// All that the guest could leak. Page cache, slabs of other kinds, the stacks of the kernel's workers
// and areas that wait to be purged come and go by themselves, so processes are listed by name.
const GUEST_STATE = `grep 7474 /proc/iomem; wc -l </proc/1/mountinfo; wc -l </proc/interrupts; ls /sys/block
  awk '!/kernel_clone|unpurged/ { print $2 }' /proc/vmallocinfo | sort -n
  processes=$(ps -eo comm); echo "$processes" | grep -v '^kworker/[0-9u]' | sort`;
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
    // Clients' sockets are left out, since the last one may still be closing. So is a look at the VMs.
    const held = "ls -l /proc/$1/fd | grep -Evc 'socket:|bpf_iter'; pgrep -P $1 || true";
    const backendFds = () => rig.host.sh(held, String(rig.backend.pid));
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
