// Attaching and detaching, on each hypervisor and kernel of the main path.
import assert from "node:assert/strict";
import { text } from "node:stream/consumers";
import { it } from "node:test";

import { exitStatus, missing } from "../lab";
import { assertHealthy, patient, Rig } from "./rig";

const rig = new Rig();

for (const hypervisor of ["qemu", "firecracker"] as const) {
  for (const kernel of ["lambda", "debian"] as const) {
    const options = { ...patient, skip: missing(hypervisor) };
    it(
      `attaches, detaches and attaches again: ${hypervisor}, ${kernel} kernel`,
      options,
      async (t) => {
        const vm = await rig.vm(t, { name: "orders", hypervisor, kernel });
        const vcpuFilters =
          'for t in /proc/$1/task/*; do grep -q " 0xae80 " $t/syscall && grep Seccomp: $t/status; done || true';
        assert.match(await rig.host.sh(vcpuFilters, String(vm.pid)), /^(Seccomp:\t2\n)+$/);
        const untouched = await rig.footprint(vm);
        const { id, ...listed } = (await rig.listed(vm)) ?? assert.fail("the VM is not listed");
        const constant = { name: "orders", pid: vm.pid, hypervisor, vcpus: 1, memory_mib: 128 };
        assert.deepEqual(listed, {
          ...constant,
          ...{ function: "orders", aliases: [], namespace: null, revision: null, platform: null },
          ...{ host: null, hold: null },
          state: "running",
          attached: false,
          last_error: null,
        });

        const guestState =
          "cat /proc/1/mountinfo /proc/iomem; cd /var/lib/vmsh; find . -xdev ! -name dev -exec stat -c '%n %s %Y' {} +";
        const states = new Set<string>();
        for (const name of ["orders", id, String(vm.pid)]) {
          states.add(await rig.ok("exec", name, "--", "sh", "-ec", guestState));
          assert.deepEqual(await rig.listed(vm), { id, ...listed, attached: true });
          assert.match(await rig.footprint(vm), /traced 0/);
          await rig.assertOwnDiskWorks(vm);
          await assertHealthy(vm);
          await rig.ok("detach", name);
          assert.equal(await rig.footprint(vm), untouched);
          await assertHealthy(vm);
        }
        assert.equal(states.size, 1);
        assert.doesNotMatch([...states].join(), /vmsh|\/dev\/vdb|tools/);
        assert.equal(
          (await vm.console()).match(/grapnel: a debugger on the host has attached/g)?.length,
          3,
        );
      },
    );
  }
}

it("builds the overlay from the tools, with the guest inside", patient, async (t) => {
  const vm = await rig.vm(t, { name: "overlay", function: "c" });
  assert.equal(await rig.sh(vm, "ls /var/lib/vmsh/function/var/task"), "telemetry");
  assert.match(
    await rig.sh(vm, "gdb --version; strace -V"),
    /GNU gdb .* 1[6-9]\.[^]*strace -- version/,
  );
  assert.match(await rig.sh(vm, "touch /usr/new 2>&1 || true"), /Read-only file system/);
  assert.equal(await rig.sh(vm, "echo kept >/tmp/scratch; cat /tmp/scratch"), "kept");
  assert.match(await rig.ok("ps", "overlay"), /function +telemetry +\/var\/task\/telemetry/);
  assert.doesNotMatch(await rig.ok("ps", "overlay"), /grapnel|kworker/);

  const peakKib = Number(await rig.sh(vm, "awk '/VmHWM/ { print $2 }' /proc/$PPID/status"));
  t.diagnostic(`the agent's peak memory is ${peakKib} KiB`);
  assert.ok(peakKib > 0 && peakKib < 4096);
});

it("serves every byte of the image", patient, async (t) => {
  const vm = await rig.vm(t, { name: "bytes", function: "c" });
  const [inGuest, onHost] = [
    await rig.sh(vm, "md5sum </var/lib/vmsh/dev/vdb"),
    await rig.host.sh("md5sum </run/lab/bin/tools.ext4"),
  ];
  assert.equal(inGuest, onHost.trim());
});

it("ends every command on detach, also one that ignores it", patient, async (t) => {
  const vm = await rig.vm(t, { name: "busy", function: "c" });
  await rig.sh(vm, "trap '' HUP TERM; setsid sleep 9999 </dev/null >/dev/null 2>&1 &");
  const command = await rig.running(vm);
  const complaint = text(command.stderr);
  await rig.ok("detach", "busy");
  assert.equal(await exitStatus(command), 125);
  assert.match(await complaint, /busy: the VM was detached by root/);
  assert.doesNotMatch(await rig.sh(vm, "ps -e"), /sleep/);
});

it("marks a VM as failing, first and with its error", patient, async (t) => {
  await rig.vm(t, { name: "a-healthy", function: "c" });
  const vm = await rig.vm(t, { name: "z-failing" });
  assert.equal((await vm.invoke(vm.sample.bad.event)).status, 500);
  await vm.expectConsole(vm.sample.bad.error);
  const [first, second] = await rig.list();
  assert.deepEqual([first?.name, first?.state, second?.state], ["z-failing", "failing", "running"]);
  assert.match(first?.last_error ?? "", vm.sample.bad.error);
});

it("detaches by itself when no client is left, and not before", patient, async (t) => {
  const vm = await rig.vm(t, { name: "idle", function: "c" });
  const backend = await rig.host.startBackend({ socket: "/run/idle.sock", args: ["--idle", "1s"] });
  t.after(() => backend.stop());
  const { stdout } = await backend.cli(["exec", "idle", "--", "sh", "-c", "sleep 3; echo lasted"]);
  assert.equal(stdout.toString(), "lasted\n");
  await rig.unplugged(vm);
  await assertHealthy(vm);
});
